"""vmdiag binding: ranks find each other, and their CPUs are judged."""
import json
import os
import subprocess

import pytest

from harness import DOUBLES, VMDIAG, Run, environment, vmdiag

GPUS = ["0000:18:00.0", "0000:98:00.0"]


def test_the_first_rank_reports_all_of_its_node(tmp_path):
    cpu = str(min(os.sched_getaffinity(0)))
    step = {"SLURM_JOB_ID": os.getpid(), "SLURM_STEP_NUM_TASKS": 5, "SLURM_NODEID": 1,
            "SLURM_STEP_TASKS_PER_NODE": "3,2", "VMDIAG_LIBRARY_PATH": DOUBLES,
            "VD_FAKE_GPUS": ",".join(GPUS)}
    ranks = [subprocess.Popen(["taskset", "-c", cpu, VMDIAG, "binding", "--json", "-o", "r.json"],
                              env=environment(step | {"SLURM_PROCID": 3 + n, "SLURM_LOCALID": n}),
                              cwd=tmp_path, stdout=subprocess.PIPE, text=True) for n in range(2)]
    printed = [rank.communicate(timeout=60)[0] for rank in ranks]
    run = Run(ranks[0].returncode, printed[0])
    assert (run.status, ranks[1].returncode, printed[1]) == (1, 0, "")
    assert [(row["rank"], row["cpus"], row["gpu"], row["overlaps"])
            for row in run.result["ranks"]] == [(3, cpu, GPUS[0], [4]), (4, cpu, GPUS[1], [3])]
    assert "overlap" in run.finding("cpu-binding")["summary"]
    assert [path.name for path in tmp_path.iterdir()] == [f"r.{os.uname().nodename}.json"]


def judged(*cpus, sockets=("0-7", "8-15")):
    """A saved result of two GPUs, one a socket if there are two, and a rank for each GPU."""
    numa = [0, len(sockets) - 1]
    machine = {
        "name": "n1",
        "node": {"online_cpus": "0-15", "numa_nodes": [
            {"name": f"node{n}", "id": n, "cpus": own} for n, own in enumerate(sockets)]},
        "pci": {"functions": [{"busid": GPUS[n], "numa_node": numa[n],
                               "local_cpus": sockets[numa[n]]}
                              for n in range(2)]},
        "step": {"ranks": [{"rank": n, "cpus": cpus[n], "gpu": GPUS[n]} for n in range(2)]}}
    saved = json.dumps({"format": 1, "vmdiag": "0.1.0", "evidence": {"machines": [machine]}})
    return vmdiag("diagnose", "-", "--json", stdin=saved)


@pytest.mark.parametrize("cpus, severity, word, subjects", [
    (("0-3", "4-7"), "warning", "near", ["rank 1"]),
    (("0", "8-9"), "warning", "one CPU", ["rank 0"]),
    (("0-15", "0-15"), "note", "not bound", ["rank 0", "rank 1"]),
    (("0-9", "6-15"), "note", "overlap", ["rank 0", "rank 1"]),
])
def test_each_kind_of_binding_is_told_apart(cpus, severity, word, subjects):
    finding = judged(*cpus).finding("cpu-binding")
    assert (finding["severity"], finding["subjects"]) == (severity, subjects)
    assert word in finding["summary"]


def test_on_one_socket_unbound_ranks_are_not_far_from_anything():
    assert judged("0-15", "0-15", sockets=["0-15"]).result["findings"] == []


def test_ranks_on_their_own_cpus_near_their_gpus_pass():
    run = judged("0-1", "8-9")
    assert "cpu-binding" in run.result["passed"]
    assert [row["numa_nodes"] for row in run.result["ranks"]] == ["0", "1"]
