/* Which host port each of a guest's virtual functions belongs to. */
#include "diag/views/counters_guests.h"

#include "base/map.h"

struct owner {
	const struct vd_machine *host;
	const struct vd_port *port; /* either of these two may be NULL */
	const struct vd_netdev *netdev;
	const struct vd_vf *vf;
	bool ambiguous;
};

struct owners {
	VD_ARRAY(struct owner) list;
	struct vd_map positions; /* by kind of identity and its value */
};

static void claim(struct owners *owners, const char *kind, const char *value, struct owner owner)
{
	if (!value)
		return;

	vd_autofree char *key = vd_format("%s %s", kind, value);
	size_t position;

	if (vd_map_get(&owners->positions, key, &position)) {
		struct owner *other = &owners->list.at[position];

		/* Two files may list one VF twice. */
		other->ambiguous |= other->port != owner.port || other->netdev != owner.netdev;
		return;
	}
	vd_map_put(&owners->positions, key, owners->list.count);
	*vd_push(&owners->list) = owner;
}

static void list_host(struct owners *owners, const struct vd_machine *host)
{
	vd_for_each(netdev, &host->ports->netdevs) {
		const struct vd_port *port =
			netdev->vfs.count ? vd_ports_find_netdev(host->ports, netdev->name) : NULL;

		vd_for_each(vf, &netdev->vfs) {
			struct owner owner = { host, port, netdev, vf };

			claim(owners, "MAC", vf->mac, owner);
			claim(owners, "node GUID", vf->node_guid, owner);
			claim(owners, "port GUID", vf->port_guid, owner);
		}
	}
	/* A card's functions share this GUID, so it tells the port only if just one is up. */
	vd_for_each(port, &host->ports->ports) {
		if (!vd_is_true(port->is_vf) && port->state != VD_STATE_DOWN)
			claim(owners, "system image GUID", port->sys_image_guid,
			      (struct owner){ host, port,
					      vd_netdev_find(host->ports, port->netdev) });
	}
}

static void tie_port(const struct owners *owners, const struct vd_machine *guest,
		     const struct vd_port *port, struct vd_vf_ties *ties)
{
	vd_autofree char *mac = vd_port_mac(guest->ports, port);
	const char *identities[][2] = {
		{ "MAC", mac },
		{ "port GUID", port->port_guid },
		{ "node GUID", port->node_guid },
		{ "system image GUID", vd_is_true(port->is_vf) ? port->sys_image_guid : NULL },
	};

	for (size_t i = 0; i < VD_COUNT(identities); i++) {
		vd_autofree char *key =
			vd_format("%s %s", identities[i][0], vd_or(identities[i][1], ""));
		size_t position;

		if (!vd_map_get(&owners->positions, key, &position))
			continue;

		const struct owner *owner = &owners->list.at[position];
		const char *netdev = owner->netdev ? owner->netdev->name : NULL;

		if (owner->ambiguous || owner->host == guest)
			continue;
		*vd_push(ties) = (struct vd_vf_tie){
			.guest = vd_copy(guest->name),
			.nic = vd_copy(port->name),
			.host = vd_copy(owner->host->name),
			.host_nic = vd_copy(owner->port ? owner->port->name : netdev),
			.host_netdev = vd_copy(netdev),
			.vf_index = { owner->vf, owner->vf ? owner->vf->index : 0 },
			.matched_by = vd_copy(identities[i][0]),
			.guest_machine = guest,
			.host_machine = owner->host,
			.vf = owner->vf,
		};
		return;
	}
}

void vd_vfs_tie(const struct vd_evidence *evidence, struct vd_vf_ties *ties)
{
	struct owners owners = { 0 };

	vd_for_each(machine, &evidence->machines) {
		if (machine->ports)
			list_host(&owners, machine);
	}
	vd_for_each(machine, &evidence->machines) {
		for (size_t i = 0; machine->ports && i < machine->ports->ports.count; i++)
			tie_port(&owners, machine, &machine->ports->ports.at[i], ties);
	}
	free(owners.list.at);
	vd_map_clear(&owners.positions);
}
