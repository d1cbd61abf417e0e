"""`vmdiag transports` beside iperf3, on a rate-limited link between two network namespaces."""
import argparse
import json
import statistics
import subprocess
from pathlib import Path

TWO_HOSTS = Path(__file__).resolve().parent.parent / "tests" / "two_hosts.sh"


def on_link(mbit: int, *command: str) -> str:
    limit = f"tc qdisc add dev to-b root tbf rate {mbit}mbit burst 256k latency 20ms"
    return subprocess.run(["unshare", "-rmn", str(TWO_HOSTS), limit, *command], check=True,
                          stdout=subprocess.PIPE, text=True).stdout


def vmdiag_gbps(program: str, mbit: int) -> float:
    result = json.loads(on_link(mbit, program, "transports", "--hosts", "a,b", "--exec",
                                "ip netns exec {}", "--interface", "eth0", "--force", "--json"))
    return float(result["transports"][0]["unbound_gbps"])


def iperf3_gbps(program: str, mbit: int) -> float:
    script = 'ip netns exec b "$0" -s -1 -B 10.9.0.2 >/dev/null & sleep 0.5; ' \
             'ip netns exec a "$0" -c 10.9.0.2 -P 4 -O 1 -t 2 --json'
    result = json.loads(on_link(mbit, "sh", "-c", script, program))
    return float(result["end"]["sum_received"]["bits_per_second"]) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vmdiag")
    parser.add_argument("iperf3")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    print("limit, Mbit/s  vmdiag, Gb/s  iperf3, Gb/s  difference")
    for mbit in (100, 1000):
        pairs = [(vmdiag_gbps(args.vmdiag, mbit), iperf3_gbps(args.iperf3, mbit))
                 for _ in range(args.runs)]
        ours, theirs = (statistics.median(side) for side in zip(*pairs))
        print(f"{mbit:13}  {ours:12.4f}  {theirs:12.4f}  {ours / theirs - 1:+10.1%}")


if __name__ == "__main__":
    main()
