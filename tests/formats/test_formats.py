"""What a release promises: its names stay, and its saved results open whole."""
import gzip
import json
from pathlib import Path

import pytest

from harness import vmdiag
from names import names

HERE = Path(__file__).parent


def test_no_released_name_is_gone():
    released = set((HERE / "names.txt").read_text().splitlines())
    assert len(released) > 500 and sorted(released - set(names())) == []


def lost(saved, read, path="evidence"):
    """The facts of `saved` that `read` lacks or has changed. It may have more."""
    if isinstance(saved, dict) and isinstance(read, dict):
        return [miss for key in saved for miss in lost(saved[key], read.get(key), f"{path}.{key}")]
    if isinstance(saved, list) and isinstance(read, list) and len(read) >= len(saved):
        return [miss for at, item in enumerate(saved)
                for miss in lost(item, read[at], f"{path}[{at}]")]
    return [] if saved == read else [path]


@pytest.mark.parametrize("sample", sorted(HERE.glob("*/*.json.gz")),
                         ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_saved_sample_opens_whole(sample):
    saved = json.loads(gzip.decompress(sample.read_bytes()))
    run = vmdiag("diagnose", "--json", sample)
    # These two describe the command that is running, and not the cluster.
    saved["evidence"].pop("inputs", None)
    for step in saved["evidence"].get("skipped", []):
        del step["asked"]
    assert lost(saved["evidence"], run.result["evidence"]) == []


def test_a_later_format_is_refused_with_the_reason():
    run = vmdiag("diagnose", "-", stdin='{"format": 999, "vmdiag": "9.0.0", "evidence": {}}')
    assert run.status == 2 and "format 999 is newer" in run.err
