#include "rdma/rails.h"

static bool same_known(const char *a, const char *b)
{
	return a && vd_same(a, b);
}

static bool has_own_subnet(const struct vd_offer *offer, const struct vd_offered_nic *nic)
{
	vd_for_each(other, &offer->nics)
		if (other != nic && vd_same(other->end.subnet, nic->end.subnet))
			return false;
	return true;
}

/* Without PCI addresses, as with Soft-RoCE, IP addresses tell the order better than names. */
static size_t place_of(const struct vd_offer *offer, const struct vd_offered_nic *nic)
{
	size_t lower = 0;

	vd_for_each(other, &offer->nics) {
		if (other->busid || !other->end.subnet)
			return (size_t)(nic - offer->nics.at);

		int order = vd_compare_natural(other->end.subnet, vd_or(nic->end.subnet, ""));

		lower += order < 0 || (!order && other < nic);
	}
	return lower;
}

enum clue {
	SAME_SUBNET,
	SAME_PLACE_OF_AS_MANY,
	SAME_BUSID,
	SAME_NAME,
	NEXT_FREE,
	CLUE_COUNT
};

struct side {
	const struct vd_offer *offer;
	const struct vd_offered_nic *nic;
};

static bool matches(enum clue clue, struct side a, struct side b)
{
	if (a.nic->ethernet != b.nic->ethernet)
		return false;
	switch (clue) {
	case SAME_SUBNET:
		return same_known(a.nic->end.subnet, b.nic->end.subnet) &&
		       has_own_subnet(a.offer, a.nic) && has_own_subnet(b.offer, b.nic);
	case SAME_PLACE_OF_AS_MANY:
		return a.offer->nics.count == b.offer->nics.count &&
		       place_of(a.offer, a.nic) == place_of(b.offer, b.nic);
	case SAME_BUSID:
		return same_known(a.nic->busid, b.nic->busid) && a.nic->port == b.nic->port;
	case SAME_NAME:
		return vd_same(a.nic->end.nic, b.nic->end.nic);
	default:
		return true;
	}
}

const struct vd_offered_nic *vd_rails_nic(const struct vd_offer *offer, int rail)
{
	vd_for_each(nic, &offer->nics)
		if (nic->rail == rail)
			return nic;
	return NULL;
}

void vd_rails_number(struct vd_offer *offer, const struct vd_offer *model)
{
	vd_for_each(nic, &offer->nics)
		nic->rail = offer == model ? (int)(nic - offer->nics.at) : VD_NO_RAIL;
	for (enum clue clue = 0; clue < CLUE_COUNT; clue++) {
		vd_for_each(nic, &offer->nics) {
			for (int rail = 0; nic->rail == VD_NO_RAIL && rail < (int)model->nics.count;
			     rail++) {
				if (!vd_rails_nic(offer, rail) &&
				    matches(clue, (struct side){ offer, nic },
					    (struct side){ model, &model->nics.at[rail] }))
					nic->rail = rail;
			}
		}
	}
}

static void drop_port(struct vd_port_facts *ports, const char *name)
{
	const struct vd_port *port = vd_ports_find(ports, name);

	if (!port)
		return;

	size_t at = (size_t)(port - ports->ports.at);

	vd_struct_clear(&vd_port_type, &ports->ports.at[at]);
	vd_remove(&ports->ports, at);
}

void vd_rails_keep_share(struct vd_offer *offer, size_t part, size_t parts)
{
	size_t count = offer->nics.count;

	for (size_t i = count; i--;) {
		if (i * parts / VD_MAX(count, parts) == part)
			continue;
		/* So that what is wrong with a port is said of the agent that owns it. */
		drop_port(offer->ports, offer->nics.at[i].end.nic);
		vd_struct_clear(&vd_offered_nic_type, &offer->nics.at[i]);
		vd_remove(&offer->nics, i);
	}
}

enum tie {
	ONE_SUBNET, /* needs no router */
	OPPOSITE_PLACE, /* half the machine away, so that the pair shares as little as it can */
	OTHER_CARD,
	ANY_PORT,
	TIE_COUNT
};

static bool suits(enum tie tie, const struct vd_offer *offer, const struct vd_offered_nic *a,
		  const struct vd_offered_nic *b)
{
	bool other_card = !vd_same(a->card, b->card);
	size_t in_subnet = 0;

	if (a->fault.kind || b->fault.kind || a->ethernet != b->ethernet)
		return false;
	switch (tie) {
	case ONE_SUBNET:
		vd_for_each(nic, &offer->nics)
			in_subnet += same_known(nic->end.subnet, a->end.subnet);
		return other_card && same_known(a->end.subnet, b->end.subnet) &&
		       in_subnet < offer->nics.count;
	case OPPOSITE_PLACE:
		return other_card && (size_t)(b - a) == offer->nics.count / 2;
	case OTHER_CARD:
		return other_card;
	default:
		return true;
	}
}

struct vd_nic_pairs vd_rails_pair_within(const struct vd_offer *offer)
{
	const struct vd_offered_nic *nics = offer->nics.at;
	size_t count = offer->nics.count;
	vd_autofree bool *taken = vd_alloc(count, sizeof(bool));
	struct vd_nic_pairs pairs = { 0 };

	for (enum tie tie = 0; tie < TIE_COUNT; tie++) {
		for (size_t a = 0; a < count; a++) {
			for (size_t b = a + 1; b < count && !taken[a]; b++) {
				if (taken[b] || !suits(tie, offer, &nics[a], &nics[b]))
					continue;
				taken[a] = taken[b] = true;
				*vd_push(&pairs) = (struct vd_nic_pair){ &nics[a], &nics[b] };
			}
		}
	}
	for (size_t i = 0; i < count; i++)
		if (!taken[i] && !nics[i].fault.kind)
			vd_push(&pairs)->a = &nics[i];
	return pairs;
}
