#include "rdma/verbs.h"

#include "base/library.h"

#define REQUIRED(member)                                                 \
	{                                                                \
		"ibv_" #member, offsetof(struct vd_verbs, member), false \
	}
#define OPTIONAL(member)                                                \
	{                                                               \
		"ibv_" #member, offsetof(struct vd_verbs, member), true \
	}

static const struct vd_symbol symbols[] = {
	REQUIRED(get_device_list),
	REQUIRED(free_device_list),
	REQUIRED(get_device_name),
	REQUIRED(open_device),
	REQUIRED(close_device),
	REQUIRED(query_device),
	REQUIRED(query_port),
	REQUIRED(query_gid),
	REQUIRED(alloc_pd),
	REQUIRED(dealloc_pd),
	REQUIRED(reg_mr),
	REQUIRED(dereg_mr),
	REQUIRED(create_comp_channel),
	REQUIRED(destroy_comp_channel),
	REQUIRED(create_cq),
	REQUIRED(destroy_cq),
	REQUIRED(get_cq_event),
	REQUIRED(ack_cq_events),
	REQUIRED(create_qp),
	REQUIRED(modify_qp),
	REQUIRED(destroy_qp),
	REQUIRED(wc_status_str),
	OPTIONAL(reg_mr_iova2),
	OPTIONAL(reg_dmabuf_mr),
	{ 0 },
};

static const struct vd_library library = {
	.title = "libibverbs",
	.files = (const char *const[]){ "libibverbs.so.1", "libibverbs.so", NULL },
	.symbols = symbols,
	.how_to_get = "install libibverbs1 and ibverbs-providers (on RHEL, libibverbs)",
	.system_only = true,
};

int vd_verbs_load(struct vd_verbs *verbs, struct vd_error *err)
{
	vd_autofree char *file = vd_library_load(&library, NULL, verbs, err);

	return file ? 0 : -1;
}
