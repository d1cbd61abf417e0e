"""`vmdiag report`: the page, the archive, and the command that it runs."""
import json
import os
import pty
import subprocess
import tarfile

import pytest

from harness import FIXTURES, VMDIAG, environment, vmdiag
from nccl_logs import Job
from nodes import write_script
from whole_node import whole_node

HOSTS = ("zebrahost1", "zebrahost2")


@pytest.fixture
def report(tmp_path):
    """Gives the run, the page and the archive's members, and checks that nothing else is left."""
    machine, folder = whole_node(tmp_path / "root"), tmp_path / "zebrafolder"
    folder.mkdir()

    def run(*args, env=None):
        done = vmdiag("report", *args, cwd=folder, env=machine | (env or {}))
        *done.kept, page, done.archive = sorted(folder.iterdir())
        assert len(done.kept) == ("are kept for you" in done.err)
        assert page.name in done.err and done.archive.name in done.err
        with tarfile.open(done.archive) as archive:
            done.members = {file.name.partition("/")[2]: archive.extractfile(file).read().decode()
                            for file in archive}
        done.page, done.saved = page.read_text(), json.loads(done.members["result.json"])
        return done

    return run


def benchmark(folder, job):
    """Prints the table, and logs where NCCL would, if it is told to."""
    (folder / "table").write_text(job.head() + job.table())
    (folder / "log").write_text(job.log())
    return write_script(folder / "bench", f'cat {folder}/table; echo zebrasecret >&2\n'
                        f'[ "$NCCL_DEBUG" = INFO ] && cp {folder}/log '
                        '"$(echo "$NCCL_DEBUG_FILE" | sed s/%h/zebrahost1/\\;s/%p/$$/)"\n')


def test_the_page_opens_with_the_verdict_and_then_the_facts(report, tmp_path):
    job = Job(hosts=HOSTS, gdr="", busbw=9)
    run = report("--", benchmark(tmp_path, job), env={"NCCL_IB_TC": 106})
    assert (run.status, run.out) == (0, job.head() + job.table())
    headings = [text[3:] for text in run.page.splitlines() if text.startswith("## ")]
    assert headings[0].startswith("Verdict")
    assert headings[1:6] == ["Versions", "GPUs and topology", "NICs", "Settings", "Channels"]
    for fact in ("2.23.4", "NCCL_IB_TC=106", "NCCL_ALGO=Ring", "| mlx5_1 |", "| PIX | PHB |",
                 "| IB | mlx5_0 mlx5_1 | 0 | 16 |"):
        assert fact in run.page
    assert [(row["busbw_gbytes_s"], row["nics"]) for row in run.saved["nccl_runs"]] == \
        [(9, ["mlx5_0", "mlx5_1"])]


def test_diagnose_finds_in_the_archive_what_the_page_says(report, tmp_path):
    run = report("--", benchmark(tmp_path, Job(hosts=HOSTS, gdr="", busbw=9)))
    with tarfile.open(run.archive) as archive:
        archive.extractall(tmp_path / "unpacked")
    for given in (run.archive, tmp_path / "unpacked"):
        again = vmdiag("diagnose", given, "--json")
        assert again.alarms and len(again.result["nccl_runs"]) == 1
        assert again.alarms == [finding["id"] for finding in run.saved["findings"]
                                if finding["severity"] != "note"]
    cited, = {line.split(":")[0] for line in again.finding("gdr-unavailable")["evidence"]
              if ".log:" in line}
    assert "[send] via NET/IB/1" in run.members[f"logs-already-read/{cited}"]


def test_output_that_is_no_evidence_gets_no_remark(report, tmp_path):
    run = report("--", "sh", "-c", f"echo step 1; {benchmark(tmp_path, Job())} >/dev/null")
    assert {row["kind"] for row in run.saved["inputs"]} == {"nccl-log"}


def test_the_redacted_log_keeps_what_a_maintainer_reads(report, tmp_path):
    lines = ["NCCL version 2.28.9+cuda13.0", "Failed to open libmlx5.so[.1]",
             "Init timings - ncclCommInitRankConfig: rank 0 nranks 3 total 0.25 (allgathers 0.01)",
             "NET/IB: [0] mlx5_0:uverbs0:1/IB pciPath=/sys/devices/pci0000:80/0000:80:01.0"]
    (tmp_path / "log").write_text("".join(f"zebra:7:7 [0] NCCL INFO {line}\n" for line in lines))
    run = report("--", "sh", "-c", f'cp {tmp_path}/log "${{NCCL_DEBUG_FILE%%.%h*}}.zebra.7.log"')
    log, = (text for name, text in run.members.items() if name.endswith(".log"))
    assert [line.split("INFO ")[1] for line in log.splitlines()] == lines and "zebra" not in log


@pytest.mark.parametrize("flags", [[], ["--no-redact"]])
def test_both_files_are_redacted_unless_the_user_says_otherwise(report, tmp_path, flags):
    run = report(*flags, "--", benchmark(tmp_path, Job(hosts=HOSTS)), "--token", "zebratoken",
                 env={"NCCL_TOPO_FILE": "/zebrahome/topo.xml"})
    everything = run.page + json.dumps(run.members)
    assert ("zebra" in everything, "192.0.2." in everything) == (bool(flags),) * 2
    assert ("zebrasecret" in everything) == bool(flags)


def test_a_failed_job_keeps_its_status_and_gets_its_cause(report):
    run = report("--", "sh", "-c", 'cat "$0" >&2; exit 7', FIXTURES / "recorded/jobs/same-gpu.log")
    assert (run.status, run.out) == (7, "")
    assert run.saved["findings"][0]["id"] == "ranks-share-gpu"


def test_a_command_that_says_nothing_or_fails_for_another_reason_clears_nothing(report, tmp_path):
    run = report("--", "true")
    assert run.status == 0 and run.saved["outcome"] != "clean" and "NCCL logged nothing" in run.page
    for path in run.archive.parent.iterdir():
        path.unlink()
    run = report("--", "sh", "-c", f"{benchmark(tmp_path, Job())}; exit 9")
    assert run.status == 9 and run.saved["outcome"] != "clean" and "status 9" in run.page


@pytest.mark.parametrize("status", [0, 9])
def test_the_logs_of_a_command_that_failed_are_kept_whole(report, tmp_path, status):
    job = Job(hosts=HOSTS)
    run = report("--", "sh", "-c", f"{benchmark(tmp_path, job)}; exit {status}")
    assert [log.read_text() for folder in run.kept for log in folder.glob("nccl.*")] == \
        [job.log()] * bool(status)


@pytest.mark.parametrize("name", ["USR1", "USR2", "QUIT"])
def test_a_signal_for_the_job_reaches_it_and_ends_nothing(report, name):
    script = f"trap 'got=1' {name}; kill -{name} $PPID; until [ $got ]; do sleep 0.02; done"
    # A shell cannot trap what is ignored when it starts, as SIGQUIT is in a background job.
    run = report("--", "env", "--default-signal", "sh", "-c", f"{script}; echo on")
    assert (run.status, run.out) == (0, "on\n")


def test_a_process_left_behind_holds_only_the_stream_that_it_has(tmp_path):
    os.mkfifo(tmp_path / "go")
    with subprocess.Popen([VMDIAG, "report", "--", "sh", "-c", "cat go >/dev/null & echo hi"],
                          stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, cwd=tmp_path,
                          env=environment(), text=True) as process:
        try:
            assert process.communicate(timeout=20)[0] == "hi\n"
        finally:
            (tmp_path / "go").write_text("")


def test_a_percent_sign_in_the_working_folder_is_no_pattern_to_nccl(tmp_path):
    (tmp_path / "5%peak").mkdir()
    run = vmdiag("report", "--", "printenv", "NCCL_DEBUG_FILE", cwd=tmp_path / "5%peak")
    assert run.out.startswith(f"{tmp_path}/5%%peak/")


def test_the_users_own_log_file_stays_and_an_older_one_is_not_read(report, tmp_path):
    (tmp_path / "own.old.1").write_text(Job(version="2.18.1").log())
    run = report("--", benchmark(tmp_path, Job()), env={"NCCL_DEBUG_FILE": tmp_path / "own.%h.%p"})
    assert len(list(tmp_path.glob("own.*"))) == 2
    assert "2.23.4" in run.page and "2.18.1" not in run.page


def test_without_a_command_it_describes_the_machine(report):
    run = report()
    assert "Verdict" in run.out and "| mlx5_0 |" in run.page
    assert list(run.members) == ["result.json"]


def test_a_long_output_passes_whole_and_its_end_is_read(report):
    run = report("--", "sh", "-c", 'yes step | head -c 30000000; cat "$0"',
                 FIXTURES / "recorded/jobs/same-gpu.log")
    assert run.out.startswith("step\n" * 6000000)
    assert run.saved["findings"][0]["id"] == "ranks-share-gpu" and "too long to keep" in run.page


def test_the_command_keeps_its_terminal_and_the_order_of_its_streams(tmp_path):
    ours, its = pty.openpty()
    subprocess.run([VMDIAG, "report", "--", "sh", "-c", "[ -t 1 ] && echo a; echo b >&2; echo c"],
                   stdout=its, stderr=its, cwd=tmp_path, env=environment(), check=True)
    assert os.read(ours, 9) == b"a\r\nb\r\nc\r\n"
    os.close(ours)
    os.close(its)


def test_reports_that_start_together_do_not_share_a_name(tmp_path):
    ranks = [subprocess.Popen([VMDIAG, "report", "--", "true"], cwd=tmp_path, env=environment())
             for _ in range(3)]
    assert [rank.wait() for rank in ranks] == [0] * 3 and len(list(tmp_path.iterdir())) == 6


def test_a_command_that_cannot_start_leaves_no_file(tmp_path):
    run = vmdiag("report", "--", "absent-program", cwd=tmp_path)
    assert run.status == 2 and "cannot run absent-program" in run.err
    assert not list(tmp_path.iterdir())


def test_a_process_that_the_command_leaves_behind_can_write_on(report, tmp_path):
    wait = f"until [ -e {tmp_path}/*/*.md ]; do sleep 0.05; done"
    assert report("--", "sh", "-c", f"({wait}; echo late) & echo early").out == "early\nlate\n"


def test_output_that_cannot_be_written_is_an_error(tmp_path):
    with open("/dev/full", "w") as full:
        done = subprocess.run([VMDIAG, "report", "--", "echo"], stdout=full, stderr=subprocess.PIPE,
                              cwd=tmp_path, env=environment(), text=True)
    assert done.returncode == 2 and "No space left" in " ".join(done.stderr.split())


def test_of_many_long_logs_the_one_with_the_error_is_kept(report, tmp_path):
    (tmp_path / "long").write_text("n1:7:7 [0] NCCL INFO " + "Ring " * 200 + "\n")
    script = (f'folder=$(dirname "$NCCL_DEBUG_FILE"); for n in 1 2 3 4 5 6 7 8 9 z; do '
              f'yes "$(cat {tmp_path}/long)" | head -n 2500 >"$folder/nccl.n1.$n.log"; done; '
              'echo "n1:7:7 [0] init.cc:1 NCCL WARN Duplicate GPU detected" '
              '>>"$folder/nccl.n1.z.log"')
    run = report("--no-redact", "--", "sh", "-c", script)
    kept = run.members["logs-already-read/nccl.n1.z.log"]
    assert "[the middle is left out]" in kept and kept.endswith("Duplicate GPU detected\n")
    assert "no room for 2 of NCCL's 10 logs" in run.err
