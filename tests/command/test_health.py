"""`vmdiag health`, as a person and as each of its callers sees it."""
import json
import subprocess

import pytest

from gpu_node import GPUS, PORT, gpu_node, stand_in, write
from harness import BUILD, ROOT, environment, vmdiag

HOT = {"CLOCK_REASONS": "1,32"}
BROKEN = {"ECC": "0,2"}
NO_DRIVER = {"FAIL": "nvmlInit_v2:9"}


def health(root, *options, env=None, **fakes):
    return vmdiag("health", "--seconds", 0.05, *options, env=gpu_node(root, **fakes) | (env or {}))


def test_a_healthy_node_passes_with_a_job_on_it_and_no_cuda(tmp_path):
    run = health(tmp_path, BUSY=1, CRASH="cudaGetDeviceCount")
    assert run.status == 0
    assert all(name in run.out for name in [*GPUS, "mlx5_0", "Gen5 x16"])
    assert max(map(len, run.out.splitlines())) <= 80


@pytest.mark.parametrize("fakes, found", [
    (BROKEN, "gpu-ecc"), (HOT, "gpu-slowdown"), ({"REMAP_PENDING": "0,1"}, "gpu-rows-remapped"),
    ({"NVLINKS": "18,16"}, "nvlink-missing"), ({"LINK_WIDTH": "16,8"}, "pcie-link-degraded"),
    ({"LOST": "0,1"}, "gpu-unresponsive"),
])
def test_each_fault_is_pinned_on_its_gpu(tmp_path, fakes, found):
    run = health(tmp_path, "--json", **fakes)
    assert run.status == 1 and run.alarms == [found]
    assert run.finding(found)["subjects"] == [GPUS[1]]


def test_a_hung_driver_is_a_finding_and_the_rest_is_still_checked(tmp_path):
    env = gpu_node(tmp_path, HANG="nvmlDeviceGetTotalEccErrors")
    write(tmp_path, "dev/kmsg", "4,1,0,-;NVRM: Xid (PCI:0000:28:00): 119, timeout")
    write(tmp_path, f"{PORT}/state", "2: INIT")
    run = vmdiag("health", "--seconds", 0.05, "--timeout", 0.2, "--json", env=env)
    assert set(run.alarms) == {"gpu-unresponsive", "gpu-xid", "port-down"}
    assert "gpu-ecc" in run.not_checked

    assert "gpu-xid" not in vmdiag("health", "--seconds", 0.05, "--timeout", 0.1, "--max-age", 1,
                                   "--json", env=env).alarms


def test_a_pass_says_that_the_kernel_log_was_not_read(tmp_path):
    env = gpu_node(tmp_path)
    (tmp_path / "dev/kmsg").unlink()
    run = vmdiag("health", "--seconds", 0.05, "--mode", "nagios", env=env)
    assert run.status == 0 and "1 RDMA port (Xids unread) |" in run.out


@pytest.mark.parametrize("options, fakes, status, line", [
    ("--mode nagios", {}, 0, "VMDIAG OK - no fault in 2 GPUs and 1 RDMA port | errors=0"),
    ("--mode nagios", HOT, 1, f"VMDIAG WARNING - gpu-slowdown on {GPUS[1]} |"),
    ("--mode nagios", BROKEN, 2, f"VMDIAG CRITICAL - gpu-ecc on {GPUS[1]} |"),
    ("--mode nagios", NO_DRIVER, 3, "VMDIAG UNKNOWN - not checked: NVML did not start"),
    ("--mode npd", HOT, 0, "no fault in 2 GPUs and 1 RDMA port but 1 tolerated finding"),
    ("--mode npd", {"ECC": 1, "REMAP_FAILED": 1, "LINK_WIDTH": 4}, 1, "2 more"),
    ("--mode npd", NO_DRIVER, 2, "not checked"),
    ("--mode npd", {"FAIL": "nvmlInit_v2:18"}, 1, "gpu-unresponsive"),
    ("--mode prolog", NO_DRIVER, 0, "vmdiag: not checked"),
    ("--mode prolog", BROKEN, 1, f"vmdiag: gpu-ecc on {GPUS[1]}"),
    ("--mode prolog --ignore gpu-ecc", BROKEN, 0, "no fault"),
    ("--mode prolog --fail-on never", BROKEN, 0, "tolerated"),
    ("--mode prolog --fail-on warning", HOT, 1, "gpu-slowdown"),
    ("--mode prolog --fail-on gpu-slowdown", HOT | BROKEN, 1, "vmdiag: gpu-slowdown"),
])
def test_each_caller_gets_one_line_and_its_own_status(tmp_path, options, fakes, status, line):
    run = health(tmp_path, *options.split(), **fakes)
    assert (run.status, run.err) == (status, "")
    assert line in run.out and run.out.count("\n") == 1
    assert "npd" not in options or len(run.out.strip()) <= 80


@pytest.mark.parametrize("options", ["--fail-on fatal", "--mode slurm -N2 --local"])
def test_wrong_usage_is_refused(tmp_path, options):
    run = health(tmp_path, *options.split())
    assert run.status == 2 and options.split()[0] in run.err


def test_equal_findings_of_many_nodes_fold_into_one(tmp_path):
    run = health(tmp_path, "-N3", "--local", "--json", **BROKEN)
    assert run.alarms == ["gpu-ecc"] and len(run.finding("gpu-ecc")["nodes"]) == 3


def run_script(name, env):
    path = {"PATH": f"{env['PATH']}:{BUILD}"}
    return subprocess.run([ROOT / "deploy/slurm" / name], env=environment(env | path),
                          capture_output=True).returncode


@pytest.mark.parametrize("fakes, reason, drains", [
    (BROKEN, "", True), (BROKEN, "Reason=vmdiag: port-down on mlx5_0 [root@now]", True),
    (BROKEN, "Reason=new fans [ann@now]", False), ({}, "", False),
])
def test_slurms_health_check_drains_but_keeps_an_operators_reason(tmp_path, fakes, reason, drains):
    asked = tmp_path / "asked"
    scontrol = f"""[ "$1" = show ] && echo '   {reason}' || printf '%s\\n' "$@" >{asked}"""
    env = gpu_node(tmp_path, **fakes) | stand_in(tmp_path, "scontrol", scontrol)
    assert run_script("health-check", env | {"SLURMD_NODENAME": "gpu07"}) == bool(fakes)
    assert asked.exists() == drains
    if drains:
        assert asked.read_text().splitlines() == [
            "update", "NodeName=gpu07", "State=DRAIN", f"Reason=vmdiag: gpu-ecc on {GPUS[1]}"]


@pytest.mark.parametrize("status, drains", [(0, False), (1, True), (2, False)])
def test_the_prolog_fails_only_for_a_finding(tmp_path, status, drains):
    assert run_script("prolog", stand_in(tmp_path, "vmdiag", f"exit {status}")) == drains


def test_the_node_problem_detectors_plugin_runs_as_configured(tmp_path):
    plugin = json.loads((ROOT / "deploy/kubernetes/node-problem-detector.json").read_text())
    run = vmdiag(*plugin["rules"][0]["args"], env=gpu_node(tmp_path, **BROKEN))
    assert (run.status, run.out) == (1, f"gpu-ecc on {GPUS[1]}\n")
