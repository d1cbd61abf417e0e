#!/usr/bin/python3
"""Runs vmdiag rdma beside ib_write_bw, on the lab's Soft-RoCE rails, in one guest.

accuracy: both against a rail's known rate
speed:    unthrottled, in interleaved runs
time:     four rails both ways, against a parallel script of perftests that measures as long
"""
import argparse
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAYLOAD = 4096 / 4154
LIMITS_MBPS = [10, 50]
# perftest leaves out the first and last quarter of -D, so its 4 s measure as long as vmdiag's 2.
SECONDS = 2

PREAMBLE = f"""set -eu
. tests/lab/rails.sh
rails 2 4
ours() {{
    local name=$1
    shift
    "$VMDIAG" rdma --json --force -D {SECONDS} "$@" >"$OUT/ours-$name" || [ $? = 1 ]
}}
theirs() {{
    local name=$1 rail=$2 port=$((18515 + $2))
    shift 2
    set -- -x 1 -F -u 18 -D {2 * SECONDS} -p $port "$@"
    "$PEER" -d "rxe2$rail" "$@" >/dev/null &
    until grep -q ":$(printf %04X $port) [0:]* 0A" /proc/net/tcp /proc/net/tcp6; do sleep 0.1; done
    "$PEER" -d "rxe1$rail" "$@" 127.0.0.1 >"$OUT/theirs-$name"
    wait $!
}}
one="--nic rxe10,rxe20 --one-way"
"""


def ours_mbps(path: Path) -> float:
    return 1e3 * float(sum(flow["gbps"] for flow in json.loads(path.read_text())["flows"]))


def theirs_mbps(path: Path) -> float:
    """From the average in MiB/s, which has more digits than the one in Gb/s."""
    rows = [line.split() for line in path.read_text().splitlines()]
    return float(next(row for row in rows if len(row) == 5 and row[0].isdigit())[3]) * 8.388608


def accuracy_script() -> str:
    return "".join(f"limit {mbps}mbit n2r0; ours {mbps} $one; theirs {mbps} 0 -t 8\n"
                   for mbps in LIMITS_MBPS) + "unlimit n2r0\n"


def report_accuracy(out: Path) -> bool:
    met = True
    for mbps in LIMITS_MBPS:
        truth = mbps * PAYLOAD
        ours, theirs = ours_mbps(out / f"ours-{mbps}"), theirs_mbps(out / f"theirs-{mbps}")
        print(f"limit {mbps} Mbit/s: vmdiag {ours:.2f} ({ours / truth - 1:+.1%}), "
              f"perftest {theirs:.2f} ({theirs / truth - 1:+.1%})")
        met = met and abs(ours / truth - 1) <= 0.05
    return met


def speed_script(sizes: list[int], rounds: int) -> str:
    lines: list[str] = []
    for size in sizes:
        depth = 128 if size < 65536 else 8
        for turn in range(rounds):
            pair = [f"ours {size}-{turn} $one -s {size} -t {depth}",
                    f"theirs {size}-{turn} 0 -s {size} -t {depth}"]
            lines += reversed(pair) if turn % 2 else pair
    return "\n".join(lines) + "\n"


def report_speed(out: Path, sizes: list[int]) -> bool:
    met = True
    for size in sizes:
        ours = [ours_mbps(path) for path in out.glob(f"ours-{size}-*")]
        theirs = [theirs_mbps(path) for path in out.glob(f"theirs-{size}-*")]
        ratio = statistics.median(ours) / statistics.median(theirs)
        print(f"{size // 1024} KiB:", ", ".join(
            f"{name} {statistics.median(rates):.0f} Mbit/s ({min(rates):.0f} to {max(rates):.0f})"
            for name, rates in (("vmdiag", ours), ("perftest", theirs))), f"ratio {ratio:.2f}")
        met = met and ratio >= 0.95
    return met


def time_script() -> str:
    return """limit 5mbit n{1,2}r{0,1,2,3}
script() { for rail in 0 1 2 3; do theirs "rail$rail" $rail -b -s 16384 -t 8 & done; wait; }
TIMEFORMAT=%R
for turn in 1 2 3; do
    { time ours rails --all-nics -s 16384 -t 8 2>/dev/null; } 2>>"$OUT/ours-seconds"
    { time script 2>/dev/null; } 2>>"$OUT/theirs-seconds"
done
"""


def report_time(out: Path) -> bool:
    ours, theirs = (statistics.median(map(float, (out / f"{who}-seconds").read_text().split()))
                    for who in ("ours", "theirs"))
    their_mbps = sum(theirs_mbps(path) for path in out.glob("theirs-rail?"))
    print(f"four rails both ways: vmdiag {ours:.1f} s ({ours_mbps(out / 'ours-rails'):.1f} Mbit/s),"
          f" perftests {theirs:.1f} s ({their_mbps:.1f} Mbit/s)")
    return ours < theirs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("peer", type=Path, help="the ib_write_bw binary")
    parser.add_argument("--vmdiag", type=Path, default=ROOT / "build/vmdiag")
    parser.add_argument("--parts", nargs="+", choices=["accuracy", "speed", "time"],
                        default=["accuracy", "speed", "time"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[4096, 65536, 1048576])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    scripts = {"accuracy": accuracy_script(), "speed": speed_script(args.sizes, args.rounds),
               "time": time_script()}
    parts = [part for part in scripts if part in args.parts]
    script = (f"VMDIAG={shlex.quote(str(args.vmdiag.resolve()))}\n"
              f"PEER={shlex.quote(str(args.peer.resolve()))}\n"
              + PREAMBLE + "".join(scripts[part] for part in parts))
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        subprocess.run([str(ROOT / "tests/lab/run-guest"), "-t", "1800", "-o", folder, "--",
                        "bash", "-c", script], cwd=ROOT, check=True)
        met = [report_accuracy(out) if part == "accuracy" else
               report_speed(out, args.sizes) if part == "speed" else report_time(out)
               for part in parts]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
