"""A made-up node with two GPUs and one InfiniBand port, on the CUDA and NVML doubles."""
import os

from harness import DOUBLES

GPUS = ["0000:1a:00.0", "0000:28:00.0"]
PORT = "sys/class/infiniband/mlx5_0/ports/1"


def write(root, path, text):
    """Replaces the file at once, since a running vmdiag may be reading it."""
    file = root / path
    file.parent.mkdir(parents=True, exist_ok=True)
    new = root / "new"
    new.write_text(f"{text}\n")
    new.replace(file)
    return file


def gpu_node(root, **fakes):
    """Makes the node under root, and gives its environment. ECC="0,2" sets VD_FAKE_ECC."""
    for busid in GPUS:
        write(root, f"sys/bus/pci/devices/{busid}/vendor", "0x10de")
        write(root, f"sys/bus/pci/devices/{busid}/class", "0x030200")
        write(root, f"proc/driver/nvidia/gpus/{busid}/information", "Model: NVIDIA H100")
    for name, text in {"state": "4: ACTIVE", "phys_state": "5: LinkUp", "link_layer": "InfiniBand",
                       "rate": "400 Gb/sec (4X NDR)", "counters/port_xmit_data": 0,
                       "counters/link_downed": 0}.items():
        write(root, f"{PORT}/{name}", text)
    write(root, "dev/kmsg", "6,1,0,-;Linux version 6.12")
    return {"VMDIAG_ROOT": root, "VMDIAG_LIBRARY_PATH": DOUBLES,
            **{f"VD_FAKE_{name}": value for name, value in fakes.items()}}


def stand_in(root, program, script):
    """Gives an environment in which a shell script is found before the real program."""
    write(root, f"bin/{program}", f"#!/bin/sh\n{script}").chmod(0o755)
    return {"PATH": f"{root / 'bin'}:{os.environ['PATH']}"}
