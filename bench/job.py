#!/usr/bin/env python3
"""Time the steps of a real PyTorch job with and without `vmdiag job` beside it.

The job is data-parallel training over loopback: with NCCL on the first GPU, or else with gloo. The
target: under 1% slower. Watched and unwatched periods alternate in one run, and the interval is
that of their paired differences.
"""
import argparse
import os
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARGET_PERCENT = 1
ROOT = Path(__file__).resolve().parent.parent
TRAINING = ROOT / "tests/fabric/train.py"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def period(args: argparse.Namespace, pid: int, watched: bool) -> tuple[float, float]:
    start = time.monotonic()
    if not watched:
        time.sleep(args.seconds)
        return start, time.monotonic()
    done = subprocess.run([args.vmdiag, "job", str(pid), "--seconds", str(args.seconds)],
                          capture_output=True, text=True)
    if f"{args.ranks} of {args.ranks} rank" not in done.stdout:
        sys.exit(f"vmdiag did not see the job:\n{done.stdout}{done.stderr}")
    return start, time.monotonic()


def step_ms(ends: list[float], start: float, stop: float) -> float:
    """The mean, since a median would hide one long stall."""
    inside = [end for end in ends if start <= end <= stop]
    if len(inside) < 2:
        sys.exit("a period holds no whole step; raise --seconds")
    return 1000 * (inside[-1] - inside[0]) / (len(inside) - 1)


def measure(args: argparse.Namespace, folder: Path) -> tuple[dict[bool, list[float]], float]:
    """Gives each period's step time by whether it was watched, and vmdiag's CPU time a run."""
    periods: dict[bool, list[tuple[float, float]]] = {False: [], True: []}
    with subprocess.Popen(
            [args.python, "-m", "torch.distributed.run", f"--nproc-per-node={args.ranks}",
             "--master-addr=127.0.0.1", f"--master-port={free_port()}", TRAINING, "--ends=ends"],
            cwd=folder, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo",
                                          "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE, stderr=(folder / "log").open("w")) as job:
        try:
            if not job.stdout or not job.stdout.readline():
                sys.exit(f"the job did not start:\n{(folder / 'log').read_text()}")
            before_s = children_cpu_s()
            for pair in range(args.pairs):
                for watched in (False, True) if pair % 2 else (True, False):
                    periods[watched].append(period(args, job.pid, watched))
            cpu_s = (children_cpu_s() - before_s) / args.pairs
        finally:
            job.terminate()
    ends = [float(line) for line in (folder / "ends").read_text().splitlines()]
    return {key: [step_ms(ends, *span) for span in spans] for key, spans in periods.items()}, cpu_s


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="a Python that has PyTorch")
    parser.add_argument("--vmdiag", default=ROOT / "build/vmdiag")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--pairs", type=int, default=20, help="of periods; at least 5")
    parser.add_argument("--seconds", type=float, default=10, help="of each period")
    args = parser.parse_args()
    if args.pairs < 5:
        parser.error("--pairs must be at least 5")
    with tempfile.TemporaryDirectory() as folder:
        steps, cpu_s = measure(args, Path(folder))
    changes = [100 * (watched / alone - 1) for alone, watched in zip(steps[False], steps[True])]
    change = statistics.mean(changes)
    # Student's t at 95%, within 3% from four degrees of freedom on.
    margin = (1.96 + 3 / (args.pairs - 1)) * statistics.stdev(changes) / args.pairs ** 0.5
    for watched, label in (False, "alone"), (True, "watched"):
        print(f"{label:8} {statistics.mean(steps[watched]):.3f} ms a step "
              f"(periods from {min(steps[watched]):.3f} to {max(steps[watched]):.3f})")
    print(f"change   {change:+.2f}% +- {margin:.2f}% (95%, {args.pairs} pairs)")
    print(f"vmdiag   {1000 * cpu_s:.0f} ms of CPU a run")
    missed = change - margin > TARGET_PERCENT
    print("target missed" if missed else "target met" if change + margin < TARGET_PERCENT else
          f"too noisy to show a change of {TARGET_PERCENT}%")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
