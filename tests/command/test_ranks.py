"""vmdiag started in place of a job's program, on each of its ranks."""
import contextlib
import functools
import json
import os
import signal
import socket
import subprocess

import pytest

from harness import VMDIAG, Run, environment, need, need_namespaces, vmdiag
from nodes import Gate, Leader, captured, faults, new_mark, running, until, variable, write_script
from whole_node import whole_node

GREETING = b"@vmdiag rank 0\n"
MEETING = 0xfffffffe


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


class Job(contextlib.ExitStack):
    """Ranks that only RANK, WORLD_SIZE and MASTER_ADDR tell of, as in a Kubernetes job."""

    def __init__(self, size):
        super().__init__()
        self.port, self.ranks = free_port(), {}
        self.env = {"WORLD_SIZE": size, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self.port,
                    "KUBERNETES_SERVICE_HOST": "unused"}

    def start(self, rank, *args, **env):
        own = {"RANK": rank, "NODE_NAME": f"node{rank}"}
        self.ranks[rank] = self.enter_context(Leader(*args, env=self.env | own | env))
        return self.ranks[rank]

    def finish(self):
        """Rank 0's run. The others must have ended alike, and in silence."""
        runs = {rank: process.finish() for rank, process in self.ranks.items()}
        first = runs.pop(0)
        assert all((run.status, run.out, run.err) == (first.status, "", "")
                   for run in runs.values()), (first, runs)
        return first

    def call(self):
        def connect():
            with contextlib.suppress(ConnectionRefusedError):
                return socket.create_connection(("127.0.0.1", self.port))
        return self.enter_context(until(connect, "rank 0 listens"))


def test_rank_0_reports_for_all_and_names_the_kubernetes_nodes():
    with Job(3) as job:
        for rank in (2, 1, 0):
            job.start(rank, "capture", "--json")
        run = job.finish()
    assert sorted(captured(run)) == ["node0", "node1", "node2"]
    assert run.result["launcher"] == "ranks" and not run.result.get("rehearsal")


def test_many_ranks_a_node_give_one_agent_that_has_all_their_cpus_and_gpus(tmp_path):
    gate, cpus = Gate(tmp_path), sorted(os.sched_getaffinity(0))
    with Job(4) as job:
        for rank in range(4):
            own = {"RANK": rank, "LOCAL_RANK": rank % 2, "LOCAL_WORLD_SIZE": 2,
                   "NODE_NAME": f"node{rank // 2}", "CUDA_VISIBLE_DEVICES": rank,
                   "VMDIAG_ROOT": gate.root}
            bound = ["taskset", "-c", cpus[-(rank % 2)]]
            job.ranks[rank] = job.enter_context(
                Leader("capture", "--json", env=job.env | own, prefix=bound))
        for rank, gpus in ((0, "0,1"), (2, "2,3")):
            job.ranks[rank].wait_for_workers(1)
            worker, = running(job.ranks[rank].mark, "worker")
            assert variable(worker, "CUDA_VISIBLE_DEVICES") == gpus
            assert os.sched_getaffinity(worker) == {cpus[0], cpus[-1]}
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", job.port))
        gate.open()
        run = job.finish()
    assert faults(run) == {"node0": None, "node1": None}
    assert run.result["evidence"]["roster"]["ranks"] == 4


@pytest.mark.parametrize("command, evidence", [
    ("check --quick --link-rate 0.1", "sweeps"), ("rdma --seconds 0.2", "rdma_runs"),
    ("nccl-sweep --vary NCCL_TOPO_FILE=/dev/null -b 1M --repeats 2", "sweeps"),
    ("gpu --size 1M", "machines"),
    ("transports --seconds 0.1 --copy-size 64K", "tcp_runs"),
    ("storage . --size 1M --jobs 1 --files 5 --seconds 1", "storage_runs"),
    ("health --seconds 0.05", "machines"),
    ("counters --seconds 0.1", "machines"), ("job --seconds 0.1", "roster")])
def test_each_command_runs_as_ranks(tmp_path, monkeypatch, command, evidence):
    monkeypatch.chdir(tmp_path)
    with Job(2) as job:
        for rank in range(2):
            root = tmp_path / f"root{rank}"
            env = whole_node(root, node=rank + 1) | {
                "VD_FAKE_NODE": rank + 1, "NCCL_HOSTID": rank, "VD_FAKE_PCIE": 50,
                "VD_FAKE_NIC_GBPS": 0.1, "VD_FAKE_NCCL_NICS": 2, "VD_FAKE_NCCL_BUSBW": 0.0245}
            job.start(rank, *command.split(), "--force", "--json", **env)
        run = job.finish()
    assert faults(run) == {"node0": None, "node1": None} and run.result["evidence"][evidence]
    assert "--hosts" not in json.dumps([run.result.get("next"), run.result["findings"]])


def test_all_end_with_the_status_of_an_error_that_only_rank_0_meets(tmp_path):
    with Job(2) as job:
        for rank in range(2):
            job.start(rank, "capture", "-o", tmp_path / "absent/result.json")
        run = job.finish()
    assert run.status == 2 and "absent" in run.err


@pytest.mark.parametrize("size, came, local, missing", [
    (4, [0, 2], {}, ["rank 1", "rank 3"]),
    (6, [0, 1], {"LOCAL_WORLD_SIZE": 2}, ["ranks 2-3", "ranks 4-5"])])
def test_ranks_that_never_came_are_named(size, came, local, missing):
    with Job(size) as job:
        for rank in reversed(came):
            job.start(rank, "capture", "--json", "--join-timeout", 60 if rank else 2,
                      **(local and local | {"LOCAL_RANK": rank}))
        run = job.finish()
    assert [name for name, fault in faults(run).items() if fault] == missing
    named = [subject for finding in run.result["findings"] if finding["id"] == "node-unreachable"
             for subject in finding["subjects"]]
    assert run.status == 1 and named == missing


def test_a_rank_that_finds_no_rank_0_says_where_it_looked():
    with Job(2) as job:
        run = job.start(1, "capture", "--json", "--join-timeout", 0.2).finish()
    assert (run.status, run.out) == (3, "")
    assert f"rank 1: could not join rank 0 at 127.0.0.1, port {job.port}" in run.err


def test_strays_and_other_jobs_do_no_harm():
    with Job(2) as job:
        job.start(0, "capture", "--json", VMDIAG_JOB="ours")
        for noise in [b"GET / HTTP/1.0\r\n\r\n", os.urandom(5000), b"x" * 100000,
                      line("<", MEETING, 0, {"rank": 1}), line("<", MEETING, 0, {"rank": "x"}),
                      *[b""] * 300]:
            with contextlib.suppress(ConnectionError):
                job.call().sendall(noise)
        other = job.start(1, "capture", "--join-timeout", 1, VMDIAG_JOB="theirs").finish()
        assert other.status == 3 and "it leads another job" in other.err
        unlike = job.start(1, "health", VMDIAG_JOB="ours").finish()
        assert unlike.status == 2 and "it was started as 'vmdiag capture'" in unlike.err
        job.start(1, "capture", "--json", VMDIAG_JOB="ours")
        assert faults(job.finish()) == {"node0": None, "node1": None}


def test_a_rank_cannot_join_twice():
    with Job(3) as job:
        job.start(0, "capture", "--json")
        twins = [job.start(1, "capture", "--json") for _ in range(2)]
        refused = until(lambda: [twin for twin in twins if twin.process.poll()], "one leaves")[0]
        assert "another process has joined under this rank's number" in refused.finish().err
        job.ranks[1] = twins[refused is twins[0]]
        job.start(2, "capture", "--json")
        assert len(captured(job.finish())) == 3


def test_a_master_port_that_is_taken_gets_no_byte():
    with Job(2) as job, socket.create_server(("127.0.0.1", job.port)) as store:
        for rank in range(2):
            job.start(rank, "capture", "--json")
        assert len(captured(job.finish())) == 2
        with store.accept()[0] as caller:
            assert caller.recv(1) == b""


def test_a_rank_that_dies_is_a_finding_and_none_outlives_rank_0(tmp_path):
    gate = Gate(tmp_path)
    for victim in (1, 0):
        with Job(2) as job:
            job.start(0, "capture", "--json")
            job.start(1, "capture", "--json", VMDIAG_ROOT=gate.root).wait_for_workers(1)
            job.ranks[victim].process.kill()
            run = job.ranks[1 - victim].finish()
        assert faults(run)["node1"] == "died" if victim else "rank 0 went away" in run.err


def test_a_signal_to_all_ranks_blames_no_node(tmp_path):
    gate = Gate(tmp_path)
    with Job(2) as job:
        job.start(0, "capture", "--json")
        job.start(1, "capture", "--json", VMDIAG_ROOT=gate.root).wait_for_workers(1)
        for rank in (1, 0):
            job.ranks[rank].process.send_signal(signal.SIGTERM)
        run = job.finish()
    assert run.status == 3 and "node-unreachable" not in run.alarms


def line(direction, node, number, message):
    """A message of one line, as src/cluster/wire.h has it."""
    body = f"@vmdiag{direction}{node:08x} {number:08x} .{json.dumps(message)}".encode()
    checksum = functools.reduce(lambda sum, byte: (sum ^ byte) * 16777619 % 2**32, body, 2166136261)
    return body + b" %08x\n" % checksum


@pytest.mark.parametrize("own, env, verb, request_, refused", [
    ("counters", {}, "counters.launch", {"command": ["touch", "ran"]}, "the step counters.launch"),
    ("capture", {}, "rdma.open", {}, "the step rdma.open"),
    ("storage mine", {}, "storage.open", {"folder": "."}, "the file ."),
    ("check", {}, "nccl.probe", {"nccl_path": "./lib.so"}, "the file ./lib.so"),
    ("gpu", {}, "gpu.copies", {"cuda_lib": "lib.so"}, "the file lib.so"),
    ("check", {"LD_PRELOAD": "lib.so"}, "nccl.probe", {}, "the setting LD_PRELOAD"),
    ("check", {"NCCL_NET_PLUGIN": "x"}, "nccl.probe", {}, "the setting NCCL_NET_PLUGIN"),
    ("check --env NCCL_TOPO_FILE=a", {"NCCL_TOPO_FILE": "b"}, "nccl.probe", {},
     "the setting NCCL_TOPO_FILE")])
def test_a_rank_takes_no_program_command_or_file_from_the_wire(tmp_path, monkeypatch, own, env,
                                                               verb, request_, refused):
    monkeypatch.chdir(tmp_path)
    with Job(2) as job, socket.create_server(("127.0.0.1", job.port)) as door:
        rank = job.start(1, *own.split())
        with door.accept()[0] as wire, wire.makefile("rb") as heard:
            wire.sendall(GREETING + line(">", MEETING, 0, {"node": 1, "share": {}}))
            next(text for text in heard if b"hello" in text)
            wire.sendall(line(">", 1, 0, {"op": "start", "worker": 1, "env": env}) +
                         line(">", 1, 1, {"op": "call", "worker": 1, "verb": verb,
                                          "request": request_}))
            run = rank.finish()
    assert run.status == 3 and f"rank 0 asked for {refused}," in run.err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("args", ["capture --alone", "health --seconds 0.05 --mode nagios",
                                  "capture -N2 --local"])
def test_what_joins_no_other_rank(args):
    run = vmdiag(*args.split(), "--json", env=Job(2).env | {"RANK": 1})
    assert run.result["launcher"] in ("here", "local")


def test_counters_runs_each_ranks_own_command():
    run = vmdiag("counters", "--", "echo", "mine", env=Job(2).env | {"RANK": 1})
    assert run.out.startswith("mine\n")


@pytest.mark.parametrize("env, reason", [
    ({"MASTER_ADDR": ""}, "Set MASTER_ADDR"), ({"RANK": 2}, "not from 0 to 1"),
    ({"RANK": "first"}, "not from 0 to 1"), ({"MASTER_PORT": "http"}, "MASTER_PORT is 'http'")])
def test_variables_that_make_no_job_are_refused(env, reason):
    run = vmdiag("capture", env=Job(2).env | {"RANK": 0} | env)
    assert run.status == 2 and reason in run.err


def test_nodes_that_are_one_machine_are_a_rehearsal():
    with Job(2) as job:
        for rank in range(2):
            job.start(rank, "capture", "--json", NODE_NAME="one", LOCAL_RANK=0, LOCAL_WORLD_SIZE=1)
        run = job.finish()
    assert run.result["rehearsal"] and len(set(captured(run))) == 2


@pytest.mark.parametrize("nodes, local", [("aabb", None), ("abab", "0011")])
def test_ranks_whose_launcher_names_no_node_are_grouped_by_their_machine(nodes, local):
    with Job(4) as job:
        for rank, node in enumerate(nodes):
            job.start(rank, "capture", "--json", NODE_NAME=node,
                      **({"LOCAL_RANK": local[rank]} if local else {}))
        assert faults(job.finish()) == {"a": None, "b": None}


def test_a_command_typed_into_a_pod_of_a_job_is_no_rank():
    need("nsenter")
    env = environment(Job(2).env | {"RANK": 1, "TEST_PROCESS_MARK": new_mark()})
    pod = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", "echo; cat"]
    with subprocess.Popen(pod, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as held:
        if not held.stdout.readline():
            pytest.skip("this user may not make namespaces")
        done = subprocess.run(["nsenter", f"--pid=/proc/{held.pid}/ns/pid_for_children",
                               f"--mount=/proc/{held.pid}/ns/mnt", VMDIAG, "capture", "--json"],
                              env=env, capture_output=True, text=True, timeout=50)
    assert json.loads(done.stdout)["launcher"] == "here"


@pytest.mark.parametrize("hosts, nodes", [("localhost:4", 1), ("a:2,b:2", 2)])
def test_real_mpirun(tmp_path, hosts, nodes):
    """Its remote shell gives each node a host name. All of it stays in a network of its own."""
    need("mpirun", "ip")
    need_namespaces()
    shell = write_script(tmp_path / "shell", 'host=$1; shift; '
                         'exec unshare --uts sh -c "hostname $host; $*"\n')
    script = ('ip link add type veth; ip address add 192.0.2.1/24 dev veth0; '
              'for link in lo veth0 veth1; do ip link set $link up; done; exec "$@"')
    done = subprocess.run(
        ["unshare", "-rn", "sh", "-c", script, "-", "mpirun", "--allow-run-as-root",
         "--oversubscribe", "--mca", "plm_rsh_agent", shell, "--mca", "rtc", "^hwloc",
         "-H", hosts, "-np", "4", VMDIAG, "capture", "--json", "--join-timeout", "20"],
        env=environment(), capture_output=True, text=True, timeout=120)
    run = Run(done.returncode, done.stdout, done.stderr)
    assert len(captured(run)) == nodes and not any(faults(run).values())
    assert (run.result["launcher"], run.result["evidence"]["roster"]["ranks"]) == ("mpirun", 4)
