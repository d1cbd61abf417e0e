#include "diag/ladder.h"

const struct vd_rung vd_ladder[VD_STEP_COUNT] = {
	[VD_STEP_CEILING] = { "ceiling", "Ceiling as configured",
			      "a port's state or rate, the MTU, or a PCIe link" },
	[VD_STEP_ONE_NIC_HOST] = { "one-nic-host", "Each NIC alone, host memory",
				   "a cable, a port, QoS or a rate limit" },
	[VD_STEP_ONE_NIC_GPU_SOURCE] = { "one-nic-gpu-source", "Each NIC alone, from GPU",
					 "ACS and ATS, the NIC's read window, or a far GPU" },
	[VD_STEP_ONE_NIC_GPU_TARGET] = { "one-nic-gpu-target", "Each NIC alone, to GPU",
					 "ACS and ATS, relaxed ordering, or a far GPU" },
	[VD_STEP_ALL_NICS_HOST] = { "all-nics-host", "All NICs, host memory",
				    "a shared uplink, in PCIe or in the fabric" },
	[VD_STEP_ALL_NICS_GPU] = { "all-nics-gpu", "All NICs, GPU memory",
				   "GPU traffic that shares the root complex" },
	[VD_STEP_BOTH_DIRECTIONS] = { "both-directions", "Both directions",
				      "a shared link that NCCL's load fills" },
	[VD_STEP_RING] = { "ring", "Ring over all nodes",
			   "path collisions, address translation, or one bad node" },
	[VD_STEP_NCCL] = { "nccl", "NCCL Ring",
			   "what NCCL believes of topology, GPUDirect, NICs or CPUs" },
};

#define AT(step) (1U << VD_STEP_##step)
#define FROM(step) (~0U << VD_STEP_##step)
#define ON_GPU (FROM(ONE_NIC_GPU_SOURCE) & ~AT(ALL_NICS_HOST))

/*
 * Absent here are the findings that only say how a loss feels (pauses, stalls, slow GPU memory) and
 * those whose cost is too small or too little known to be blamed for one (huge pages, pinning).
 * A ring runs at the pace of its slowest rail, so one rail's fault costs again at NCCL's step.
 */
static const unsigned steps_of[VD_CAUSE_COUNT] = {
	[VD_ACS_REDIRECT_ON] = ON_GPU,
	[VD_ACS_DIRECT_TRANS_OFF] = ON_GPU,
	[VD_ACS_TRANSLATION_BLOCKED] = ON_GPU,
	[VD_ACS_REDIRECT_MIXED] = ON_GPU,
	[VD_ATS_OFF] = ON_GPU,
	[VD_ATS_UNUSED] = ON_GPU,
	[VD_IOMMU_TRANSLATING] = ON_GPU,
	[VD_READ_WINDOW_SMALL] = ON_GPU & ~AT(ONE_NIC_GPU_TARGET),
	[VD_BAR1_SMALL] = ON_GPU,
	[VD_P2P_BAR_UNMAPPED] = ON_GPU,
	[VD_NIC_FAR_FROM_GPU] = ON_GPU,
	[VD_TOPO_PAIRING_WRONG] = ON_GPU,
	[VD_GUEST_TOPOLOGY_FLAT] = ON_GPU,
	[VD_RELAXED_ORDERING_OFF] = FROM(ONE_NIC_HOST),
	[VD_PCIE_LINK_DEGRADED] = FROM(CEILING),
	[VD_PCIE_ERRORS] = FROM(ONE_NIC_HOST),

	[VD_PORT_DOWN] = AT(CEILING) | AT(NCCL),
	[VD_PORT_SLOW] = AT(CEILING) | AT(ONE_NIC_HOST) | AT(NCCL),
	[VD_MTU_SMALL] = AT(CEILING),
	[VD_MTU_MISMATCH] = FROM(CEILING),
	[VD_GID_WRONG] = FROM(ONE_NIC_HOST),
	[VD_VF_RATE_LIMIT] = FROM(ONE_NIC_HOST),
	[VD_PACKET_LOSS] = FROM(ONE_NIC_HOST),
	[VD_LINK_ERRORS] = FROM(ONE_NIC_HOST),
	[VD_ROCE_QOS] = FROM(ONE_NIC_HOST),
	[VD_NODE_UNREACHABLE] = FROM(ONE_NIC_HOST),
	[VD_SLOW_NODE] = FROM(ONE_NIC_HOST),
	[VD_SLOW_RAIL] = FROM(ONE_NIC_HOST),
	[VD_SAME_SUBNET] = FROM(ALL_NICS_HOST),
	[VD_PATH_COLLISION] = FROM(ALL_NICS_HOST),
	[VD_SHARED_UPLINK] = AT(ALL_NICS_HOST) | AT(BOTH_DIRECTIONS),
	[VD_CROSS_RAIL] = AT(NCCL),
	[VD_ROCE_CC_ECE] = AT(NCCL),

	[VD_TOPO_LINK_SPEED_WRONG] = AT(NCCL),
	[VD_TOPO_SWITCH_MISMODELLED] = AT(NCCL),
	[VD_TOPO_FILE_UNREAD] = AT(NCCL),
	[VD_TOPO_FILE_STALE] = AT(NCCL),
	[VD_TOPO_AFFINITY_WRONG] = AT(NCCL),
	[VD_NVLINK_MISSING] = AT(NCCL),
	[VD_GDR_UNAVAILABLE] = AT(NCCL),
	[VD_SOCKET_FALLBACK] = AT(NCCL),
	[VD_WRONG_NIC] = AT(CEILING) | AT(NCCL),
	[VD_CPU_BINDING] = AT(NCCL),
	[VD_NCCL_SETTING_HARMFUL] = AT(NCCL),
	[VD_WRONG_RESULTS] = AT(NCCL),
	[VD_GPU_SLOWDOWN] = AT(NCCL),
	[VD_GPU_PCIE_SLOW] = ON_GPU,
};

bool vd_cause_accounts_for(enum vd_cause_id cause, enum vd_step step)
{
	return steps_of[cause] >> step & 1;
}

bool vd_cause_needs_gpu_memory(enum vd_cause_id cause)
{
	return steps_of[cause] & AT(ONE_NIC_GPU_SOURCE) && !(steps_of[cause] & AT(ALL_NICS_HOST));
}
