#!/usr/bin/env python3
"""Hold `vmdiag gpu` against a plain timed cudaMemcpyAsync loop. The target is within 3%."""
import argparse
import json
import statistics
import subprocess
import sys

TOLERANCE = 0.03
PATHS = ("host to GPU", "GPU to host", "within the GPU")


def run_vmdiag(vmdiag: str) -> list[float]:
    done = subprocess.run([vmdiag, "gpu", "--gpu", "0", "--json"], stdout=subprocess.PIPE)
    if done.returncode > 1:
        sys.exit(f"vmdiag gpu ended with {done.returncode}; run it alone to see why")
    gpu = json.loads(done.stdout)["evidence"]["machines"][0]["gpu_copies"]["gpus"][0]
    return [gpu["alone"]["to_gpu_gbytes_s"], gpu["alone"]["from_gpu_gbytes_s"],
            gpu["memory_gbytes_s"]]


def run_peer(peer: str) -> list[float]:
    return [float(word) for word in subprocess.check_output([peer], text=True).split()]


def summary(rates: list[float]) -> str:
    return f"{statistics.median(rates):.1f} ({min(rates):.1f} to {max(rates):.1f})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vmdiag")
    parser.add_argument("peer", help="built from bench/memcpy_loop.cu")
    parser.add_argument("--runs", type=int, default=5, help="of each, in turns")
    args = parser.parse_args()

    runs = [(run_vmdiag(args.vmdiag), run_peer(args.peer)) for _ in range(args.runs)]
    missed = False
    print(f"{'GB/s, median':16}{'vmdiag':28}{'plain loop':28}difference")
    for i, path in enumerate(PATHS):
        ours, theirs = [run[0][i] for run in runs], [run[1][i] for run in runs]
        difference = statistics.median(ours) / statistics.median(theirs) - 1
        missed |= abs(difference) > TOLERANCE
        print(f"{path:16}{summary(ours):28}{summary(theirs):28}{difference:+.1%}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
