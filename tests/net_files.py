"""Writes what the network tools print, for machines and counters that a test describes."""
from harness import vmdiag

MTU_CODES = {256: 1, 512: 2, 1024: 3, 2048: 4, 4096: 5}
STATES = {"DOWN": 1, "INIT": 2, "ACTIVE": 4}


def mac_of(node, nic):
    return f"02:00:00:00:{node:02x}:{nic:02x}"


def device(nic, node=1, *, gbps=200, mtu=4096, layer="Ethernet", state="ACTIVE", part=4123,
           card=None, ip="default", board="MT_01"):
    """One device of `ibv_devinfo -v`. On Ethernet it has 10.NIC.NODE.1, or `ip`, or None."""
    gids = [f"fe80::ff:fe00:{node:x}{nic:02x}"]
    if layer == "Ethernet":
        ip = f"10.{nic}.{node}.1" if ip == "default" else ip
        gids = [f"{address}, RoCE v{version}" for address in gids + [f"::ffff:{ip}"] * bool(ip)
                for version in (1, 2)]
    table = "".join(f"\t\t\tGID[{index:3}]:\t\t{gid}\n" for index, gid in enumerate(gids))
    return f"""hca_id:\tmlx5_{nic}
\ttransport:\t\t\tInfiniBand (0)
\tfw_ver:\t\t\t\t20.39.1002
\tnode_guid:\t\t\t0c42:a103:{node:04x}:{nic + 1:04x}
\tsys_image_guid:\t\t\t0c42:a103:{node:04x}:{(nic if card is None else card) + 1:04x}
\tvendor_part_id:\t\t\t{part}
\tboard_id:\t\t\t{board}
\t\tport:\t1
\t\t\tstate:\t\t\tPORT_{state} ({STATES[state]})
\t\t\tactive_mtu:\t\t{mtu} ({MTU_CODES[mtu]})
\t\t\tlink_layer:\t\t{layer}
\t\t\tmax_msg_sz:\t\t0x40000000
\t\t\tactive_width:\t\t4X (2)
\t\t\tactive_speed:\t\t{gbps / 4} Gbps (64)
\t\t\tphys_state:\t\t{"POLLING (2)" if state == "DOWN" else "LINK_UP (5)"}
{table}
"""


def devinfo(count=4, node=1, odd=None, **common):
    """A machine of equal devices; `odd` maps a device's number to what sets it apart."""
    return f"root@node{node}:~# ibv_devinfo -v\n" + "".join(
        device(nic, node, **common | (odd or {}).get(nic, {})) for nic in range(count))


def mlnx_qos(trust="dscp", pfc=(3,), netdev="eth0"):
    rows = "".join(f"\tprio:{priority} dscp:"
                   + "".join(f"{priority * 8 + i:02}," for i in range(7, -1, -1)) + "\n"
                   for priority in range(8))
    return (f"root@node1:~# mlnx_qos -i {netdev}\nDCBX mode: OS controlled\n"
            f"Priority trust state: {trust}\n" + ("dscp2prio mapping:\n" + rows) * (trust == "dscp")
            + "PFC configuration:\n\tpriority    0   1   2   3   4   5   6   7\n\tenabled     "
            + "   ".join(str(int(i in pfc)) for i in range(8)) + "\n")


def port_counters(packets=0, priority=3, pfc=(3,), **more):
    """A physical mlx5 port's counters after `packets` full packets each way."""
    size = packets * 4174
    counters = {"rx_bytes": 0, "tx_bytes": 0}
    for way in ("rx", "tx"):
        counters |= {f"{way}_vport_rdma_unicast_bytes": size, f"{way}_bytes_phy": size,
                     f"{way}_packets_phy": packets, f"{way}_pause_ctrl_phy": 0,
                     f"{way}_pci_signal_integrity": 0}
        counters |= {f"{way}_prio{i}_bytes": size * (i == priority) for i in range(8)}
        counters |= {f"{way}_prio{i}_pause{unit}": 0 for i in pfc for unit in ("", "_duration")}
    counters |= dict.fromkeys(
        ["rx_crc_errors_phy", "rx_corrected_bits_phy", "link_down_events_phy", "rx_discards_phy",
         "rx_oversize_pkts_phy", "outbound_pci_stalled_wr", "outbound_pci_stalled_wr_events"], 0)
    return counters | more


def ethtool(counters, netdev="eth0"):
    return (f"root@node1:~# ethtool -S {netdev}\nNIC statistics:\n"
            + "".join(f"     {name}: {value}\n" for name, value in counters.items()))


def sysfs(nics, folder="hw_counters"):
    return "".join(f"/sys/class/infiniband/{nic}/ports/1/{folder}/{name}:{value}\n"
                   for nic, counters in nics.items() for name, value in counters.items())


def diagnose(folder, *texts, args=()):
    files = []
    for number, text in enumerate(texts):
        files.append(folder / f"file{number}.txt")
        files[-1].write_text(text)
    return vmdiag("diagnose", "--json", *files, *args)


def between(folder, before, after, *args, command="counters"):
    (folder / "one.txt").write_text(before)
    (folder / "two.txt").write_text(after)
    return vmdiag(command, "--json", "--before", "one.txt", "--after", "two.txt", *args, cwd=folder)
