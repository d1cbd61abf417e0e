"""Commands that are run in turn on a GPU machine, each leaving its output in one folder."""
import argparse
import contextlib
import json
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent


def parser_for(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("-o", "--out", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--vmdiag", type=Path, default=HERE.parent.parent / "build/vmdiag",
                        metavar="FILE")
    parser.add_argument("--timeout", type=float, default=300, metavar="S",
                        help="for each command (default %(default)s)")
    return parser


def on_fabric(faults, *options):
    return [HERE / "run", *(word for fault in faults.split() for word in ("--fault", fault)),
            *options, "--"]


def alarms_in(result):
    return [found["id"] for found in result.get("findings", []) if found["severity"] != "note"]


def stop(process):
    """vmdiag saves its result on SIGTERM, and unshare ignores it."""
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    process.kill()
    process.wait()


class Step(NamedTuple):
    name: str
    status: object  # the exit status, or "timeout"
    seconds: float
    text: str  # what it printed, on one line
    result: dict  # NAME.json, or empty


class Runner:
    def __init__(self, arguments):
        self.folder, self.timeout = arguments.out.resolve(), arguments.timeout
        self.vmdiag = arguments.vmdiag.resolve()
        self.failed = False
        self.folder.mkdir(parents=True, exist_ok=True)

    def start(self, name, command):
        (self.folder / f"{name}.json").unlink(missing_ok=True)
        with open(self.folder / f"{name}.txt", "w") as out, \
                open(self.folder / f"{name}.log", "w") as log:
            process = subprocess.Popen([str(word) for word in command], cwd=self.folder,
                                       stdin=subprocess.DEVNULL, stdout=out, stderr=log)
        process.name, process.began = name, time.monotonic()
        return process

    def finish(self, process):
        try:
            status = process.wait(process.began + self.timeout - time.monotonic())
        except subprocess.TimeoutExpired:
            stop(process)
            status = "timeout"
        saved = self.folder / f"{process.name}.json"
        return Step(process.name, status, time.monotonic() - process.began, self.text(process),
                    json.loads(saved.read_text()) if saved.exists() else {})

    def text(self, process):
        return " ".join((self.folder / f"{process.name}.txt").read_text().split())

    def run(self, name, command):
        return self.finish(self.start(name, command))

    def tell(self, step, wrong):
        """`wrong` says what should have been, or is empty."""
        self.failed = self.failed or bool(wrong)
        print(f"{'FAIL' if wrong else 'ok':4} {step.name:22} {step.seconds:5.1f} s  "
              f"exit {step.status}  {' '.join(alarms_in(step.result)) or 'no alarm'}"
              f"{f'  ({wrong})' if wrong else ''}", flush=True)

    def expect(self, step, **conditions):
        self.tell(step, ", ".join(f"not {name.replace('_', ' ')}"
                                  for name, holds in conditions.items() if not holds))
