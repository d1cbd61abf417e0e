"""vmdiag storage, with real fio."""
import signal
import subprocess
import time

import pytest

from harness import VMDIAG, environment, need, vmdiag

SMALL = ["--size", "2M", "--files", 20, "--jobs", 2, "--force"]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_every_pattern_runs_on_every_node_and_only_its_own_files_go(tmp_path):
    need("fio")
    folder = tmp_path / "odd: $name"
    folder.mkdir()
    (folder / "large.0.0").write_text("not vmdiag's")
    run = vmdiag("storage", folder, "-N", 2, "--local", "--seconds", 1, "--json", *SMALL)
    assert run.status == 0, run.out
    rows = {row["pattern"]: row for row in run.result["storage"]}
    assert list(rows) == ["write", "read", "random-read", "small-files", "create", "stat"]
    assert all(row["nodes"] == 2 and row["operations_s"] > 0 for row in rows.values())
    for pattern, size in ("read", 1 << 20), ("random-read", 4096), ("small-files", 128 << 10):
        assert rows[pattern]["gbytes_s"] * 1e9 == \
            pytest.approx(rows[pattern]["operations_s"] * size, rel=0.01)
    assert [path.read_text() for path in folder.iterdir()] == ["not vmdiag's"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_folder_goes_when_the_leader_is_stopped(tmp_path, how):
    need("fio")
    leader = subprocess.Popen([VMDIAG, "storage", tmp_path, "--seconds", "60", *map(str, SMALL)],
                              env=environment(), stdout=subprocess.DEVNULL)
    wait_until(lambda: list(tmp_path.glob("*/read.*")))
    leader.send_signal(how)
    assert leader.wait(60) == (3 if how == signal.SIGINT else -how)
    wait_until(lambda: not list(tmp_path.iterdir()))


def test_a_folder_that_is_absent_or_too_small_is_refused(tmp_path):
    need("fio")
    run = vmdiag("storage", tmp_path / "absent", "--force")
    assert run.status == 2 and "absent: No such file" in run.err
    run = vmdiag("storage", tmp_path, "--size", "1T", "--jobs", 256, "--force")
    assert run.status == 3 and "lower --size" in run.err
    assert not list(tmp_path.iterdir())
