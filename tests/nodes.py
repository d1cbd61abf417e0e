"""What the tests of launchers share: nodes that can be held up, and a watch on what is left."""
import os
import signal
import subprocess
import time
import uuid
from pathlib import Path

from harness import VMDIAG, Run, environment

MARK = "TEST_PROCESS_MARK"


def new_mark():
    """A value for MARK, by which every process that a leader started can be found."""
    return uuid.uuid4().hex


def marked(mark):
    """The words of each live process that has the mark in its environment, by process id."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if f"{MARK}={mark}".encode() in (folder / "environ").read_bytes().split(b"\0"):
                found[int(folder.name)] = (folder / "cmdline").read_text().split("\0")[:-1]
        except OSError:
            continue
    return found


def running(mark, role):
    """The ids of the marked agents or workers."""
    return [pid for pid, words in marked(mark).items() if words[1:2] == [role]]


def variable(pid, name):
    pairs = Path(f"/proc/{pid}/environ").read_text().split("\0")
    return dict(pair.split("=", 1) for pair in pairs if pair).get(name)


def until(condition, what, seconds=60, pause_s=0.02):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(pause_s)
    return value


def assert_nothing_left(mark):
    until(lambda: not marked(mark), f"these have ended: {marked(mark)}")


def write_script(path, text):
    path.write_text("#!/bin/sh\n" + text)
    path.chmod(0o755)
    return path


class Gate:
    """A machine, for VMDIAG_ROOT, whose kernel release cannot be read until the gate is opened."""

    def __init__(self, folder):
        self.root = folder
        self.fifo = folder / "proc/sys/kernel/osrelease"
        self.fifo.parent.mkdir(parents=True)
        os.mkfifo(self.fifo)

    def open(self):
        held = os.open(self.fifo, os.O_RDWR)
        self.fifo.unlink()
        os.close(held)


class Leader:
    """vmdiag in the background. `prefix` runs it in a test's namespaces."""

    def __init__(self, *args, env=None, prefix=(), mark=None):
        self.mark = mark or new_mark()
        self.process = subprocess.Popen(
            [*map(str, prefix), VMDIAG, *map(str, args)], text=True, stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            env=environment({MARK: self.mark} | (env or {})),
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def wait_for_workers(self, count):
        until(lambda: len(running(self.mark, "worker")) == count, f"{count} workers run")

    def finish(self):
        """Waits for its end, and checks that nothing which it started is left."""
        out, err = self.process.communicate(timeout=120)
        assert_nothing_left(self.mark)
        return Run(self.process.returncode, out, err)


def lead(*args, **options):
    with Leader(*args, **options) as leader:
        return leader.finish()


def faults(run):
    return {node["name"]: node.get("fault") for node in run.result["nodes"]}


def captured(run):
    return [machine["name"] for machine in run.result["evidence"]["machines"]]
