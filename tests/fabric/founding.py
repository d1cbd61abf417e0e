#!/usr/bin/env python3
"""Plays the founding case over the fabric on a GPU machine: flat guests with slow GPU reads.

`check` must prove the topology file, then the workaround, and leave the reads for the host. With
the reads mended, the next `check` must open with the gain.
"""
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))
from fabric.runner import HERE, Runner, alarms_in, on_fabric, parser_for  # noqa: E402

GUEST = "flat-guest host-detour"


def write_topology(runner):
    """The host is a node that shows its switch."""
    for name, faults in ("host", ""), ("vm", GUEST):
        runner.run(name, [*on_fabric(faults), HERE / "node", "node1", runner.vmdiag, "capture",
                          "-o", f"{name}.json"])
    step = runner.run("topo", [runner.vmdiag, "topo", "--host", "host.json", "--vm", "vm.json",
                               "--emit", "nccl", "-o", "nccl-topo.xml"])
    runner.expect(step, written=(runner.folder / "nccl-topo.xml").exists())


def prove_the_fixes(runner):
    step = runner.run("before", [*on_fabric(f"{GUEST} slow-gpu-reads"), runner.vmdiag, "check",
                                 "--topo-file", "nccl-topo.xml", "--conf", "job.conf",
                                 "-o", "before.json"])
    proven = [trial["setting"].split("=")[0] for trial in step.result.get("trials", [])
              if trial["text"].startswith("proven")]
    runner.expect(step, proven_in_turn=proven == ["NCCL_TOPO_FILE", "NCCL_NET_GDR_READ"],
                  ranked=alarms_in(step.result) == ["guest-topology-flat", "gdr-read-slow"],
                  left_for_the_host="gdr-read-slow" in step.result.get("left_for_host", []))


def show_the_gain(runner):
    step = runner.run("after", [*on_fabric(GUEST), runner.vmdiag, "check", "--env",
                                f"NCCL_TOPO_FILE={runner.folder}/nccl-topo.xml",
                                "--baseline", "before.json", "-o", "after.json"])
    runner.expect(step, opened_by_the_gain=step.text.startswith("Change since"),
                  clean=step.status == 0)


def main():
    runner = Runner(parser_for(__doc__).parse_args())
    write_topology(runner)
    prove_the_fixes(runner)
    show_the_gain(runner)
    return int(runner.failed)


if __name__ == "__main__":
    sys.exit(main())
