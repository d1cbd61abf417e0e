"""What several of these tests start from."""
import shutil

import pytest

from building import FAST, run
from control_plane import control_plane
from harness import ROOT, need, need_namespaces


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    need("git", "dpkg-deb")
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    folder = tmp_path_factory.mktemp("install") / "clone"
    run("git", "clone", "--quiet", "--depth=1", f"file://{ROOT}", folder)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def tarball(clone):
    need("micromamba", "busybox")
    need_namespaces()
    return run(clone / "packaging/tarball", *FAST).strip()


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as run:
        yield run
