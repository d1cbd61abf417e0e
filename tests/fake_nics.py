"""A machine's sysfs with RDMA NICs, for the libibverbs double."""
from pathlib import Path

from harness import DOUBLES


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{text}\n")


def add_nic(root, number, *, gbps=200, layer="Ethernet", state="4: ACTIVE", openable=True,
            model="0x101b"):
    """Adds mlx5_NUMBER, on a card and a subnet of its own."""
    root, name, netdev = Path(root), f"mlx5_{number}", f"eth{number}"
    slot = root / f"sys/devices/pci0000:00/0000:{0x10 + number:02x}:00.0"
    device = root / "sys/class/infiniband" / name
    port = device / "ports/1"
    write(slot / "device", model)
    write(device / "sys_image_guid", f"0c42:a103:0000:{0x100 + number:04x}")
    (device / "device").symlink_to(slot)
    write(port / "state", state)
    write(port / "link_layer", layer)
    write(port / "rate", f"{gbps} Gb/sec (4X HDR)")
    gids = [f"fe80:0000:0000:0000:0e42:a1ff:fe00:{0x100 + number:04x}"]
    if layer == "Ethernet":
        gids += [gids[0]] + [f"0000:0000:0000:0000:0000:ffff:0a00:{number:02x}01"] * 2
        write(root / "sys/class/net" / netdev / "mtu", 4200)
    for index, gid in enumerate(gids):
        write(port / f"gids/{index}", gid)
        write(port / f"gid_attrs/types/{index}", "RoCE v2" if index % 2 else "IB/RoCE v1")
        if layer == "Ethernet":
            write(port / f"gid_attrs/ndevs/{index}", netdev)
    write(root / f"sys/class/infiniband_verbs/uverbs{number}/ibdev", name)
    if openable:
        write(root / f"dev/infiniband/uverbs{number}", "")


def machine(root, count=2, **options):
    """Makes `count` equal NICs, and returns the environment in which vmdiag sees them."""
    for number in range(count):
        add_nic(root, number, **options)
    return {"VMDIAG_ROOT": root, "VMDIAG_LIBRARY_PATH": DOUBLES}
