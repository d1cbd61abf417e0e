/* The worker's side of `transports`, `storage` and `binding`. */
#include "run/jobs.h"

#include "gpu/cuda.h"
#include "node/bind.h"
#include "node/storage.h"
#include "node/tcp.h"

struct state {
	struct vd_scratch *scratch;
	struct vd_tcp_run *run;
	struct vd_tcp_server server;
	struct vd_binder *binder;
};

static struct state *state_of(void **state)
{
	if (!*state)
		*state = vd_new(struct state);
	return *state;
}

static json_t *done(int failed)
{
	return failed ? NULL : json_object();
}

static json_t *out_of_order(struct vd_error *err)
{
	return done(vd_fail(err, VD_ERR_USAGE, "the request came out of order"));
}

static json_t *storage_open(void **state, const json_t *request, struct vd_error *err)
{
	vd_auto(vd_storage_run) struct vd_storage_run *run =
		vd_struct_parse(&vd_storage_run_type, request, err);

	if (!run || state_of(state)->scratch)
		return out_of_order(err);
	state_of(state)->scratch = vd_scratch_new(vd_or(run->folder, ""), &run->load, err);
	return done(!state_of(state)->scratch);
}

static json_t *storage_lay_out(void **state, const json_t *request, struct vd_error *err)
{
	vd_auto(vd_storage_run) struct vd_storage_run *run =
		vd_struct_parse(&vd_storage_run_type, request, err);

	if (!run || !state_of(state)->scratch)
		return out_of_order(err);
	return done(vd_storage_lay_out(state_of(state)->scratch, &run->load, err));
}

static json_t *storage_measure(void **state, const json_t *request, struct vd_error *err)
{
	vd_auto(vd_storage_run) struct vd_storage_run *run =
		vd_struct_parse(&vd_storage_run_type, request, err);
	struct vd_storage_rate rate = { 0 };

	if (!run || !state_of(state)->scratch)
		return out_of_order(err);
	if (vd_storage_measure(state_of(state)->scratch, &run->load, &rate, err))
		return NULL;
	return vd_struct_to_json(&vd_storage_rate_type, &rate);
}

static json_t *storage_close(void **state, const json_t *request, struct vd_error *err)
{
	struct state *own = state_of(state);

	(void)request;
	return done(own->scratch && vd_scratch_remove(vd_steal(&own->scratch), err));
}

static json_t *tcp_interfaces(void **state, const json_t *request, struct vd_error *err)
{
	vd_auto(vd_interfaces) struct vd_interfaces *list = vd_interfaces_list(err);

	(void)state;
	(void)request;
	return vd_struct_to_json(&vd_interfaces_type, list);
}

/* Takes {"run", "receiver"}. The receiver answers with its ports. */
static json_t *tcp_open(void **state, const json_t *request, struct vd_error *err)
{
	struct state *own = state_of(state);

	if (own->run)
		return out_of_order(err);
	own->run = vd_struct_parse(&vd_tcp_run_type, json_object_get(request, "run"), err);
	if (!own->run || !json_is_true(json_object_get(request, "receiver")))
		return done(!own->run);
	if (vd_tcp_listen(&own->server, own->run, err))
		return NULL;
	return json_pack("{sisi}", "tcp_port", own->server.tcp_port, "udp_port",
			 own->server.udp_port);
}

static unsigned port_in(const json_t *request, const char *key)
{
	return (unsigned)json_integer_value(json_object_get(request, key));
}

static json_t *tcp_probe(void **state, const json_t *request, struct vd_error *err)
{
	struct state *own = state_of(state);

	if (!own->run)
		return out_of_order(err);
	if (own->server.udp_port) {
		vd_path_mtu_answer(&own->server, own->run);
		return json_object();
	}

	struct vd_int mtu_bytes = vd_path_mtu_probe(own->run, port_in(request, "udp_port"));

	return mtu_bytes.known ? json_pack("{sI}", "mtu_bytes", (json_int_t)mtu_bytes.value) :
				 json_object();
}

static json_t *tcp_bind(void **state, const json_t *request, struct vd_error *err)
{
	struct state *own = state_of(state);

	(void)request;
	if (!own->run || own->binder)
		return out_of_order(err);

	const struct vd_interface *own_end = own->server.tcp_port ? &own->run->to : &own->run->from;

	if (!own_end->busid)
		return done(vd_fail(err, VD_ERR_MISSING, "%s is no PCI device",
				    vd_or(own_end->name, "it")));
	own->binder = vd_binder_new(err);

	vd_autofree char *cpus =
		own->binder ? vd_bind_near(own->binder, own_end->busid, err) : NULL;

	return done(!cpus);
}

static json_t *tcp_transfer(void **state, const json_t *request, struct vd_error *err)
{
	struct state *own = state_of(state);
	double gbps = 0;

	if (!own->run)
		return out_of_order(err);
	if (!own->server.tcp_port)
		return done(vd_tcp_send(own->run, port_in(request, "tcp_port"), err));
	return vd_tcp_receive(&own->server, own->run, &gbps, err) ? NULL :
								    json_pack("{sf}", "gbps", gbps);
}

/* In CUDA's order, and only those that the job's cgroup and CUDA_VISIBLE_DEVICES leave. */
static json_t *binding_gpus(void **state, const json_t *request, struct vd_error *err)
{
	vd_auto(vd_cuda) struct vd_cuda *cuda = vd_cuda_new(NULL, err);
	json_t *gpus = cuda ? json_array() : NULL;

	(void)state;
	(void)request;
	for (int i = 0; cuda && i < cuda->device_count; i++)
		json_array_append_new(gpus, vd_json_string(cuda->devices[i].busid));
	return gpus ? json_pack("{so}", "gpus", gpus) : NULL;
}

const struct vd_verb vd_paths_verbs[] = {
	{ "storage.open", storage_open },
	{ "storage.lay-out", storage_lay_out },
	{ "storage.measure", storage_measure },
	{ "storage.close", storage_close },
	{ "tcp.interfaces", tcp_interfaces },
	{ "tcp.open", tcp_open },
	{ "tcp.probe", tcp_probe },
	{ "tcp.bind", tcp_bind },
	{ "tcp.transfer", tcp_transfer },
	{ "binding.gpus", binding_gpus },
	{ 0 },
};
