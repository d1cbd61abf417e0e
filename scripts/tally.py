"""Adds up JUnit files into one closing line, and fails if anything failed or nothing ran."""
import argparse
import os
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "passed" if case.find("skipped") is None else "skipped"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--status", type=int, default=0, help="the runners' own exit status")
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()
    counts: Counter[str] = Counter()
    for path in args.files:
        if path.exists():
            counts.update(outcome(case) for case in ElementTree.parse(path).iter("testcase"))
        else:
            counts["failed"] += 1
    if os.environ.get("CI"):
        counts["failed"] += counts.pop("skipped", 0)
    # A leak is reported after a program's last test has passed.
    failed = max(counts["failed"], int(args.status != 0))
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {failed} failed{skipped}")
    return int(failed > 0 or counts["passed"] == 0)


if __name__ == "__main__":
    sys.exit(main())
