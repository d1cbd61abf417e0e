"""Writes the output of an NCCL job, and of the tools that people send with it."""
import re
from dataclasses import dataclass, field

from harness import vmdiag

GIB = 1 << 30


@dataclass
class Job:
    """A healthy all-reduce on 4 GPUs and two 200 Gb/s RoCE NICs a host, unless told otherwise."""

    hosts: tuple = ("n1", "n2", "n3")
    gpus: int = 4
    nics: tuple = ("mlx5_0:1/RoCE", "mlx5_1:1/RoCE")
    used: tuple = (0, 1)
    network: str = "IB"
    gdr: str = "/GDRDMA"
    relaxed: str = "[RO]"
    dmabuf: bool = True
    version: str = "2.23.4"
    env: dict = field(default_factory=lambda: {"NCCL_ALGO": "Ring"})
    each: tuple = ()  # more messages from every host
    warnings: tuple = ()  # from the first host; they end the job
    busbw: float = 47.5
    size: int = 4 * GIB
    wrong: int = 0
    model: str = "NVIDIA A100"

    @property
    def ranks(self):
        return len(self.hosts) * self.gpus

    def messages(self, rank):
        yield f"NCCL version {self.version}+cuda12.6"
        yield from (f"{name} set by environment to {value}" for name, value in self.env.items())
        if self.nics:
            listed = " ".join(f"[{i}]{nic}" for i, nic in enumerate(self.nics))
            yield f"NET/IB : Using {listed} {self.relaxed}; OOB eth0:192.0.2.{rank + 1}<0>"
        yield f"Using network {self.network}"
        if self.dmabuf:
            yield f"DMA-BUF is available on GPU device {rank % self.gpus}"
        yield (f"comm 0x5a rank {rank} nranks {self.ranks} cudaDev {rank % self.gpus} busId "
               f"{rank % self.gpus + 1}b000 commId 0x{hash(self.hosts) & 0xfff:x} - Init START")
        if rank % self.gpus == 0:
            yield from self.each
        for nic in self.used:
            for way in ("receive", "send"):
                yield (f"Channel 0{nic}/0 : {rank}[0] -> 1[0] [{way}] via "
                       f"NET/{self.network}/{nic}{self.gdr}")

    def log(self):
        lines = [f"{self.hosts[rank // self.gpus]}:{700 + rank}:{900 + rank} [{rank % self.gpus}] "
                 f"NCCL INFO {message}"
                 for rank in range(self.ranks) for message in self.messages(rank)]
        lines += [f"\n{self.hosts[0]}:700:950 [0] transport/net_ib.cc:99 NCCL WARN {warning}"
                  for warning in self.warnings]
        return "\n".join(lines) + "\n"

    def head(self):
        return f"# nThread 1 nGpus 1 minBytes 1 maxBytes {self.size} validation: 1\n" + "".join(
            f"#  Rank {rank:2} Group  0 Pid {700 + rank} on {self.hosts[rank // self.gpus]} "
            f"device {rank % self.gpus} [0x1b] {self.model}\n" for rank in range(self.ranks))

    def table(self):
        text = "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw\n"
        if self.warnings:
            return f"{self.hosts[0]}: Test NCCL failure common.cu:306 'unhandled system error'\n"
        for size, busbw in ((1 << 20, self.busbw / 10), (self.size, self.busbw)):
            algbw = busbw * self.ranks / (2 * self.ranks - 2)
            half = f"{size / algbw / 1e3:9.1f} {algbw:7.2f} {busbw:7.2f} {self.wrong:6}"
            text += f"{size:12} {size // 4:12}  float  sum  -1 {half} {half}\n"
        return text + "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 9.1\n"

    def __str__(self):
        return self.head() + self.log() + self.table()


def devinfo(rates=(200, 200), node=1, mtu=4096):
    """ibv_devinfo -v, with a RoCE port for each rate."""
    lanes = {25: ("1X (1)", "25.0 Gbps (32)"), 200: ("4X (2)", "50.0 Gbps (64)")}
    text = ""
    for i, rate in enumerate(rates):
        guid = f"b83f:d203:00c{node}:77a{i}"
        text += (f"hca_id:\tmlx5_{i}\n\ttransport:\t\t\tInfiniBand (0)\n"
                 f"\tnode_guid:\t\t\t{guid}\n\tsys_image_guid:\t\t\t{guid}\n"
                 f"\tvendor_part_id:\t\t\t{4117 if rate == 25 else 4125}\n\tphys_port_cnt:\t\t\t1\n"
                 "\t\tport:\t1\n\t\t\tstate:\t\t\tPORT_ACTIVE (4)\n\t\t\tmax_mtu:\t\t4096 (5)\n"
                 f"\t\t\tactive_mtu:\t\t{mtu} ({5 if mtu == 4096 else 3})\n"
                 "\t\t\tlink_layer:\t\tEthernet\n"
                 f"\t\t\tactive_width:\t\t{lanes[rate][0]}\n"
                 f"\t\t\tactive_speed:\t\t{lanes[rate][1]}\n"
                 "\t\t\tphys_state:\t\tLINK_UP (5)\n"
                 f"\t\t\tGID[  1]:\t\tfe80::ba3f:d2ff:fec{node}:77a{i}, RoCE v2\n"
                 f"\t\t\tGID[  3]:\t\t::ffff:172.2{i}.9.{node}, RoCE v2\n\n")
    return text


def matrix(path):
    """nvidia-smi topo -m, with each NIC that far from its GPU."""
    far = "PHB" if path == "PHB" else "SYS"
    return ("\tGPU0\tGPU1\tmlx5_0\tmlx5_1\tCPU Affinity\tNUMA Affinity\n"
            f"GPU0\t X \tNV12\t{path}\t{far}\t0-15\t0\nGPU1\tNV12\t X \t{far}\t{path}\t0-15\t0\n"
            f"mlx5_0\t{path}\t{far}\t X \t{far}\t\t\nmlx5_1\t{far}\t{path}\t{far}\t X \t\t\n\n"
            "Legend:\n\n  X    = Self\n")


def graph(switch_gbytes_s=None, rings="nChannels 2, bw 24.000000/24.000000", numa="0", gpus=2):
    """What NCCL_DEBUG_SUBSYS=GRAPH prints: pairs under QEMU's switches, or a flat tree."""
    lines = ["=== System : maxBw 24.0 totalBw 240.0 ===", f"CPU/0-{numa} (1/1/2)"]
    indent = " " * 13 if switch_gbytes_s else ""
    for i in range(gpus):
        if switch_gbytes_s:
            lines.append(f"+ PCI[{switch_gbytes_s}] - PCI/0-{i}1000 (104c823200000000)")
        lines += [f"{indent}+ PCI[24.0] - GPU/0-{i}3000 ({i})",
                  f"{indent}+ PCI[24.0] - NIC/0-{i}4000",
                  f"{indent}              + NET[25.0] - NET/0-{i} (0/aa/1/25.000000)"]
    return (*lines, "=" * 42, f"Pattern 4, crossNic 0, {rings}, type NVL/PIX, sameChannels 0",
            " 0 : NET/0-0 GPU/0 GPU/1 NET/0-0")


def diagnose(folder, *texts, flags=(), mark=()):
    """Diagnoses the texts as files 0.txt, 1.txt and so on, each after the flags in `mark`."""
    names = []
    for i, text in enumerate(texts):
        (folder / f"{i}.txt").write_bytes(text if isinstance(text, bytes) else str(text).encode())
        names += [*mark, f"{i}.txt"]
    return vmdiag("diagnose", *names, *flags, "--json", cwd=folder)


def verdict(run):
    """What a user acts on, less the names and numbers of files and lines."""
    return ([(f["id"], f["severity"], f["certainty"], re.sub(r"\d\.txt", "", f["summary"]))
             for f in run.result["findings"]], run.result["passed"],
            [(r.get("busbw_gbytes_s"), r.get("ceiling_gbytes_s"))
             for r in run.result.get("nccl_runs", [])])
