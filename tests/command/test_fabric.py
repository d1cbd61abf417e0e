"""The test fabric's faults, and what vmdiag makes of them. GPU memory is the CUDA double's."""
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from fabric import accept
from fabric.faults import settings_for
from fake_nics import machine
from harness import DOUBLES, ROOT, VMDIAG, Run, environment, need_namespaces, vmdiag

FABRIC = ROOT / "tests/fabric"
# A queue then lasts for most of a second, so a busy machine does not slow a flow.
GBPS = 0.1
TWO_NODES = ("--hosts", "1,2", "--exec", "env VD_FAKE_NODE={} VMDIAG_ROOT=node{}")
# The fault, and the options of the `vmdiag rdma` that looks for it.
CASES = {
    "healthy": (None, "--cuda"),
    "gpu-writes": ("slow-gpu-writes", "--source", "host", "--target", "gpu", "--one-way"),
    "host-memory": ("slow-host-memory", "--no-follow-up"),
    "host-memory-unused": ("slow-host-memory", "--no-follow-up", "--cuda"),
    "detour": ("host-detour", "--no-follow-up"),
    "half-detour": ("host-detour", "--no-follow-up", "--target", "gpu", "--one-way"),
    "rail": ("slow-rail", *TWO_NODES, "--all-nics"),
    "nic": ("slow-nic", *TWO_NODES, "--all-nics"),
    "uplink": ("shared-uplink", *TWO_NODES, "--all-nics", "--one-way"),
    "one-queue-pair": ("queue-pair-cap", "--no-follow-up", "-q", "1"),
    "four-queue-pairs": ("queue-pair-cap", "--no-follow-up", "-q", "4"),
}


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    """Gives a case's run. They mostly wait, so they run side by side."""
    def measure(root, fault, *options):
        if "--hosts" in options:
            env = {"VMDIAG_LIBRARY_PATH": DOUBLES}
            for node in 1, 2:
                machine(root / f"node{node}", node=node)
        else:
            env = machine(root, layer="InfiniBand", counters=True)
        run = vmdiag("rdma", "--json", "--force", "-D", 1, "--link-rate", GBPS, *options,
                     env=env | settings_for([fault] if fault else [], GBPS, 2), cwd=root)
        run.root = root
        return run

    with ThreadPoolExecutor(len(CASES)) as pool:
        runs = {name: pool.submit(measure, tmp_path_factory.mktemp(name), *case)
                for name, case in CASES.items()}
        yield lambda name: runs[name].result()


def shares(run):
    """Each flow's share of a NIC's rate, in the first round."""
    return [flow["gbps"] / GBPS for flow in run.result["evidence"]["rdma_runs"][0]["flows"]]


def about(*wanted):
    return pytest.approx(wanted, rel=0.25)


def counter(run, nic, name):
    return int((run.root / f"sys/class/infiniband/{nic}/ports/1/counters/{name}").read_text())


def test_queue_pairs_share_their_nic_and_its_counters_follow(measured):
    run = measured("healthy")
    assert shares(run) == about(1, 1) and run.alarms == []
    sent_bytes = 4 * counter(run, "mlx5_0", "port_xmit_data")
    assert sent_bytes > GBPS * 1e9 / 8
    assert sent_bytes == pytest.approx(4 * counter(run, "mlx5_1", "port_rcv_data"), abs=8)
    assert sent_bytes / counter(run, "mlx5_0", "port_xmit_packets") == pytest.approx(4096, rel=0.01)
    assert counter(run, "mlx5_0", "port_xmit_wait") == 0
    assert "network-pausing-nic" in run.result["passed"]


def test_slow_gpu_writes_hold_the_sender_back(measured):
    run = measured("gpu-writes")
    assert shares(run) == about(0.5)
    assert run.alarms[0] == "gpu-memory-slow" and "gdr-read-slow" not in run.alarms
    assert run.finding("network-pausing-nic")["subjects"] == ["mlx5_0"]


def test_slow_host_memory_spares_gpu_memory(measured):
    assert shares(measured("host-memory")) == about(0.5, 0.5)
    assert shares(measured("host-memory-unused")) == about(1, 1)


def test_a_detour_costs_most_with_host_memory_at_both_ends(measured):
    assert shares(measured("detour")) == about(0.25, 0.25)
    assert shares(measured("half-detour")) == about(0.8)


@pytest.mark.parametrize("case", ["rail", "nic"])
def test_a_slow_rail_is_named(measured, case):
    run = measured(case)
    assert sorted(shares(run)) == about(0.5, 0.5, 1, 1)
    assert run.alarms[0] == "slow-rail"
    assert "mlx5_1" in run.finding("slow-rail")["subjects"]
    assert "mlx5_0" not in run.finding("slow-rail")["subjects"]


def test_a_shared_uplink_is_named(measured):
    assert shares(measured("uplink")) == about(0.5, 0.5)
    assert measured("uplink").alarms[0] == "shared-uplink"


def test_more_queue_pairs_overcome_a_cap_on_each(measured):
    assert shares(measured("one-queue-pair")) == about(0.3, 0.3)
    assert shares(measured("four-queue-pairs")) == about(1, 1)


def on_fabric(*words, **env):
    """tests/fabric/run, whose nodes have namespaces and the relay."""
    need_namespaces()
    as_root = ["unshare", "-r"] if os.getuid() else []
    done = subprocess.run([*as_root, FABRIC / "run", "--gbps", str(GBPS), *map(str, words)],
                          env=environment({"VMDIAG_LIBRARY_PATH": DOUBLES} | env), timeout=120,
                          stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return Run(done.returncode, done.stdout, done.stderr)


def relayed_rdma(*options, fault=None):
    return on_fabric("--nodes", 2, *(["--fault", fault] if fault else []), "--", VMDIAG, "rdma",
                     "--json", "--force", "--no-follow-up", "--all-nics", "-D", 0.1, "-t", 4,
                     *options)


@pytest.mark.parametrize("operation", ["write-imm", "read", "send"])
def test_the_relay_carries_every_byte_between_nodes(operation):
    run = relayed_rdma("--cuda", "--one-way", "--op", operation, "-s", "300K", "-q", 1)
    assert [(flow["from_node"], flow["to_node"], flow["gbps"] > 0)
            for flow in run.result["flows"]] == [("node1", "node2", True)] * 2
    assert "wrong-results" in run.result["passed"]


@pytest.mark.parametrize("fault, finding", [("corruption", "wrong-results"),
                                            ("no-gpudirect", "gdr-unavailable")])
def test_a_fault_on_the_relay_is_named(fault, finding):
    assert relayed_rdma("--cuda", fault=fault).alarms[0] == finding


def test_missing_gpudirect_on_the_only_sender_does_not_clear_the_other_nodes():
    run = relayed_rdma("--source", "gpu", "--one-way", fault="no-gpudirect")
    assert "not tried may lack it too" in run.finding("gdr-unavailable")["evidence"][-1]


def test_a_flat_guest_has_no_switch_between_gpu_and_nic():
    def paths(*options):
        run = on_fabric(*options, "--", FABRIC / "node", "node1", VMDIAG, "topo")
        return {path for path in ("PIX", "PHB") if path in run.out}

    assert paths() == {"PIX"}
    assert paths("--fault", "flat-guest") == {"PHB"}


def test_the_fabric_takes_no_room_in_a_small_dev_shm():
    run = on_fabric("--", "sh", "-c", 'stat -c %d /dev/shm "$VD_FAKE_FABRIC"; '
                    'stat -fc %T "$VD_FAKE_FABRIC"; echo "$VD_FAKE_FABRIC"')
    shm_device, device, kind, folder = run.out.split()
    assert (run.status, kind) == (0, "tmpfs") and device != shm_device
    assert not os.path.exists(folder)


def test_each_rank_gets_a_node_of_its_own():
    show = "hostname; echo $NCCL_HOSTID; cat /proc/sys/kernel/random/boot_id"
    ranks = f"for r in 0 2 3; do RANK=$r {FABRIC}/node rank sh -c '{show}'; done"
    run = on_fabric("--", "sh", "-c", ranks)
    first, third = run.out.split()[:3], run.out.split()[3:]
    assert (first[:2], third[:2]) == (["node1"] * 2, ["node3"] * 2) and first[2] != third[2]
    assert run.status == 1 and "node4 is not among node1 to node3" in run.err


@pytest.mark.parametrize("scenario, status, alarms, timed, wrong", [
    ("healthy", 0, [], True, None),
    ("healthy", 1, ["slow-rail"], True, "expected no alarm"),
    ("healthy", 3, [], True, "wrong exit status"),
    ("healthy", 0, [], False, "NCCL did not run"),
    ("slow-rail", 1, ["slow-rail", "unexplained-loss"], True, None),
    ("slow-rail", 1, ["unexplained-loss", "slow-rail"], True, "expected slow-rail")])
def test_acceptance_wants_the_fault_ranked_first(scenario, status, alarms, timed, wrong):
    result = {"findings": [{"id": alarm, "severity": "warning"} for alarm in alarms],
              "evidence": {"sweeps": [{"runs": [{"time_us": [9] if timed else []}]}]}}
    assert accept.judge(accept.SCENARIOS[scenario], status, result) == wrong
