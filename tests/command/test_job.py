"""vmdiag job: on a made-up /proc whose counters grow, and on real processes with a RAS port."""
import contextlib
import json
import shutil
import socket
import subprocess
import sys
import threading
import time

import pytest

from gpu_node import write
from harness import FIXTURES, environment, vmdiag
from running_job import FIRST_PID, NCCL, add_job, add_process, set_cpu_time
from whole_node import whole_node

PORT = "sys/class/infiniband/mlx5_{}/ports/1"


@pytest.fixture
def node(tmp_path):
    return whole_node(tmp_path, counters=True)


def watch(env, *args, rail_gbps=0, tcp_gbps=0, resent=0, lost=0, throttled=0, working=(0, 1)):
    """Runs it while the counters grow at these rates. The last three are shares."""
    root, done, start = env["VMDIAG_ROOT"], threading.Event(), time.monotonic()

    def advance():
        seconds = time.monotonic() - start
        words, sent = int(rail_gbps * 1e9 / 32 * seconds), int(tcp_gbps * 1e9 / 8 * seconds)
        for port in map(PORT.format, range(2)):
            write(root, f"{port}/counters/port_xmit_data", words)
            write(root, f"{port}/counters/port_xmit_packets", words // 1024)
            write(root, f"{port}/hw_counters/packet_seq_err", int(lost * words / 1024))
        write(root, f"proc/{FIRST_PID}/net/dev", f"ens1:{sent} 0 0 0 0 0 0 0 {sent} 0")
        write(root, f"proc/{FIRST_PID}/net/snmp",
              f"Tcp: OutSegs RetransSegs\nTcp: {sent // 1500} {int(resent * sent / 1500)}")
        for rank in working:
            set_cpu_time(root, FIRST_PID + rank, int(100 * seconds))
        write(root, "sys/fs/cgroup/pod/cpu.stat",
              f"nr_periods {int(100 * seconds)}\nnr_throttled {int(100 * throttled * seconds)}")

    def keep_advancing():
        while not done.wait(0.02):
            advance()

    write(root, "sys/fs/cgroup/pod/cpu.max", "400000 100000")
    advance()
    thread = threading.Thread(target=keep_advancing)
    thread.start()
    try:
        return vmdiag("job", "--seconds", "0.5", "--json", *args, env=env)
    finally:
        done.set()
        thread.join()


def glance(env, *args):
    return vmdiag("job", "--seconds", "0.1", *args, env=env)


def ranks_of(run):
    return run.result["evidence"]["machines"][0]["job"]["processes"]


@pytest.mark.parametrize("pid", [[], [FIRST_PID - 1], [FIRST_PID + 1], [FIRST_PID + 10]])
def test_the_ranks_are_told_from_their_launcher_and_data_loaders(pid, node, tmp_path):
    add_job(tmp_path)
    add_process(tmp_path, 77, libraries=["/usr/lib/libtorch_cpu.so"], files=[])
    assert [(rank["pid"], rank["rank"], rank["cpus"], rank["rdma_devices"], rank["libraries"])
            for rank in ranks_of(glance(node, "--json", *pid))] == [
        (FIRST_PID, 0, "0-7", ["mlx5_0"], [NCCL]), (FIRST_PID + 1, 1, "8-15", ["mlx5_1"], [NCCL])]


def test_only_the_ranks_nccl_settings_are_kept_and_judged(node, tmp_path):
    add_job(tmp_path, env={"NCCL_PROTO": "LL", "HF_TOKEN": "hunter2", "CUDA_X": "hunter2"},
            memlock=65536)
    write(tmp_path, f"proc/{FIRST_PID}/root/home/u/.nccl.conf", "NCCL_ALGO=Ring\nNCCL_PROTO=Simple")
    run = glance(node | {"NCCL_P2P_DISABLE": 1, "UCX_TLS": "hunter2"}, "--json")
    assert {s["name"]: s["value"] for s in ranks_of(run)[0]["settings"]} == {
        "NCCL_ALGO": "Ring", "NCCL_PROTO": "LL"}
    assert "hunter2" not in run.out and "P2P_DISABLE" not in run.out
    assert sorted(run.alarms) == ["memlock-low", "nccl-setting-harmful"]
    assert "NCCL_ALGO=Ring, from /home/u/.nccl.conf (only 1 of 2 ranks)" in glance(node).out


def test_no_job_clears_nothing(node):
    run = glance(node, "--json")
    assert (run.status, run.result["outcome"]) == (0, "undecided")
    assert "network_limit" not in run.result and "cpu-throttled" in run.not_checked


@pytest.mark.parametrize("args, message", [
    ([], "2 jobs are running; name a process of one: 4242, 5000"),
    (["99"], "there is no process 99"),
    (["4252"], "process 4252 cannot be read"),
    (["python"], "expected a process id, found 'python'"),
    (["4242", "-N", "2", "--local"], "a process id belongs to one node"),
])
def test_a_job_that_cannot_be_chosen_is_a_usage_error(args, message, node, tmp_path):
    add_job(tmp_path)
    add_job(tmp_path, first=5000)
    (tmp_path / "proc/4252/environ").unlink()
    run = glance(node, *args)
    assert run.status == 2 and message in run.err


@pytest.mark.parametrize("job, load, alarms, limit, outcome", [
    ({}, {"rail_gbps": 180}, [], "likely", "undecided"),
    ({}, {"rail_gbps": 50}, [], "unknown", "undecided"),
    ({}, {"rail_gbps": 5}, [], "unlikely", "clean"),
    ({"world": 128}, {"rail_gbps": 5}, [], "unknown", "undecided"),
    ({}, {"rail_gbps": 5, "working": [0]}, [], "unknown", "undecided"),
    ({"world": 2}, {"working": []}, [], "unknown", "undecided"),
    ({}, {"tcp_gbps": 0.02}, [], "unknown", "undecided"),
    ({}, {"tcp_gbps": 4}, [], "unknown", "undecided"),
    ({}, {}, [], "unknown", "undecided"),
    ({}, {"rail_gbps": 5, "lost": 0.01}, ["packet-loss"], "likely", "faults"),
    ({}, {"rail_gbps": 50, "throttled": 0.6}, ["cpu-throttled"], "unlikely", "faults"),
    ({}, {"rail_gbps": 5, "throttled": 0.04}, [], "unlikely", "clean"),
    ({"cpus": "3"}, {"rail_gbps": 50}, ["cpu-binding"], "unknown", "faults"),
    ({"verbs": False}, {"tcp_gbps": 8}, ["socket-fallback"], "likely", "faults"),
    ({"verbs": False, "world": 2, "env": {"NCCL_IB_DISABLE": 1}}, {"tcp_gbps": 1}, [], "unlikely",
     "clean"),
    ({"verbs": False, "libraries": ["/lib/libtorch_cpu.so"]}, {"tcp_gbps": 1, "resent": 0.05}, [],
     "likely", "undecided"),
])
def test_the_verdict_follows_the_traffic(job, load, alarms, limit, outcome, node, tmp_path):
    """A job of four ranks or more is watched on two nodes, which show the same two ranks."""
    add_job(tmp_path, **job)
    write(tmp_path, f"proc/{FIRST_PID}/root/sys/class/net/ens1/speed", 100000)
    write(tmp_path, f"proc/{FIRST_PID}/root/sys/class/net/ens1/device/class", "0x020000")
    nodes = [] if job.get("world") == 2 else ["--hosts", "a,b", "--exec", "env NODE={}"]
    run = watch(node, *nodes, **load)
    assert (run.alarms, run.result["network_limit"], run.result["outcome"]) == (
        alarms, limit, outcome), run.result["network_limit_reason"]


def test_a_job_that_has_lost_a_rank_is_not_clean(node, tmp_path):
    add_job(tmp_path, world=2)
    for pid in FIRST_PID + 1, FIRST_PID + 11:
        shutil.rmtree(tmp_path / f"proc/{pid}")
    result = watch(node, working=[0]).result
    assert result["outcome"] == "undecided"
    assert "has 2 ranks, and vmdiag saw 1" in result["network_limit_reason"]


def test_a_slowed_gpu_is_the_limit(node, tmp_path):
    add_job(tmp_path)
    run = watch(node | {"VD_FAKE_CLOCK_REASONS": "0x40"}, rail_gbps=50)
    assert (run.alarms, run.result["network_limit"]) == (["gpu-slowdown"], "unlikely")


def test_a_baseline_shows_less_traffic_and_what_changed(node, tmp_path):
    add_job(tmp_path, env={"NCCL_IB_TC": 106})
    saved = tmp_path / "fast.json"
    fast = watch(node, "-N", "2", "--local", "-o", saved, rail_gbps=100)
    assert [link["tx_gbps"] for link in fast.result["job_links"]] == [pytest.approx(100, 0.4)] * 4
    for rank in range(2):
        folder = tmp_path / f"proc/{FIRST_PID + rank}"
        for name, old, new in ("maps", "2.28.9", "2.19.3"), ("environ", "TC=106", "TC=0"):
            (folder / name).write_text((folder / name).read_text().replace(old, new))
    slow = watch(node, "-N", "2", "--local", "--baseline", saved, rail_gbps=10)
    assert slow.alarms == ["below-baseline"]
    assert {row["name"]: row["after"] for row in slow.result["baseline"]["configuration"]} == {
        "NCCL_IB_TC": "0", "libnccl": NCCL.replace("2.28.9", "2.19.3")}
    again = vmdiag("diagnose", saved, "--json")
    assert again.result["network_limit_reason"] == fast.result["network_limit_reason"]


# A rank that holds the socket that it is given, and answers with each report in turn.
RANK = """
import json, socket, sys
listener = socket.socket(fileno=int(sys.argv[1]))
print(flush=True)
for report in json.loads(sys.argv[2]):
    with listener.accept()[0] as client:
        if client.makefile().readline() == "VERBOSE STATUS\\n":
            client.sendall(report.encode())
sys.stdin.read()
"""
STUCK = (FIXTURES / "recorded/jobs/ras.txt").read_text()
SOUND = STUCK.partition("#0-0")[0].replace("MISMATCH", "OK")


def listen(port=0):
    return socket.create_server(("127.0.0.1", port), reuse_port=True)


@contextlib.contextmanager
def rank(listener, port, *reports):
    env = environment({"NCCL_RAS_ADDR": f"localhost:{port}"})
    with subprocess.Popen([sys.executable, "-c", RANK, str(listener.fileno()), json.dumps(reports)],
                          pass_fds=[listener.fileno()], env=env, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        try:
            yield process.pid
        finally:
            process.kill()


def ras_of(run):
    return run.result["evidence"]["machines"][0]["job"]["ras"]


@pytest.mark.parametrize("reports, late", [
    ([STUCK, STUCK], ["rank 1"]),
    ([STUCK, STUCK.replace("operation 5", "operation 9").replace("operation 4", "operation 8")],
     []),
    ([SOUND, STUCK], []),
])
def test_ras_names_a_rank_only_if_it_stays_behind(reports, late):
    with listen() as own, rank(own, own.getsockname()[1], *reports) as pid:
        run = glance(None, pid, "--json")
    assert ras_of(run)["reports"] == 2
    assert [(f["subjects"], f["certainty"]) for f in run.result["findings"]
            if f["id"] == "rank-behind"] == ([(late, "observed")] if late else [])


def test_an_answer_that_is_not_of_ras_is_not_kept():
    with listen() as own, rank(own, own.getsockname()[1], "HTTP/1.1 400 hunter2\n") as pid:
        run = glance(None, pid, "--json")
    assert "no whole report" in ras_of(run)["error"] and "hunter2" not in run.out


@pytest.mark.parametrize("shared, reason", [(False, "no rank listens"), (True, "another program")])
def test_a_port_that_another_program_listens_on_is_left_alone(shared, reason):
    with listen() as other:
        port = other.getsockname()[1]
        with listen(port if shared else 0) as own, rank(own, port) as pid:
            assert reason in ras_of(glance(None, pid, "--json"))["error"]
            for listener in other, own:
                listener.setblocking(False)
                with pytest.raises(BlockingIOError):
                    listener.accept()
