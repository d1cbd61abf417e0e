"""Nodes that misbehave, through --exec: each becomes a finding, and no process is left."""
import os
import shutil
import signal
import subprocess

import pytest

from harness import VMDIAG, Run, environment, need
from nodes import (Gate, Leader, assert_nothing_left, captured, faults, lead, running, until,
                   variable, write_script)

# The host's name says what it does. The filters work on the agent's messages, a line at a time.
LAUNCHER = r'''
export TEST_HOST=$1
shift
case $TEST_HOST in
noisy) printf 'Welcome!\n\033[1m\377 Last login\r\nno newline'; echo warning >&2
       "$@" | while read -r line; do printf 'chatter\n%s\r\n' "$line"; done; exit ;;
refusing) echo "connection refused" >&2; exit 255 ;;
mute) exec sleep 600 ;;
flooding) yes flood >&2; exit ;;
garbling) "$@" | sed -u '2,$s/"op"/"po"/'; exit ;;
dropping) "$@" | sed -u 2d; exit ;;
babbling) exec cat /dev/urandom ;;
esac
exec "$@"
'''


@pytest.fixture
def on(tmp_path):
    launcher = write_script(tmp_path / "launch", LAUNCHER)
    return lambda hosts: ["capture", "--json", "--hosts", hosts, "--exec", f"{launcher} {{}}"]


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path / "machine")


def agent_of(leader, host):
    [pid] = [pid for pid in running(leader.mark, "agent") if variable(pid, "TEST_HOST") == host]
    return pid


def test_each_fault_is_named_and_the_other_nodes_are_kept(on):
    run = lead(*on("good,noisy,refusing,flooding,garbling,dropping,babbling"), "--node-timeout=6")
    assert faults(run) == {"good": None, "noisy": None, "refusing": "not-started",
                           "flooding": "flooded", "garbling": "garbled", "dropping": "garbled",
                           "babbling": "flooded"}
    assert {"good", "noisy"} <= set(captured(run)) and run.status == 1
    lost = [f for f in run.result["findings"] if f["id"] == "node-unreachable"]
    assert sorted(f["subjects"] for f in lost) == [["flooding", "babbling"],
                                                   ["garbling", "dropping"], ["refusing"]]
    [refusal] = [f for f in lost if f["subjects"] == ["refusing"]]
    assert "no fault of the RDMA network" in refusal["summary"]
    assert "status 255: connection refused" in refusal["evidence"][0]


def test_a_node_that_never_answers_is_given_up(on):
    run = lead(*on("mute"), "--node-timeout", "0.2")
    assert run.status == 3 and "mute: no agent answered in time" in run.err


def test_nodes_that_die_or_freeze_at_work(on, gate):
    with Leader(*on("good,dying,frozen"), "--node-timeout", "2",
                env={"VMDIAG_ROOT": gate.root}) as leader:
        leader.wait_for_workers(3)
        os.kill(agent_of(leader, "frozen"), signal.SIGSTOP)
        os.kill(agent_of(leader, "dying"), signal.SIGKILL)
        gate.open()
        run = leader.finish()
    assert faults(run) == {"good": None, "dying": "died", "frozen": "silent"}
    assert captured(run) == ["good"]


def test_a_worker_that_crashes_is_its_nodes_fault(on, gate):
    with Leader(*on("a,b"), env={"VMDIAG_ROOT": gate.root}) as leader:
        leader.wait_for_workers(2)
        [worker] = [pid for pid in running(leader.mark, "worker")
                    if variable(pid, "TEST_HOST") == "b"]
        os.kill(worker, signal.SIGKILL)
        gate.open()
        run = leader.finish()
    assert faults(run) == {"a": None, "b": "work-failed"}
    assert "signal 9" in run.finding("node-unreachable")["evidence"][0]


@pytest.mark.parametrize("number, status", [(signal.SIGINT, 3), (signal.SIGKILL, -9)])
def test_nothing_outlives_the_leader(on, gate, number, status):
    with Leader(*on("a,b,noisy"), env={"VMDIAG_ROOT": gate.root}) as leader:
        leader.wait_for_workers(3)
        leader.process.send_signal(number)
        assert leader.finish().status == status


def test_agents_leave_a_frozen_leader(on, gate):
    with Leader(*on("a,b"), "--node-timeout", "0.7", env={"VMDIAG_ROOT": gate.root}) as leader:
        leader.wait_for_workers(2)
        leader.process.send_signal(signal.SIGSTOP)
        until(lambda: not running(leader.mark, "agent") + running(leader.mark, "worker"),
              "the agents have left")
        leader.process.kill()
        assert_nothing_left(leader.mark)


def test_node_clocks_may_differ(tmp_path):
    """One node's monotonic clock is a week ahead."""
    need("unshare")
    shifted = ["unshare", "--user", "--map-root-user", "--time", "--fork", "--monotonic=604800"]
    if subprocess.run([*shifted, "true"], capture_output=True).returncode:
        pytest.skip("time namespaces are not available")
    launcher = write_script(tmp_path / "launch",
                            f'[ "$1" = ahead ] && exec {" ".join(shifted)} "$2"; exec "$2"')
    run = lead("capture", "--json", "--hosts", "ahead,level", "--exec", f"{launcher} {{}}")
    assert captured(run) == ["ahead", "level"]


def test_the_leaders_nccl_settings_reach_the_nodes_as_they_are():
    value = "it's $(not) a `command`; -x"
    run = lead("capture", "--json", "--hosts", "a", "--exec", "env -i PATH=/usr/bin:/bin H={}",
               env={"NCCL_SOMETHING": value})
    settings = run.result["evidence"]["machines"][0]["node"]["settings"]
    assert {"name": "NCCL_SOMETHING", "value": value} in settings


def lead_from_a_copy(tmp_path, launcher_text):
    """Runs a copy of vmdiag, $OWN to the launcher, whose nodes have $TMPDIR to themselves."""
    own = shutil.copy(VMDIAG, tmp_path)
    (tmp_path / "tmp").mkdir(exist_ok=True)
    launcher = write_script(tmp_path / "launch", launcher_text)
    done = subprocess.run([own, "capture", "--json", "--hosts", "a,b", "--exec",
                           f"{launcher} {{}}"], capture_output=True, text=True, timeout=120,
                          env=environment({"OWN": own, "TMPDIR": tmp_path / "tmp"}))
    return Run(done.returncode, done.stdout, done.stderr)


def shipped(run):
    return [agent["shipped"] for agent in run.result["evidence"]["roster"]["agents"]]


def test_a_node_with_the_same_build_gets_no_copy(tmp_path):
    assert shipped(lead_from_a_copy(tmp_path, 'exec "$2"')) == [False, False]


def test_a_node_with_another_version_gets_a_copy_that_is_then_removed(tmp_path):
    run = lead_from_a_copy(tmp_path, '''printf '#!/bin/sh\\necho 0.0.1\\n' >"$OWN.$1"
        chmod +x "$OWN.$1"; mv "$OWN.$1" "$OWN"; exec "$2"''')
    assert shipped(run) == [True, True] and captured(run) == ["a", "b"]
    assert not list((tmp_path / "tmp").iterdir())


def test_a_container_with_only_busybox_and_libc_gets_the_libraries_too(tmp_path):
    need("busybox", "unshare", "chroot", "ldd")
    enter = ["unshare", "--user", "--map-root-user", "--mount"]
    if subprocess.run([*enter, "true"], capture_output=True).returncode:
        pytest.skip("user namespaces are not available")
    box = tmp_path / "box"
    for folder in ("bin", "proc", "dev", "tmp"):
        (box / folder).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), box / "bin")
    for tool in ("sh", "sed", "base64", "mktemp", "chmod", "rm"):
        (box / "bin" / tool).symlink_to("busybox")
    for path in subprocess.check_output(["ldd", VMDIAG], text=True).split():
        if path.startswith("/") and ("/ld-" in path or "/libc.so" in path):
            (box / path[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, box / path[1:])

    run = lead_from_a_copy(tmp_path, f'''PATH=$PATH:/usr/sbin exec {" ".join(enter)} sh -c '
        mount --rbind /proc {box}/proc && mount --rbind /dev {box}/dev &&
        PATH=$PATH:/bin exec chroot {box} /bin/sh' ''')
    assert shipped(run) == [True, True] and captured(run) == ["a", "b"]
    assert not list((box / "tmp").iterdir())
