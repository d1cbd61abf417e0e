#!/usr/bin/env python3
"""Times vmdiag pci against lspci -F on a dump of 2,000 functions.

usage: bench/pci_dump.py VMDIAG LSPCI

The machine is a hypervisor with 8 GPUs, 8 NICs and 1,952 VFs, dumped as by lspci -xxxx. The
commands take turns, and the median of each is printed.
"""
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REPEATS = 9
SWITCHES = 8
VFS = 244
ROOT_PORT, UPSTREAM_PORT, DOWNSTREAM_PORT, ENDPOINT = 4, 5, 6, 0
ACS = (0x0D, struct.pack("<HH", 0x5F, 0x1D))
ATS = (0x0F, struct.pack("<HH", 0, 0x8000))
SRIOV = (0x10, struct.pack("<IHHHHHHHH", 0, 9, 0, VFS, VFS, VFS, 0, 1, 1))


def function(bus: int, slot: int, ids: int, class_id: int, port_type: int,
             capabilities: list[tuple[int, bytes]], below: tuple[int, int] = (0, 0)) -> str:
    space = bytearray(4096)
    struct.pack_into("<HHHHHH", space, 0, ids >> 16, ids & 0xFFFF, 6, 0x10, 0, class_id)
    space[0x34] = 0x40
    if below[0]:
        space[0x0E] = 1
        space[0x18:0x1B] = bytes([bus, *below])
    struct.pack_into("<HHIIIHH", space, 0x40, 0x10, 2 | port_type << 4, 2, 0x5030, 0x104, 0, 0x104)
    for n, (cap_id, body) in enumerate(capabilities):
        at = 0x100 + 0x80 * n
        following = at + 0x80 if n + 1 < len(capabilities) else 0
        space[at:at + 4 + len(body)] = struct.pack("<I", cap_id | 1 << 16 | following << 20) + body
    heading = f"{bus:02x}:{slot >> 3:02x}.{slot & 7} {class_id:04x}: {ids >> 16:04x}:" \
              f"{ids & 0xFFFF:04x}\n"
    rows = (f"{at:02x}: {space[at:at + 16].hex(' ')}\n" for at in range(0, len(space), 16))
    return heading + "".join(rows) + "\n"


def machine() -> list[str]:
    functions = []
    for bus in range(0x10, 0x10 * (SWITCHES + 1), 0x10):
        functions += [
            function(bus, 0, 0x8086347A, 0x0604, ROOT_PORT, [ACS], (bus + 1, bus + 4)),
            function(bus + 1, 0, 0x1000C010, 0x0604, UPSTREAM_PORT, [], (bus + 2, bus + 4)),
            function(bus + 2, 0, 0x1000C010, 0x0604, DOWNSTREAM_PORT, [ACS], (bus + 3, bus + 3)),
            function(bus + 2, 8, 0x1000C010, 0x0604, DOWNSTREAM_PORT, [ACS], (bus + 4, bus + 4)),
            function(bus + 3, 0, 0x10DE20B5, 0x0302, ENDPOINT, []),
            function(bus + 4, 0, 0x15B3101D, 0x0200, ENDPOINT, [ATS, SRIOV])]
        functions += [function(bus + 4, 1 + n, 0x15B3101E, 0x0200, ENDPOINT, [ATS])
                      for n in range(VFS)]
    return functions


def seconds(command: list[str], status: int) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    if done.returncode != status:
        sys.exit(f"{' '.join(command)} ended with {done.returncode}, not {status}")
    return time.perf_counter() - start


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    vmdiag, lspci = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        dump, text = Path(folder, "hex.txt"), Path(folder, "vvv.txt")
        functions = machine()
        dump.write_text("".join(functions))
        text.write_bytes(subprocess.run([lspci, "-F", dump, "-vvv"], capture_output=True,
                                        check=True).stdout)
        judge = [vmdiag, "pci", "--role", "hypervisor"]
        # The NICs' ports lack DirectTrans, so a run that did the work ends with 1.
        commands = {"vmdiag pci": ([*judge, str(dump)], 1),
                    "vmdiag pci --json": ([*judge, str(dump), "--json"], 1),
                    "vmdiag pci, on the -vvv text": ([*judge, str(text)], 1),
                    "lspci -F": ([lspci, "-F", str(dump)], 0),
                    "lspci -F -vvv": ([lspci, "-F", str(dump), "-vvv"], 0)}
        turns = [[seconds(*command) for command in commands.values()] for _ in range(REPEATS)]
        print(f"{len(functions)} functions, {dump.stat().st_size / 1e6:.0f} MB")
        for name, times in zip(commands, zip(*turns)):
            print(f"{name:30} {statistics.median(times):.3f} s  (least {min(times):.3f})")


if __name__ == "__main__":
    main()
