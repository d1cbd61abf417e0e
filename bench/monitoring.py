#!/usr/bin/env python3
"""Time `vmdiag health`, and measure what `vmdiag watch` costs.

The targets: health under 1 s; watch under 1% of a core, with flat memory over 10,000 scrapes.
"""
import argparse
import contextlib
import http.client
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

INTERVAL_S = 15
FLAT_KIB = 256


def family(pid: int) -> list[Path]:
    """The folders in /proc of a process and of all below it."""
    folder = Path(f"/proc/{pid}")
    found = [folder]
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found += family(int(stat.parent.name))
    return found


def cpu_seconds(pid: int) -> float:
    """By each process's CPU clock, which unlike /proc is finer than a tick."""
    return sum(time.clock_gettime((~int(folder.name) << 3) | 2) for folder in family(pid))


def resident_kib(pid: int) -> int:
    return sum(int(line.split()[1]) for folder in family(pid)
               for line in (folder / "status").read_text().splitlines()
               if line.startswith("VmRSS:"))


def settled_kib(pid: int) -> int:
    """The lowest of many readings, since a check that is under way holds more."""
    readings = []
    for _ in range(50):
        readings.append(resident_kib(pid))
        time.sleep(0.02)
    return min(readings)


def scrape(port: int) -> bool:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/metrics")
    body = connection.getresponse().read()
    connection.close()
    return b"vmdiag_findings" in body


@contextlib.contextmanager
def watching(vmdiag: str, interval_s: float) -> Iterator[tuple[int, int]]:
    """Gives the process id and the port, once the first check has ended."""
    with subprocess.Popen([vmdiag, "watch", "--listen", "0", "--interval", str(interval_s)],
                          stderr=subprocess.PIPE, text=True) as watch:
        try:
            assert watch.stderr
            line = watch.stderr.readline()
            if "/metrics" not in line:
                sys.exit(line)
            port = int(line.rpartition(":")[2].partition("/")[0])
            while not scrape(port):
                time.sleep(0.1)
            yield watch.pid, port
        finally:
            watch.terminate()


def time_command(command: list[str]) -> float:
    times = []
    for _ in range(5):
        start = time.monotonic()
        subprocess.run(command, stdout=subprocess.DEVNULL)
        times.append(time.monotonic() - start)
    print(f"{Path(command[0]).name} {command[1]}: median {statistics.median(times):.2f} s, "
          f"longest {max(times):.2f} s")
    return max(times)


def measure_cpu(vmdiag: str, intervals: int) -> float:
    with watching(vmdiag, INTERVAL_S) as (pid, port):
        # Half a second on, so that the span holds whole checks.
        time.sleep(0.5)
        start_s, used_s = time.monotonic(), cpu_seconds(pid)
        for _ in range(intervals):
            time.sleep(INTERVAL_S)
            assert scrape(port)
        share = (cpu_seconds(pid) - used_s) / (time.monotonic() - start_s)
    print(f"watch: {share:.3%} of a core over {intervals} checks and scrapes, {INTERVAL_S} s apart")
    return share


def measure_memory(vmdiag: str, scrapes: int) -> int:
    """Checks run as fast as they can meanwhile, so that a leak in them shows too."""
    with watching(vmdiag, 0.01) as (pid, port):
        warm_at = time.monotonic() + 2
        while time.monotonic() < warm_at:
            assert scrape(port)
        before = settled_kib(pid)
        for _ in range(scrapes):
            assert scrape(port)
        after = settled_kib(pid)
    print(f"watch: {before} KiB resident, and {after} KiB after {scrapes} more scrapes")
    return after - before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vmdiag")
    parser.add_argument("--nvidia-smi", help="also time its -q, which asks the GPUs alone")
    parser.add_argument("--intervals", type=int, default=4)
    parser.add_argument("--scrapes", type=int, default=10_000)
    args = parser.parse_args()

    health_s = time_command([args.vmdiag, "health"])
    if args.nvidia_smi:
        time_command([args.nvidia_smi, "-q"])
    share = measure_cpu(args.vmdiag, args.intervals)
    growth_kib = measure_memory(args.vmdiag, args.scrapes)
    return int(health_s >= 1 or share >= 0.01 or growth_kib > FLAT_KIB)


if __name__ == "__main__":
    sys.exit(main())
