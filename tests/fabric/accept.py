#!/usr/bin/env python3
"""Runs vmdiag over the fabric on a GPU machine, and holds each verdict against the fault.

Each scenario leaves its report, progress and result in the folder, as NAME.txt, NAME.log and
NAME.json. One that is named twice runs twice.
"""
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

sys.path.append(str(Path(__file__).resolve().parent.parent))
from fabric.runner import Runner, alarms_in, on_fabric, parser_for  # noqa: E402


class Scenario(NamedTuple):
    command: str
    faults: str = ""
    first: str = ""  # the finding that must rank first; none: no warning, and exit status 0


SCENARIOS = {
    "healthy": Scenario("check"),
    "healthy-quick": Scenario("check --quick"),
    "slow-gpu-reads": Scenario("check", "slow-gpu-reads", "gdr-read-slow"),
    "slow-gpu-writes": Scenario("check", "slow-gpu-writes", "gpu-memory-slow"),
    "slow-rail": Scenario("check", "slow-rail", "slow-rail"),
    "queue-pair-cap": Scenario("check", "queue-pair-cap", "path-collision"),
    # A flat guest costs something only where the way through host memory is slower.
    "flat-guest": Scenario("check", "flat-guest slow-host-memory", "guest-topology-flat"),
    "no-gpudirect": Scenario("check", "no-gpudirect", "gdr-unavailable"),
    "sweep-slow-gpu-reads": Scenario("nccl-sweep", "slow-gpu-reads", "gdr-read-slow"),
}


def parse_arguments():
    parser = parser_for(__doc__)
    parser.add_argument("scenarios", nargs="*", metavar="SCENARIO",
                        help=f"{', '.join(SCENARIOS)} (default: all)")
    parser.add_argument("--vmdiag-args", type=shlex.split, default=[], metavar="ARGS")
    parser.add_argument("--run-args", type=shlex.split, default=[], metavar="ARGS",
                        help="for tests/fabric/run, as in --run-args='--nics 3'")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - set(SCENARIOS):
        parser.error(f"no such scenario: {', '.join(sorted(unknown))}")
    return arguments


def nccl_ran(result):
    """A verdict from the RDMA steps alone proves too little."""
    return any(run.get("time_us") for sweep in result["evidence"].get("sweeps", [])
               for run in sweep.get("runs", []))


def judge(scenario, status, result):
    """Gives what is wrong, if anything is."""
    if not result:
        return "no result"
    if alarms_in(result)[:1] != scenario.first.split():
        return f"expected {scenario.first or 'no alarm'}"
    if status != (1 if scenario.first else 0):
        return "wrong exit status"
    return None if nccl_ran(result) else "NCCL did not run"


def main():
    arguments = parse_arguments()
    runner, runs = Runner(arguments), Counter()
    for name in arguments.scenarios or SCENARIOS:
        scenario = SCENARIOS[name]
        runs[name] += 1
        stem = name if runs[name] == 1 else f"{name}-{runs[name]}"
        step = runner.run(stem, [*on_fabric(scenario.faults, *arguments.run_args), runner.vmdiag,
                                 *scenario.command.split(), *arguments.vmdiag_args,
                                 "-o", f"{stem}.json"])
        runner.tell(step, judge(scenario, step.status, step.result))
    return int(runner.failed)


if __name__ == "__main__":
    sys.exit(main())
