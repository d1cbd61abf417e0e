#!/usr/bin/env python3
"""Runs vmdiag in place of, beside and around a real PyTorch job over the fabric.

Start it with a Python that has PyTorch, under tests/fabric/run.
"""
import contextlib
import os
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent))
from fabric.runner import HERE, Runner, alarms_in, parser_for  # noqa: E402

NODES = (1, 2, 3)
# PyTorch hangs on the fabric with GPUDirect.
FOR_PYTORCH = ["VD_FAKE_NIC_NO_DMABUF=1", "VD_FAKE_NO_PEERMEM=1"]
TRAIN = [HERE / "train.py", "--width", 2048]
# Each node has its own processes, as a container does.
CONTAINER = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]


def start_job(runner, name, program, settings=(), around=(), ranks=1):
    """One torchrun a node. Node 1's output is NAME.txt."""
    return [runner.start(name if node == 1 else f"{name}-node{node}", [
        # NCCL 2.28.9 crashes with GIN on a NIC that is no mlx5.
        "env", "NCCL_GIN_TYPE=0", *settings, *CONTAINER, HERE / "node", f"node{node}",
        # The nodes share one loopback.
        "env", *([f"NCCL_RAS_ADDR=localhost:{28028 + node}"] if node > 1 else []),
        *(around if node == 1 else []), sys.executable, "-m", "torch.distributed.run",
        "--nnodes", len(NODES), "--node-rank", node - 1, "--nproc-per-node", ranks,
        "--master-addr", "127.0.0.1", *program]) for node in NODES]


def run_job(runner, *arguments, **options):
    return [runner.finish(process) for process in start_job(runner, *arguments, **options)]


@contextlib.contextmanager
def training(runner, name, settings):
    """Gives the options with which vmdiag enters the job's nodes."""
    job = start_job(runner, name, TRAIN, [*FOR_PYTORCH, *settings])
    try:
        while ("warm" not in runner.text(job[0]) and job[0].poll() is None
               and time.monotonic() < job[0].began + runner.timeout):
            time.sleep(0.1)
        enter = runner.folder / "enter"
        enter.write_text("#!/bin/sh\ncase $1 in\n" + "".join(
            f"node{node}) pid=$(cat /proc/{process.pid}/task/{process.pid}/children) ;;\n"
            for node, process in zip(NODES, job))
            + 'esac\nshift\nexec nsenter --target $pid --mount --uts --pid "$@"\n')
        enter.chmod(0o755)
        yield ["--hosts", "node[1-3]", "--exec", f"{enter} {{}}"]
    finally:
        for process in job:
            process.kill()
            process.wait()


def check_as_ranks(runner, rate):
    check = ["--no-python", runner.vmdiag, "check", *rate]
    first, *others = run_job(runner, "ranks", [*check, "-o", "ranks.json"])
    runner.expect(first, clean=first.result.get("outcome") == "clean",
                  on_three_nodes="3 of 3 answered" in first.text,
                  with_gpudirect="GPUDirect both ways" in first.text,
                  with_pytorchs_nccl="another NCCL" not in first.text,
                  quiet_elsewhere=all((step.status, step.text) == (0, "") for step in others))
    steps = run_job(runner, "ranks-slow", [*check, "--quick", "-o", "ranks-slow.json"],
                    [f"VD_FAKE_NIC_GBPS={rate[1]},mlx5_1={float(rate[1]) / 2}"], ranks=2)
    runner.expect(steps[0], named=alarms_in(steps[0].result) == ["slow-rail"],
                  failed_everywhere=all(step.status == 1 for step in steps))


def watch(runner, rate):
    def job(name, settings, *options):
        with training(runner, f"{name}-train", settings) as nodes:
            return runner.run(name, [runner.vmdiag, "job", *nodes, *rate, "--seconds", 5, *options,
                                     "-o", f"{name}.json"])

    step = job("job", [])
    runner.expect(step, quiet=step.status == 0, with_ras="No report" not in step.text,
                  bound_by_the_network=step.result.get("network_limit") == "likely")
    step = job("job-one-nic", ["NCCL_IB_HCA==mlx5_0"], "--baseline", "job.json")
    runner.expect(step, slower="below-baseline" in alarms_in(step.result),
                  with_the_change="NCCL_IB_HCA" in step.text)
    step = job("job-sockets", ["NCCL_IB_DISABLE=1"])
    runner.expect(step, named="socket-fallback" in alarms_in(step.result))


def trace(runner, _):
    def diagnose(name, *options):
        run_job(runner, f"{name}-train", [HERE / "train.py", "--traces", name, *options],
                FOR_PYTORCH)
        return runner.run(name, [runner.vmdiag, "diagnose", name, "-o", f"{name}.json"])

    step = diagnose("traces-network", "--width", 2048)
    runner.expect(step, quiet=step.status == 0,
                  bound_by_the_network=step.result.get("network_limit") == "likely")
    step = diagnose("traces-late", "--late", 2)
    runner.expect(step, named=[found["subjects"] for found in step.result.get("findings", [])
                               if found["id"] == "rank-behind"] == [["rank 2"]])


def report(runner, _):
    step = run_job(runner, "report", [*TRAIN, "--steps", 25], FOR_PYTORCH,
                   around=[runner.vmdiag, "report", "--"])[0]
    page = "".join(path.read_text() for path in runner.folder.glob("vmdiag-report-*.md"))
    archives = list(runner.folder.glob("vmdiag-report-*.tar.gz"))
    runner.expect(step, left_alone=(step.status, step.text) == (0, "warm"),
                  with_nccl="NCCL 2." in page, redacted="node1" not in page)
    step = runner.run("report-archive", [runner.vmdiag, "diagnose", *archives,
                                         "-o", "report-archive.json"])
    runner.expect(step, named="gdr-unavailable" in alarms_in(step.result))


PARTS = {"ranks": check_as_ranks, "job": watch, "traces": trace, "report": report}


def main():
    parser = parser_for(__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART",
                        help=f"{', '.join(PARTS)} (default: all)")
    arguments = parser.parse_args()
    if "VD_FAKE_NIC_GBPS" not in os.environ or set(arguments.parts) - set(PARTS):
        parser.error("start this under tests/fabric/run, with parts that it knows")
    runner = Runner(arguments)
    for part in arguments.parts or PARTS:
        PARTS[part](runner, ["--link-rate", os.environ["VD_FAKE_NIC_GBPS"]])
    return int(runner.failed)


if __name__ == "__main__":
    sys.exit(main())
