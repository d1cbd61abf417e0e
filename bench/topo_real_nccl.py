#!/usr/bin/env python3
"""Shows that real NCCL loads a file from `vmdiag topo --emit nccl` and logs the tree from it.

usage: topo_real_nccl.py VMDIAG

Needs one GPU and PyTorch. Two ranks share the GPU as two "nodes" and talk over loopback, which
stands in for the NIC. The host is made up, with links whose bandwidths no real machine has.
"""
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

RANK = """
import sys, torch, torch.distributed as dist
dist.init_process_group("nccl", init_method=sys.argv[1], rank=int(sys.argv[2]), world_size=2)
ones = torch.ones(1024, device="cuda")
dist.all_reduce(ones)
assert ones.sum().item() == 2048
dist.destroy_process_group()
"""
LINK = 'link_speed="16.0 GT/s PCIe" link_width'
GPU = f'<pci busid="0000:34:00.0" class="0x030200" {LINK}="12"/>'
NIC = f'<pci busid="0000:35:00.0" class="0x020700" {LINK}="2"/>'
SWITCH = f'<pci busid="0000:%s:00.0" class="0x060400" {LINK}="%d">%s</pci>'
# Each host, and the lines that NCCL's graph must then hold.
HOSTS = {
    "nested switches": ('<cpu numaid="0">' + SWITCH % ("30", 4, SWITCH % ("32", 8, GPU) + NIC)
                        + "</cpu>",
                        [r"PCI\[6\.0\] - PCI/.*ffff", r"PCI\[12\.0\] - PCI/.*ffff",
                         r"PCI\[18\.0\] - GPU/", r"PCI\[3\.0\] - NIC/"]),
    "a node that the guest lacks": (f'<cpu numaid="0">{GPU}</cpu><cpu numaid="1">{NIC}</cpu>',
                                    [r"PCI\[18\.0\] - GPU/", r"CPU/0-1", r"PCI\[3\.0\] - NIC/"]),
}


def job(folder: Path, **settings: str) -> str:
    """Runs an all-reduce and returns the first rank's log."""
    store = Path(tempfile.mkdtemp(dir=folder), "store")
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, f"file://{store}", str(rank)],
                              env=os.environ | settings | {
                                  "NCCL_HOSTID": f"node{rank}", "NCCL_SOCKET_IFNAME": "lo",
                                  "NCCL_NET": "Socket", "NCCL_DEBUG": "INFO",
                                  "NCCL_DEBUG_SUBSYS": "INIT,ENV,GRAPH",
                                  "NCCL_DEBUG_FILE": f"{store}.{rank}"})
             for rank in range(2)]
    try:
        failed = any([rank.wait(timeout=60) for rank in ranks])
    finally:
        for rank in ranks:
            rank.kill()
    log = Path(f"{store}.0").read_text()
    if failed:
        sys.exit(f"the job failed:\n{log[-3000:]}")
    return log


def main(vmdiag: str) -> int:
    misses = 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        host, guest, repair = (folder / f"{part}.xml" for part in ("host", "guest", "repair"))
        print(*re.findall(r"NCCL version \S+", job(folder, NCCL_TOPO_DUMP_FILE=str(guest)))[:1])
        # vmdiag places only RDMA ports, so loopback is dressed as one.
        guest.write_text(guest.read_text().replace('port="0"', 'port="1"'))
        for title, (nodes, wanted) in HOSTS.items():
            host.write_text(f'<system version="1">{nodes}</system>')
            repair.unlink(missing_ok=True)
            subprocess.run([vmdiag, "topo", "--host", host, "--vm", guest, "--emit", "nccl",
                            "-o", repair])
            log = job(folder, NCCL_TOPO_FILE=str(repair))
            graph = re.sub(r"(?m)^.*NCCL INFO ", "", log).partition("=== System")[2]
            graph = graph.partition("==========")[0]
            found = all(re.search(line, graph) for line in wanted)
            misses += not found
            print(f"{repair.read_text()}{graph}{title}: {'loaded' if found else 'NOT LOADED'}\n")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
