"""Failed jobs: the first error is found among its echoes, and is given a cause or a next test."""
import gzip
import json
import re
from pathlib import Path

import pytest

from harness import vmdiag
from nccl_logs import Job, devinfo, diagnose

SIGNS = Path(__file__).parents[2] / "src/nccl/log_signs.c"
REMOTE = "torch.distributed.DistBackendError: NCCL error in: x.cpp:9, remote process exited\n"
CLOSED = "socketProgress: Connection closed by remote peer n2<40001>"
STARTED = "comm 0x5a rank 0 nranks 8 cudaDev 0 busId 1b000 commId 0x1 - Init COMPLETE"
ENDED = "comm 0x5a rank 0 nranks 8 cudaDev 0 busId 1b000 - Destroy COMPLETE"
BRIDGED = "NET/Socket : Using [0]eth0:192.0.2.1<0> [1]docker0:172.17.0.1<0>"


def warn(text, place="init.cc:9", host="n1"):
    return f"{host}:700:900 [0] {place} NCCL WARN {text}\n"


def info(*texts, host="n1"):
    return "".join(f"{host}:700:900 [0] NCCL INFO {text}\n" for text in texts)


def last_error(text, rank=0):
    return "".join(f"[rank{rank}]: {line}\n" for line in (
        "torch.distributed.DistBackendError: NCCL error in: x.cpp:9, unhandled system error",
        "ncclSystemError: System call (e.g. socket, malloc) or external library call failed.",
        "Last error:", text))


def timeout(rank, number=13):
    return (f"[rank{rank}]:[E101 10:00:00.1 ProcessGroupNCCL.cpp:689] [Rank {rank}] Watchdog "
            f"caught collective operation timeout: WorkNCCL(SeqNum={number}, OpType=ALLREDUCE, "
            "NumelIn=8, NumelOut=8, Timeout(ms)=600000) ran for 600079 milliseconds\n")


def counts(rank, launched, completed, group=0):
    return (f"[rank{rank}]:[E101 10:00:01.1 ProcessGroupNCCL.cpp:1914] [PG ID {group} PG GUID "
            f"{group}(pg) Rank {rank}] Received a dump signal due to a collective timeout. Last "
            f"enqueued NCCL work: {launched}, last completed NCCL work: {completed}.\n")


def advice(run, cause):
    return " ".join(f"{fix['text']} {fix.get('command')}" for fix in run.finding(cause)["fix"])


@pytest.mark.parametrize("message, cause, step", [
    ("Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1b000", "ranks-share-gpu",
     "LOCAL_RANK"),
    ("Error while creating shared memory segment /dev/shm/nccl-x (size 9)", "shm-too-small",
     "--shm-size"),
    ("Bootstrap : no socket interface found", "socket-interface-wrong", "NCCL_SOCKET_IFNAME"),
    ("Failed to bind NVLink SHARP (NVLS) Multicast memory of size 2097152", "nvls-setup-failed",
     "Fabric Manager"),
    ("MNNVL (cliqueSize 8) is available but not working on this system.", "mnnvl-off", "IMEX"),
    ("Cuda failure 'invalid device function'", "gpu-arch-unsupported", "NVCC_GENCODE"),
    ("Cuda failure 2 'out of memory'", "job-failed", "batch size"),
    ("Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'", "job-failed",
     "update the driver"),
    ("nvmlDeviceGetHandleByIndex(3) failed: Unknown Error", "gpu-unresponsive", "vmdiag health"),
    ("NET/IB: read failed in ncclIbRoceGetVersionNum: Invalid argument", "gid-wrong", "2.26"),
    ("Call to ibv_modify_qp failed with 61 No data available, on dev mlx5_0:1", "gid-wrong",
     "NCCL_IB_GID_INDEX"),
    ("NET/OFI Request 0x1 completed with error. RC: 20.", "node-unreachable", "security group"),
    ("socketFinalizeAccept: wrong type 4 != 3", "socket-fallback", "ibv_devinfo"),
    ("socketStartConnect: Connect to 172.17.0.1<4001> failed : No route to host",
     "socket-interface-wrong", "NCCL_SOCKET_IFNAME"),
    ("Call to ibv_create_qp failed with error Invalid argument", "job-failed", "vmdiag rdma"),
    ("Error : no algorithm/protocol available for function Broadcast", "job-failed",
     "unset NCCL_ALGO"),
], ids=range(16))
def test_an_error_has_one_cause_as_a_warning_a_last_error_or_a_pasted_line(message, cause, step,
                                                                           tmp_path):
    for text in (warn(message), last_error(message), message + "\n"):
        run = diagnose(tmp_path, text)
        assert (run.status, run.alarms) == (1, [cause])
        assert step in advice(run, cause)
        assert any(message[:30] in line for line in run.finding(cause)["evidence"])


def test_every_sign_is_found_wherever_it_starts_in_a_line(tmp_path):
    """The index samples a line, and would miss a sign that is too short."""
    rows = re.findall(r'\{ VD_NCCL_(\w+),\s+(\w+),\s+"([^"]+)"(?:,\s+"([^"]+)")? \}',
                      SIGNS.read_text())
    form = {"BARE": "{}\n", "DIAG": "n1:700 NCCL DIAG {}\n"}
    log = "".join("$ python job.py\n" + form.get(level, warn("{}")).format(
        f"{'x' * shift}{text}~{also}") for _, level, text, also in rows for shift in range(6))
    jobs = diagnose(tmp_path, log).result["evidence"]["nccl_jobs"]
    assert len(rows) > 200
    assert [job["events"][0]["kind"] for job in jobs] == [
        kind.lower().replace("_", "-") for kind, *_ in rows for _ in range(6)]


def test_a_cuda_error_is_of_nvls_only_by_its_place(tmp_path):
    error = "Cuda failure 1 'invalid argument'"
    assert diagnose(tmp_path, warn(error, "transport/nvls.cc:244")).alarms == ["nvls-setup-failed"]
    assert diagnose(tmp_path, warn(error, "include/alloc.h:60")).alarms == ["job-failed"]


def test_a_setting_that_the_job_has_is_not_advised(tmp_path):
    error = warn("Cuda failure 1 'invalid argument'")
    assert "NCCL_DEBUG=INFO" in advice(diagnose(tmp_path, error), "job-failed")
    said = advice(diagnose(tmp_path, info("Using network IB") + error, "NCCL_NVLS_ENABLE=0\n"),
                  "job-failed")
    assert "NCCL_CUMEM_HOST_ENABLE" in said
    assert "NCCL_DEBUG" not in said and "NCCL_NVLS_ENABLE" not in said
    old = "RuntimeError: NCCL error in: x.cpp:9, unhandled cuda error, NCCL version 2.18.3\n"
    assert "NCCL_CUMEM_HOST_ENABLE" not in advice(diagnose(tmp_path, old), "job-failed")
    named = diagnose(tmp_path, REMOTE, "NCCL_SOCKET_IFNAME=eth0\n")
    assert "NCCL_SOCKET_IFNAME" not in advice(named, "job-failed")


@pytest.mark.parametrize("first, cited", [
    ("[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB\n", "2 GiB"),
    ("[rank3]: KeyError: 'labels'\n", "labels"),
    ("E101 api.py:9] failed (exitcode: -9) local_rank: 3 (pid: 7) of binary: python\n", "-9"),
    (last_error("Proxy append mismatch", 3), "Proxy append"),
], ids=range(4))
@pytest.mark.parametrize("together", [True, False])
def test_the_first_error_is_cited_and_its_echoes_are_not(first, cited, together, tmp_path):
    echo = last_error(CLOSED) + warn("socketStartConnect: Connect to 192.0.2.2<1> failed : "
                                     "Connection refused")
    run = diagnose(tmp_path, *([echo + first] if together else [echo, first]))
    [finding] = run.result["findings"]
    [line] = finding["evidence"]
    assert finding["id"] == "job-failed" and cited in line


@pytest.mark.parametrize("text, cause, step", [
    ("transport/nvls.cc:165 NCCL WARN Cuda failure 'invalid argument'\n", "nvls-setup-failed",
     "Fabric Manager"),
    ("RuntimeError: NCCL error in: x.cpp:9, unhandled system error\n", "job-failed",
     "NCCL_SOCKET_IFNAME"),
    ("RuntimeError: NCCL error: unhandled cuda error\n", "job-failed", "NCCL_CUMEM_HOST_ENABLE"),
    (info("NCCL_GRAPH_FILE set by environment to /g.xml") + REMOTE, "job-failed",
     "unset NCCL_GRAPH_FILE"),
    (info("Using network Libfabric") + warn("NET/OFI Couldn't open AV. RC: -22"), "job-failed",
     "FI_LOG_LEVEL"),
    (warn("Connect to 172.18.0.1<4001> failed : Connection refused"), "socket-interface-wrong",
     "NCCL_SOCKET_IFNAME"),
    (warn("Connect to 172.18.0.11<4001> failed : Connection refused"), "node-unreachable", "peer"),
    ("*** An error occurred in MPI_Init\n", "job-failed", "btl_tcp_if_include"),
    (timeout(0, number=1), "job-failed", "NCCL_P2P_DISABLE"),
    (timeout(0) + timeout(1).replace("ALLREDUCE", "BROADCAST"), "job-failed", "DEBUG=DETAIL"),
    (timeout(0) + timeout(1).replace("NumelIn=8", "NumelIn=9"), "job-failed", "DEBUG=DETAIL"),
    (timeout(0) + timeout(1).replace("ALLREDUCE", "SEND"), "job-failed", "nc localhost"),
    (last_error("Attribute busid of node nic not found").replace("[rank0]:", "ERROR 10:00 w.py:4]"),
     "job-failed", "vmdiag topo"),
    (timeout(0) + "[rank0]: RuntimeError: the state is gone\n", "job-failed", "nc localhost"),
    (warn("Cuda failure 999 'unknown error'") + warn("Failed to CUDA calloc 64 bytes"),
     "job-failed", "NCCL_CUMEM_HOST_ENABLE"),
    ('    raise RuntimeError(f"NCCL error: {text}")\nRuntimeError: NCCL error: invalid usage\n',
     "job-failed", "NCCL_DEBUG=INFO"),
], ids=range(16))
def test_a_failure_gets_one_finding_with_its_own_next_step(text, cause, step, tmp_path):
    run = diagnose(tmp_path, text)
    assert run.alarms == [cause] and step in advice(run, cause)


def test_an_empty_last_error_is_not_filled_from_another_line(tmp_path):
    text = last_error("") + "[rank0]: Saving the model\n"
    [line] = diagnose(tmp_path, text).finding("job-failed")["evidence"]
    assert "NCCL error in" in line


@pytest.mark.parametrize("text", [
    info(STARTED, ENDED) + warn(CLOSED),
    info(STARTED) + warn(CLOSED) + info(ENDED),
    info("Using network IB") + warn("Cuda failure 1 'invalid argument'") + info(STARTED),
    info(STARTED) + "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 10:00 DUE TO TIME LIMIT ***\n",
    info(BRIDGED, "Using network Socket", STARTED),
    info("NET/OFI No eligible providers were found", "Using network Socket", STARTED),
    info(STARTED) + "ValueError: caught and logged\n",
    "".join((warn("Cuda failure 1 'invalid argument'") + info(STARTED)).replace(":700:", f":{pid}:")
            for pid in (700, 701)),
    info("NET/OFI Using aws-ofi-nccl") + warn("NET/OFI Couldn't open a fabric. RC: -22"),
    info(STARTED) + "# avoids ncclSystemError\nThis setting can cause an NCCL error later on\n",
    info(STARTED) + "failed call to cuInit: NO_DEVICE: no CUDA-capable device is detected\n",
    info(STARTED, "socketPollConnect: connect to 192.0.2.2<1> failed : Connection refused"),
], ids=range(12))
def test_a_job_that_did_its_work_has_not_failed(text, tmp_path):
    assert diagnose(tmp_path, text).alarms == []


def test_a_bridge_is_suspected_only_where_no_error_says_more(tmp_path):
    run = diagnose(tmp_path, info(BRIDGED) + REMOTE)
    assert run.alarms[0] == "socket-interface-wrong"
    assert run.finding("socket-interface-wrong")["subjects"] == ["docker0"]
    assert diagnose(tmp_path, info(BRIDGED, "Using network IB") + REMOTE).alarms == ["job-failed"]
    full = warn("Cuda failure 2 'out of memory'")
    assert diagnose(tmp_path, info(BRIDGED) + full + REMOTE).alarms == ["job-failed"]


def test_a_bridge_is_not_suspected_of_a_peer_that_is_lost_after_the_rings_worked(tmp_path):
    worked = info(BRIDGED, "Connected all rings, use ring PXN 0 GDR 0")
    assert diagnose(tmp_path, worked + warn(CLOSED)).alarms == ["job-failed"]
    refused = warn("socketStartConnect: Connect to 172.17.0.1<1> failed : Connection refused")
    assert "socket-interface-wrong" in diagnose(tmp_path, worked + refused).alarms


def test_a_script_in_a_file_of_its_own_speaks_for_a_log(tmp_path):
    sockets = info("Using network Socket")
    assert diagnose(tmp_path, sockets).alarms == []
    assert diagnose(tmp_path, sockets, "NCCL_IB_HCA=mlx5_0\n").alarms == ["socket-fallback"]
    refused = warn("Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory")
    assert diagnose(tmp_path, refused).alarms == ["memlock-low"]
    assert diagnose(tmp_path, "docker run --ulimit memlock=-1 job\n", refused).alarms == [
        "gdr-unavailable"]


@pytest.mark.parametrize("files, late", [
    ([timeout(0) + counts(0, 15, 12), counts(1, 12, 12), timeout(2) + counts(2, 15, 12)], "rank 1"),
    (["".join(timeout(rank) for rank in (0, 1, 3, 4))], "rank 2"),
    (["".join(timeout(rank) for rank in range(7))], "rank 7"),
    (["".join(timeout(rank) for rank in range(8))], None),
    ([timeout(0) + timeout(2)], None),
    ([timeout(0) + counts(0, 15, 12) + counts(1, 13, 12)], None),
    ([timeout(0) + counts(0, 15, 12, group=1) + counts(1, 12, 12)], None),
    ([timeout(0) + counts(0, 900, 898), counts(1, 12, 12)], None),
], ids=range(8))
def test_watchdogs_name_the_rank_that_never_came(files, late, tmp_path):
    run = diagnose(tmp_path, *files)
    assert run.alarms[0] == ("rank-behind" if late else "job-failed")
    assert not late or run.finding("rank-behind")["subjects"] == [late]


@pytest.mark.parametrize("hosts, step", [(("n1",), "NCCL_P2P_DISABLE"), (("n1", "n2"), "check")])
def test_a_table_that_never_starts_gets_the_test_for_a_hang(hosts, step, tmp_path):
    run = diagnose(tmp_path, Job(hosts).head())
    assert run.result["outcome"] == "undecided" and step in run.result["next"]["command"]


ALONE = "  1048576  262144  float  sum  -1  10.49  100.00  0.00  0  10.49  100.00  0.00  0\n"
RANK_0 = "#  Rank  0 Group  0 Pid {} on n1 device  0 [0x1b] NVIDIA H100\n"


@pytest.mark.parametrize("files, alarms", [
    ([RANK_0.format(1) + RANK_0.format(2) + ALONE], ["ranks-not-joined"]),
    ([RANK_0.format(1) + ALONE, "mpirun -np 16 ./all_reduce_perf -g 1\n"], ["ranks-not-joined"]),
    ([RANK_0.format(1) + ALONE], []),
    ([RANK_0.format(1) + ALONE + RANK_0.format(2) + ALONE], []),
], ids=range(4))
def test_processes_that_ran_alone_are_told_from_a_test_of_one_gpu(files, alarms, tmp_path):
    assert diagnose(tmp_path, *files).alarms == alarms


@pytest.mark.parametrize("second, used, alarms", [
    ("1a.2b", 0, ["mnnvl-off"]), ("1a.2b", 1, []), ("3c.4d", 0, [])])
def test_trays_of_one_domain_should_use_nvlink(second, used, alarms, tmp_path):
    text = "".join(info(f"MNNVL busId 0x1 fabric UUID {uuid} cliqueId 0x7 state 3 healthMask 0xaa",
                        f"comm 0x5a rank 0 nRanks 8 nNodes 2 localRanks 4 localRank 0 MNNVL {used}",
                        STARTED, host=host) for host, uuid in (("n1", "1a.2b"), ("n2", second)))
    assert diagnose(tmp_path, text).alarms == alarms


@pytest.mark.parametrize("pattern, alarms", [(4, ["graph-search-failed"]), (1, [])])
def test_a_failed_search_counts_for_a_pattern_that_the_job_uses(pattern, alarms, tmp_path):
    text = info("NCCL_ALGO set by environment to Ring",
                f"Could not find a path for pattern {pattern}, falling back to simple order")
    assert diagnose(tmp_path, text).alarms == alarms


BANNER = "  RDMA_Write BW Test\n Device : mlx5_0\n Link type : Ethernet\n Mtu : 4096[B]\n"


@pytest.mark.parametrize("text, cause, step", [
    (BANNER + " local address: LID 0000\n GID: " + ":".join(["00"] * 16)
     + "\nFailed to modify QP 9 to RTR\n", "gid-wrong", "macvlan"),
    ("allocated GPU buffer of a 131072 address\nCouldn't allocate MR with error=14\n",
     "gdr-unavailable", "--use_cuda_dmabuf"),
    (BANNER + " Failed status 10: wr_id 0 syndrom 0x88\n", "job-failed", "other end"),
    ("Couldn't connect to 192.0.2.2:18515\n Unable to init the socket connection\n", "job-failed",
     "Start the server"),
    ("Unable to create QP.\n Couldn't create IB resources\n", "job-failed", "-I 0"),
    ("RDMA CM event error:\nEvent: RDMA_CM_EVENT_REJECTED; error: 8.\n", "job-failed", "-R too"),
], ids=range(6))
def test_a_perftest_that_failed_is_a_finding(text, cause, step, tmp_path):
    run = diagnose(tmp_path, text)
    assert run.alarms == [cause] and step in advice(run, cause)


def ras_text(*lines, entry="#0-0 (5eed) MISMATCH"):
    return "NCCL version 2.28.9 compiled with CUDA 13.0\n\n" + "\n  ".join((entry, *lines)) + "\n"


def ras_json(launched, missing=()):
    ranks = [{"rank": rank, "host": f"192.0.2.{rank}", "status": {"init_state": 0},
              "collective_counts": {"AllReduce": count}} for rank, count in enumerate(launched)]
    lost = [{"rank": rank, "host": "192.0.2.9", "status": {"considered_dead": True}}
            for rank in missing]
    return json.dumps({"nccl_version": "2.28.9", "communicators_count": 1, "communicators": [
        {"hash": "0x5eed", "ranks": ranks, "missing_ranks": lost}]}, indent=2)


def inspector(times_us):
    records = [{
        "header": {"id": "0x5eed", "rank": rank, "n_ranks": len(times_us), "nnodes": 2},
        "metadata": {"inspector_output_format_version": "v4.0", "hostname": f"n{rank}"},
        "coll_perf": {"coll": "AllReduce", "coll_msg_size_bytes": 1 << 28,
                      "coll_exec_time_us": time_us},
    } for rank, time_us in enumerate(times_us)]
    return "".join(json.dumps(record) + "\n" for record in records * 6)


DIFFER = "Communicator ranks have different AllReduce operation counts"
ON = "-- GPU 0 managed by process 7 on node 192.0.2.9"


@pytest.mark.parametrize("text, cause, subjects", [
    (ras_text(DIFFER, "7 ranks have launched up to operation 10",
              f"Rank 5 has launched up to operation 9 {ON}"), "rank-behind", ["rank 5"]),
    (ras_text(DIFFER, "30 ranks have launched up to operation 10",
              "2 ranks have not launched any operations", f"Rank 4 {ON}", f"Rank 5 {ON}"),
     "rank-behind", ["rank 4", "rank 5"]),
    (ras_text(DIFFER, "5 ranks have launched up to operation 10",
              "3 ranks have launched up to operation 9"), None, None),
    (ras_text("Missing communicator data from 1 rank", f"Rank 5 {ON}",
              entry="#0-0 (5eed) INCOMPLETE"), "job-failed", ["192.0.2.9"]),
    (ras_json([10, 7, 10]), "rank-behind", ["rank 1"]),
    (ras_json([10, 10], missing=[2]), "job-failed", ["192.0.2.9"]),
    (ras_json([10, 10, 10]), None, None),
    (inspector([52000, 51000, 6000, 50000]), "rank-behind", ["rank 2"]),
    (inspector([6100, 6300, 5000, 6200]) + '{"header": {"id', None, None),
], ids=range(9))
def test_ras_and_the_inspector_name_the_rank(text, cause, subjects, tmp_path):
    run = diagnose(tmp_path, text)
    assert run.alarms == ([cause] if cause else [])
    assert not cause or run.finding(cause)["subjects"] == subjects


@pytest.mark.parametrize("together", [True, False])
def test_two_reports_of_ras_tell_a_stuck_job_from_a_running_one(together, tmp_path):
    def found(*counts):
        texts = [ras_text(DIFFER, f"7 ranks have launched up to operation {count + 1}",
                          f"Rank 5 has launched up to operation {count} {ON}") for count in counts]
        run = diagnose(tmp_path, *(["".join(texts)] if together else texts))
        return [finding["certainty"] for finding in run.result["findings"]]

    assert (found(9), found(9, 9), found(9, 500)) == (["suspected"], ["observed"], [])


@pytest.mark.parametrize("line, cause", [
    ("ECC: uncorrected volatile errors on rank(s) {3} (worst=2) across 8 ranks", "gpu-ecc"),
    ("ECC: no uncorrected volatile errors across 8 ranks", None),
    ("NVLink: inactive link(s) on rank(s) {3} across 8 ranks", "nvlink-missing"),
    ("Xid 79 detected 1 time on host n2. For the recommended response, see", "gpu-xid"),
    ("Xid 13 detected 1 time on host n2. Restart the affected application.", None),
    ("net bw: same rank 3 (n2): 91.0 Gbit/s, >30% off median 380.0 Gbit/s", "slow-rail"),
    ("net bw: same rank 3 (n2): 380.0 Gbit/s, >30% off median 91.0 Gbit/s", None),
    ("p2p: write mismatch 0->1 expected=0x1 got=0x0", "wrong-results"),
    ("NCCL environment: mismatch across 8 ranks in comm 0x5 for NCCL_ALGO", "nccl-setting-harmful"),
    ("NCCL environment: mismatch across 8 ranks in comm 0x5 for NCCL_IB_HCA", None),
    ("NCCL environment: NCCL_P2P_DISABLE=1 on rank(s) {3}", None),
], ids=range(11))
def test_nccls_diagnostics_are_given_their_meaning(line, cause, tmp_path):
    run = diagnose(tmp_path, f"n1:700 NCCL DIAG [INFO] {line}\n")
    assert run.alarms == ([cause] if cause else [])


@pytest.mark.parametrize("now, cause", [
    (Job(nics=(), network="Socket", gdr="", used=(0,)).log(), "socket-fallback"),
    (Job(nics=("mlx5_0:1/RoCE",), used=(0,)).log(), "wrong-nic"),
    (Job(gdr="").log(), "gdr-unavailable"),
    (Job().log() + REMOTE, "job-failed"),
    (Job(("n4", "n5", "n6")).log(), None),
], ids=range(5))
def test_compare_finds_the_path_that_a_training_job_lost(now, cause, tmp_path):
    (tmp_path / "before").write_text(Job().log())
    (tmp_path / "now").write_text(now)
    run = vmdiag("compare", tmp_path / "before", tmp_path / "now", "--json")
    assert run.alarms == ([cause] if cause else [])
    assert vmdiag("compare", tmp_path / "now", tmp_path / "before", "--json").alarms == []


WATCHDOG = ("[rank0]:[E ProcessGroupNCCL.cpp:563] [Rank 0] Watchdog caught collective operation "
            "timeout: WorkNCCL(SeqNum=5, OpType=ALLREDUCE, NumelIn=1) ran for 600010 milliseconds")


@pytest.mark.parametrize("own_file", [False, True])
@pytest.mark.parametrize("line", [
    WATCHDOG, "n1: Test CUDA failure common.cu:100 'an illegal memory access was encountered'",
    "[n1:101] Signal: Segmentation fault (11)", "srun: error: n2: task 9: Segmentation fault",
    "srun: error: n2: tasks 4-7: Killed", "srun: error: n2: task 9: Exited with exit code 1",
    "mpirun noticed that process rank 3 with PID 0 on node n1 exited on signal 6 (Aborted).",
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:"])
def test_a_good_table_excuses_no_process_that_failed(tmp_path, line, own_file):
    texts = [str(Job()), line + "\n"]
    run = diagnose(tmp_path, *(texts if own_file else ["".join(texts)]), devinfo())
    assert run.status == 1 and run.result["outcome"] == "faults"


@pytest.mark.parametrize("line, outcome", [
    ("n1:700:950 [0] misc/socket.cc:50 NCCL WARN socketProgress: Connection closed by remote peer "
     "n2<4711>", "clean"),
    ("slurmstepd: error: *** STEP 1.0 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***",
     "undecided")])
def test_what_else_may_follow_a_good_table(tmp_path, line, outcome):
    assert diagnose(tmp_path, f"{Job()}{line}\n", devinfo()).result["outcome"] == outcome


@pytest.mark.parametrize("other, outcome", [
    (gzip.compress(WATCHDOG.encode(), mtime=0)[:-40], "undecided"),
    (b"\x89PNG\r\n\x1a\n" + bytes(99), "clean")])
def test_a_file_that_cannot_be_read_leaves_a_doubt_and_a_picture_none(tmp_path, other, outcome):
    for name, content in {"a": str(Job()).encode(), "b": devinfo().encode(), "c": other}.items():
        (tmp_path / name).write_bytes(content)
    assert vmdiag("diagnose", tmp_path, "--json").result["outcome"] == outcome
