"""The faults that the fabric can have, as settings of the stand-in."""

# Each takes a NIC's rate in Gb/s and the number of NICs in a node.
FAULTS = {
    "slow-gpu-reads": lambda gbps, nics: {"VD_FAKE_GPU_READ_GBPS": gbps / 2},
    "slow-gpu-writes": lambda gbps, nics: {"VD_FAKE_GPU_WRITE_GBPS": gbps / 2},
    "slow-host-memory": lambda gbps, nics: {"VD_FAKE_HOST_GBPS": gbps / 2},
    # NCCL without GPUDirect has host memory at both ends, and with NCCL_NET_GDR_READ=0 at one.
    "host-detour": lambda gbps, nics: {"VD_FAKE_HOST_GBPS": gbps * 0.8,
                                       "VD_FAKE_HOST_TO_HOST_GBPS": gbps * 0.25},
    "slow-rail": lambda gbps, nics: {"VD_FAKE_NIC_GBPS": f"mlx5_{nics - 1}={gbps / 2}"},
    "slow-nic": lambda gbps, nics: {"VD_FAKE_NIC_GBPS": f"node2/mlx5_{nics - 1}={gbps / 2}"},
    "slow-node": lambda gbps, nics: {"VD_FAKE_NIC_GBPS": f"node2={gbps / 2}"},
    "shared-uplink": lambda gbps, nics: {"VD_FAKE_UPLINK_GBPS": gbps * nics / 2},
    # NCCL gives a NIC two queue pairs, which together must stay under its rate.
    "queue-pair-cap": lambda gbps, nics: {"VD_FAKE_QP_GBPS": gbps * 0.3},
    "flat-guest": lambda gbps, nics: {"VD_FAKE_FLAT": 1},
    "no-gpudirect": lambda gbps, nics: {"VD_FAKE_NIC_NO_DMABUF": 1, "VD_FAKE_NO_PEERMEM": 1},
    "corruption": lambda gbps, nics: {"VD_FAKE_CORRUPT": "node1/mlx5_0"},
}


def joined(*layers):
    """Settings in which, for each port, a later layer wins."""
    settings = {}
    for layer in layers:
        for name, value in layer.items():
            settings[name] = f"{settings[name]},{value}" if name in settings else str(value)
    return settings


def settings_for(faults, gbps, nics):
    return joined({"VD_FAKE_NIC_GBPS": gbps}, *(FAULTS[fault](gbps, nics) for fault in faults))
