"""Made-up GPU servers and their guests, written as the files that real tools give for them."""
import copy
import itertools
from dataclasses import dataclass, field

from harness import vmdiag

GEN3, GEN4, GEN5 = "8.0 GT/s PCIe", "16.0 GT/s PCIe", "32.0 GT/s PCIe"
QEMU_SWITCH = {"ids": 'vendor="0x104c" device="0x8232"', "speed": "2.5 GT/s PCIe", "width": 1}


@dataclass
class Gpu:
    busid: str
    nvlinks: int = 12
    sm: int = 80
    device: str = "0x20b2"
    speed: str = GEN4
    width: int = 16
    real: str = ""  # in a guest, the host's address


@dataclass
class Nic:
    busid: str
    name: str
    guid: int
    mbps: int = 200000
    device: str = "0x101b"
    speed: str = GEN4
    width: int = 16
    real: str = ""


@dataclass
class Switch:
    busid: str
    children: list
    ids: str = ""
    speed: str = GEN4
    width: int = 16


@dataclass
class Node:
    id: int
    children: list = field(default_factory=list)
    mask: str = ""


def walk(items):
    for item in items:
        yield item
        yield from walk(getattr(item, "children", []))


def each(kind, machine):
    return [item for item in walk(machine) if isinstance(item, kind)]


def host(nodes=2, switches=2, gpus=2, **gpu_options):
    """Each switch holds `gpus` GPUs and a NIC; each node has 16 CPUs."""
    machine, number = [], itertools.count()
    for node in range(nodes):
        machine.append(Node(node, mask=f"{0xffff << 16 * node:x}"))
        for index in itertools.islice(number, switches):
            bus = 0x10 * (index + 1)
            children = [Gpu(f"0000:{bus + 2 + i:02x}:00.0", **gpu_options) for i in range(gpus)]
            children.append(Nic(f"0000:{bus + 8:02x}:00.0", f"mlx5_{index}",
                                0x1100000003c288a0 + (index << 48)))
            machine[-1].children.append(Switch(f"0000:{bus:02x}:00.0", children))
    return machine


def guest_of(machine, order=None):
    """The same tree under the addresses that domain() gives: GPUs, then VFs, from bus 1."""
    guest = copy.deepcopy(machine)
    devices = sorted(each(Gpu, guest) + each(Nic, guest), key=order or (lambda device: 0))
    for bus, device in enumerate(devices, 1):
        device.real, device.busid = device.busid, f"0000:{bus:02x}:00.0"
    for number, nic in enumerate(sorted(each(Nic, guest), key=lambda nic: nic.busid)):
        nic.real, nic.name, nic.device = nic.real[:-1] + "2", f"mlx5_{number}", "0x101c"
    for number, switch in enumerate(each(Switch, guest), 1):
        switch.busid, switch.ids = f"ffff:ff:{number:02x}.0", ""
    return guest


def passed_through(guest):
    return sorted(each(Gpu, guest) + each(Nic, guest), key=lambda device: device.busid)


def flattened(guest):
    return [Node(-1, passed_through(guest))]


def nccl_xml(machine, skeleton=False):
    """A dump, or with `skeleton` a file as clouds write it for NCCL_TOPO_FILE."""
    ranks = {busid: rank for rank, busid in enumerate(sorted(g.busid for g in each(Gpu, machine)))}

    def pci(item, kind, ids, inner):
        return (f'<pci busid="{item.busid}" class="{kind}" {ids} link_speed="{item.speed}" '
                f'link_width="{item.width}">\n{inner}</pci>\n')

    def write(item):
        if isinstance(item, Switch):
            return pci(item, "0x060400", item.ids, "".join(map(write, item.children)))
        if isinstance(item, Gpu):
            links = f'<nvlink target="fffffff:ffff:ff" count="{item.nvlinks}" tclass="0x068000"/>'
            inner = (f'<gpu dev="{ranks[item.busid]}" sm="{item.sm}" rank="{ranks[item.busid]}" '
                     f'gdr="1">{links if item.nvlinks else ""}</gpu>\n')
            return pci(item, "0x030200", f'vendor="0x10de" device="{item.device}"',
                       "" if skeleton else inner)
        inner = (f'<nic><net name="{item.name}" dev="{item.name[5:]}" speed="{item.mbps}" '
                 f'port="1" guid="{item.guid:#x}" gdr="1"/></nic>\n')
        return pci(item, "0x020700", f'vendor="0x15b3" device="{item.device}"',
                   "" if skeleton else inner)

    text = '<system version="1">\n'
    for node in machine:
        mask = f'affinity="{node.mask}" ' if node.mask else ""
        text += (f'<cpu numaid="{node.id}" {mask}arch="x86_64" vendor="GenuineIntel" '
                 f'familyid="6" modelid="106">\n{"".join(map(write, node.children))}</cpu>\n')
    return text + "</system>\n"


def hwloc_xml(machine, version=2):
    def link(item):
        return {GEN3: 15.753846, GEN4: 31.507692, GEN5: 63.015385}[item.speed] * item.width / 16

    def write(item):
        if isinstance(item, Switch):
            kind, inner = "Bridge", "".join(map(write, item.children))
            ids = "0604 [1000:c010] [1000:0000] b0"
        elif isinstance(item, Gpu):
            kind, ids, inner = "PCIDev", f"0302 [10de:{item.device[2:]}] [10de:0000] a1", ""
        else:
            guid = item.guid.to_bytes(8, "little").hex(":", 2)
            kind, ids = "PCIDev", f"0207 [15b3:{item.device[2:]}] [15b3:0000] 00"
            inner = (f'<object type="OSDev" name="{item.name}" '
                     f'osdev_type="{48 if version == 3 else 3}">'
                     f'<info name="SysImageGUID" value="{guid}"/></object>')
        return (f'<object type="Bridge" pci_busid="0000:00:01.0" pci_type="0604 [0:0] [0:0] 0">'
                f'<object type="{kind}" pci_busid="{item.busid}" pci_type="{ids}" '
                f'pci_link_speed="{link(item)}">{inner}</object></object>\n')

    text = ""
    for node in machine:
        bridge = f'<object type="Bridge">{"".join(map(write, node.children))}</object>'
        numa = f'<object type="NUMANode" os_index="{node.id}" cpuset="0x{node.mask}">'
        text += (f"{numa}{bridge}</object>" if version == 1 else
                 f'<object type="Package" cpuset="0x{node.mask}">{numa}</object>{bridge}</object>')
    attribute = "" if version == 1 else f' version="{version}.0"'
    return (f'<?xml version="1.0"?>\n<!DOCTYPE topology SYSTEM "hwloc.dtd">\n<topology{attribute}>'
            f'<object type="Machine">{text}</object></topology>\n')


def matrix(machine):
    """nvidia-smi topo -m"""
    def place(device):
        return next((node, top) for node in machine for top in node.children
                    if any(device is item for item in walk([top])))

    def relation(a, b):
        if a is b:
            return " X "
        if isinstance(a, Gpu) and isinstance(b, Gpu) and a.nvlinks and b.nvlinks:
            return f"NV{min(a.nvlinks, b.nvlinks)}"
        return "PIX" if place(a)[1] is place(b)[1] else \
            "NODE" if place(a)[0] is place(b)[0] else "SYS"

    gpus, nics = sorted(each(Gpu, machine), key=lambda gpu: gpu.busid), each(Nic, machine)
    labels = [f"GPU{i}" for i in range(len(gpus))] + [f"NIC{i}" for i in range(len(nics))]
    rows = [["", *labels, "CPU Affinity", "NUMA Affinity"]]
    for label, device in zip(labels, gpus + nics):
        node = max(place(device)[0].id, 0)
        tail = [f"{16 * node}-{16 * node + 15}", str(node)] if isinstance(device, Gpu) else []
        rows.append([label, *(relation(device, other) for other in gpus + nics), *tail])
    legend = "".join(f"  NIC{i}: {nic.name}\n" for i, nic in enumerate(nics))
    return "".join("\t".join(row) + "\n" for row in rows) + \
        f"\nLegend:\n  NV#  = a bonded set of # NVLinks\n\nNIC Legend:\n\n{legend}"


TUNED = ("<memoryBacking><hugepages/></memoryBacking><cputune>" +
         "".join(f"<vcpupin vcpu='{vcpu}' cpuset='{vcpu}'/>" for vcpu in range(32)) +
         "</cputune><numatune><memnode cellid='0' mode='strict' nodeset='0'/>"
         "<memnode cellid='1' mode='strict' nodeset='1'/></numatune>")
TWO_CELLS = ("<numa><cell id='0' cpus='0-15' memory='2' unit='GiB'/>"
             "<cell id='1' cpus='16-31' memory='2' unit='GiB'/></numa>")


def domain(guest, tuning=TUNED, cells=TWO_CELLS, more=""):
    """A q35 VM with a root port for each device. The indexes run against the bus numbers."""
    devices, text = passed_through(guest), ""
    for position, device in enumerate(devices):
        index = len(devices) - position
        text += (f"<controller type='pci' index='{index}' model='pcie-root-port'>"
                 f"<address type='pci' bus='0x00' slot='{position + 2}' function='0'/></controller>"
                 f"<hostdev mode='subsystem' type='pci'><driver name='vfio'/><source>"
                 f"<address domain='0' bus='0x{device.real[5:7]}' slot='0' "
                 f"function='{device.real[-1]}'/></source>"
                 f"<address type='pci' bus='{index:#x}' slot='0' function='0'/></hostdev>\n")
    return (f"<domain type='qemu'><name>trainer</name><memory unit='GiB'>4</memory><vcpu>32</vcpu>"
            f"{tuning}<os><type arch='x86_64' machine='q35'>hvm</type></os><cpu>{cells}</cpu>"
            f"<devices><controller type='pci' index='0' model='pcie-root'/>\n{text}{more}"
            f"</devices></domain>\n")


def qemu_command(guest):
    words = ["qemu-system-x86_64 -name trainer -machine q35 -smp 32 -m 4G -drive 'file=my disk'"]
    for number, device in enumerate(passed_through(guest)):
        words += [f"-device pcie-root-port,id=rp{number},chassis={number + 1},addr={number + 2:#x}",
                  f"-device vfio-pci,host={device.real[5:]},bus=rp{number},rombar=0"]
    return " \\\n  ".join(words) + "\n"


def columns(guest):
    return "".join(f"{device.real} {device.busid}\n" for device in passed_through(guest))


def topo(folder, *arguments, **files):
    """Runs `vmdiag topo`. Each of host=, vm=, map= and file= is a text, a machine or a tuple."""
    words = []
    for role, given in files.items():
        for number, content in enumerate(given if isinstance(given, tuple) else (given,)):
            path = folder / f"{role}{number or ''}.txt"
            path.write_text(content if isinstance(content, str) else nccl_xml(content))
            words += [path.name] if role == "file" else [f"--{role}", path.name]
    return vmdiag("topo", *words, *arguments, cwd=folder)
