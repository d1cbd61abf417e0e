"""What real NCCL and PyTorch printed on one H200, and vmdiag's results over the test fabric there.

In `jobs`, PyTorch 2.11 ran under torchrun with NCCL 2.28.9, or 2.32.3 for RAS and the diagnostics.
The three failures of the verbs are nccl-tests' on NCCL 2.28.3, over the fabric. `founding` and
`tenant` hold results of the scripts of those names in tests/fabric, and of a job that hung.
"""
import json
import lzma

import pytest

from fabric.accept import SCENARIOS
from harness import FIXTURES, vmdiag

JOBS = FIXTURES / "recorded/jobs"
FABRIC = FIXTURES / "recorded/fabric"
FOUNDING = FIXTURES / "recorded/founding"
TENANT = FIXTURES / "recorded/tenant"


def diagnose(*files):
    return vmdiag("diagnose", "--json", *files)


@pytest.mark.parametrize("name, cause, words", [
    ("same-gpu", "ranks-share-gpu", "set_device"),
    ("no-interface", "socket-interface-wrong", "NCCL_SOCKET_IFNAME"),
    ("shm", "shm-too-small", "--shm-size"),
    ("sleeps", "rank-behind", "py-spy"),
    ("killed", "job-failed", "dmesg"),
    ("oom", "job-failed", "batch size"),
    ("bad-algo", "job-failed", "unset NCCL_ALGO"),
    ("memlock", "memlock-low", "ulimit -l"),
    ("gpu-blocked", "acs-redirect-on", "vmdiag pci"),
    ("mixed", "socket-fallback", "unset NCCL_IB_DISABLE"),
])
def test_a_real_failure_gets_its_cause_and_its_step(name, cause, words):
    run = diagnose(JOBS / f"{name}.log")
    assert (run.status, run.alarms[0]) == (1, cause)
    assert words in str(run.result["next"])
    assert "does not know" not in run.out


def test_the_verdict_says_why_a_job_failed_and_assumes_no_vm():
    verdict = vmdiag("diagnose", JOBS / "killed.log").out.split("Verdict:")[1]
    assert "Cause:    A rank was killed" in verdict and "On the node:" in verdict
    assert "In the VM:" in vmdiag("diagnose", "--vm", JOBS / "killed.log").out


@pytest.mark.parametrize("name", ["ras.txt", "ras.json"])
def test_one_report_from_ras_asks_for_a_second(name):
    run = diagnose(JOBS / name)
    assert run.finding("rank-behind")["subjects"] == ["rank 1"]
    assert run.result["outcome"] == "undecided" and "ncclras" in run.result["next"]["command"]


def test_diagnostics_that_find_nothing_give_no_alarm():
    assert diagnose(JOBS / "diagnostics.log").alarms == []


@pytest.mark.parametrize("name", [path.name.split(".")[0] for path in sorted(FABRIC.iterdir())])
def test_each_fault_ranks_first_and_its_figure_is_slow(name):
    run = diagnose(FABRIC / f"{name}.json.xz")
    ids = [finding["id"] for finding in run.result["findings"]]
    assert run.alarms[:1] == SCENARIOS[name].first.split()
    assert len(ids) == len(set(ids))
    # Copies through host memory cost little at these rates.
    if name != "no-gpudirect":
        grade = "as-expected" if name == "healthy" else "slow"
        assert run.result["sweeps"][0]["grade"] == grade


def test_a_cap_on_one_queue_pair_is_measured_at_nccls_two():
    budget = diagnose(FABRIC / "queue-pair-cap.json.xz").result["budget"]
    assert budget["measured_gbytes_s"] == pytest.approx(0.294, abs=0.005)


def test_missing_gpudirect_names_every_node_whose_log_shows_it():
    run = diagnose(FABRIC / "no-gpudirect.json.xz")
    assert run.finding("gdr-unavailable")["nodes"] == ["node1", "node2", "node3"]


def test_pauses_are_a_symptom_of_slow_writes_to_the_gpu():
    run = diagnose(FABRIC / "slow-gpu-writes.json.xz")
    assert run.finding("network-pausing-nic")["caused_by"] == ["gpu-memory-slow"]


def test_the_founding_case_charges_each_fall_to_its_own_fault():
    run = diagnose(FOUNDING / "before.json.xz")
    assert run.alarms == ["guest-topology-flat", "gdr-read-slow"]
    assert {step["step"]: step["findings"] for step in run.result["budget"]["steps"]
            if "findings" in step} == {"one-nic-gpu-source": ["gdr-read-slow"],
                                       "nccl": ["guest-topology-flat"]}
    assert run.finding("guest-topology-flat")["uncovers"] == ["gdr-read-slow"]
    assert run.result["next"]["command"].startswith("export NCCL_TOPO_FILE=/")
    assert run.result["left_for_host"] == ["gdr-read-slow"]


def test_a_fault_is_not_called_hidden_if_nothing_tried_it_before_the_cure():
    saved = json.loads(lzma.decompress((FOUNDING / "before.json.xz").read_bytes()))
    sweep, = saved["evidence"]["sweeps"]
    sweep["settings"] = sweep["settings"][:1]
    sweep["runs"] = [run for run in sweep["runs"] if not run["setting"]]
    run = vmdiag("diagnose", "--json", "-", stdin=json.dumps(saved))
    assert "gdr-read-slow" in run.alarms and "uncovers" not in run.finding("guest-topology-flat")


def test_only_a_cost_that_a_trial_won_back_in_full_is_stated_as_such():
    costs = [line.split("Cost:")[1].strip()
             for line in vmdiag("diagnose", FOUNDING / "before.json.xz").out.splitlines()
             if line.startswith("   Cost:")]
    assert costs == ["0.126 GB/s per node", "up to 0.247 GB/s per node"]


def test_the_founding_case_ends_clean_and_opens_with_the_gain():
    run = vmdiag("compare", FOUNDING / "before.json.xz", FOUNDING / "after.json.xz")
    assert run.status == 0
    assert ("0.124 to 0.465 GB/s (+274%); gone: guest-topology-flat, gdr-read-slow; changed: "
            "NCCL_TOPO_FILE") in " ".join(run.out.split())[:200]


@pytest.mark.parametrize("name, alarms, network_limit", [
    ("ranks-slow.json.xz", ["slow-rail"], None),
    ("job.json.xz", [], "likely"),
    ("job-hangs.json.xz", ["rank-behind"], "unlikely")])
def test_what_a_tenant_gets_from_a_real_pytorch_job(name, alarms, network_limit):
    run = diagnose(TENANT / name)
    assert ([finding["id"] for finding in run.result["findings"]],
            run.result.get("network_limit")) == (alarms, network_limit)


def test_of_ranks_in_crossed_groups_only_the_late_one_is_named():
    """Two by two ranks of real NCCL. Rank 2 sleeps, and ranks 0 and 3 keep rank 1 waiting."""
    finding, = diagnose(TENANT / "crossed-groups").result["findings"]
    assert (finding["id"], finding["subjects"]) == ("rank-behind", ["rank 2"])
