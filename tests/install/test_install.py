"""Each way to install, built from a clone by URL and run outside any checkout."""
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

from building import FAST, run
from harness import ROOT, environment, need

EXAMPLE = "share/doc/vmdiag/examples/slow-vms"
MOST_UNPACKED_BYTES = 15_000_000
PYTHON = "/usr/bin/python3"
UNPRIVILEGED = [] if os.geteuid() else "setpriv --reuid=65534 --regid=65534 --clear-groups".split()


def assert_diagnoses_the_example(*command, example):
    printed = run(*command, "diagnose", "--host", f"{example}/host", "--vm", f"{example}/vm",
                  status=1, cwd="/")
    assert "1. acs-direct-trans-off" in printed


@pytest.fixture(scope="module")
def deb(clone):
    return run(clone / "packaging/deb", *FAST).strip()


def test_meson_installs_the_program_and_its_manual(clone, deb, tmp_path):
    run("meson", "install", "-C", clone / "build/deb", "--destdir", tmp_path)
    for path in ("man/man1/vmdiag.1", "bash-completion/completions/vmdiag",
                 "zsh/site-functions/_vmdiag", "vmdiag/result.schema.json"):
        assert (tmp_path / "usr/share" / path).stat().st_size > 1000
    assert_diagnoses_the_example(tmp_path / "usr/bin/vmdiag", example=tmp_path / "usr" / EXAMPLE)


def test_the_deb_needs_no_rdma_library(deb, tmp_path):
    depends = run("dpkg-deb", "--field", deb, "Depends")
    assert "libpci3" in depends and "libibverbs" not in depends
    assert "Inst vmdiag" in run("apt-get", "install", "--simulate", "--reinstall", deb)
    run("dpkg-deb", "--extract", deb, tmp_path)
    assert_diagnoses_the_example(tmp_path / "usr/bin/vmdiag", example=tmp_path / "usr" / EXAMPLE)


@pytest.fixture(scope="module")
def wheel(clone, tarball):
    return Path(run(clone / "packaging/wheel", tarball).strip())


class OldMachine:
    """A root folder with glibc 2.28 and BusyBox, which belongs to a user who is not root."""

    def __init__(self, root, glibc):
        self.root = root
        assert (glibc / "libc.so.6").resolve().name == "libc-2.28.so"
        for folder in ("bin", "lib64", "proc", "dev", "tmp", "some where"):
            (root / folder).mkdir(parents=True)
        for pattern in ("ld-linux*", "libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0",
                        "librt.so.1"):
            shutil.copy(next(glibc.glob(pattern)), root / "lib64")
        shutil.copy(shutil.which("busybox"), root / "bin")
        for tool in ("sh", "sed", "base64", "mktemp", "chmod", "rm", "env", "id"):
            (root / "bin" / tool).symlink_to("busybox")
        if UNPRIVILEGED:
            run("chown", "-Rh", "65534:65534", root)
        # The mounts take a namespace's root, which the second unshare gives up.
        self.enter = [*UNPRIVILEGED, "unshare", "-rm", "sh", "-c",
                      'mount --rbind /proc "$0/proc" && mount --rbind /dev "$0/dev" && exec '
                      'unshare --map-user=1000 --map-group=1000 --root="$0" '
                      '/bin/env -i PATH=/bin "$@"', str(root)]


@pytest.fixture
def machine(clone, tarball):
    glibc, = clone.glob("build/tarball/tools/*/sysroot/lib64")
    # Only its owner may enter pytest's own folder.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield OldMachine(Path(folder), glibc)


@pytest.fixture
def unpacked(machine, tarball):
    """The command that runs the tarball's vmdiag on the machine."""
    run("tar", "-xf", tarball, "--strip-components=1", "-C", machine.root / "some where")
    return [*machine.enter, "/some where/bin/vmdiag"]


def shipped_in_a_capture(*command, hosts):
    """Whether each agent was sent a copy. A worker under each has collected its node's facts."""
    done = subprocess.run([*map(str, command), "capture", "--json", *hosts], cwd="/", text=True,
                          capture_output=True, env=environment(), timeout=120)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    evidence = json.loads(done.stdout)["evidence"]
    kernels = {each["node"]["kernel_release"] for each in evidence["machines"]}
    assert kernels == {platform.release()}
    return [agent["shipped"] for agent in evidence["roster"]["agents"]]


def test_the_tarball_runs_where_there_is_only_glibc_2_28(machine, unpacked):
    assert run(*machine.enter, "id", "-u") == "1000\n"
    assert_diagnoses_the_example(*unpacked, example=f"/some where/{EXAMPLE}")
    assert "RDMA" in run(*unpacked, "check", status=3)
    assert re.fullmatch(r"[\d.]+\+[0-9a-f]{16,}\n", run(*unpacked, "agent", "--build"))


def test_a_containers_own_libraries_do_not_replace_the_tarballs(machine, unpacked):
    for library in (machine.root / "some where/libexec/vmdiag").iterdir():
        (machine.root / "tmp" / library.name).write_text("another release")
    run("tar", "-czf", machine.root / "tmp/host.tgz", "-C", ROOT / "examples/slow-vms", "host")
    assert "acs-direct-trans-off" in run(*machine.enter, "LD_LIBRARY_PATH=/tmp", unpacked[-1],
                                         "diagnose", "--host", "/tmp/host.tgz", "--vm",
                                         f"/some where/{EXAMPLE}/vm", status=1)


def test_the_tarball_opens_archives_without_libcrypto(clone, machine, unpacked):
    def pack(name, *options):
        run(clone / "build/tarball/tools/bin/bsdtar", "-caf", machine.root / name, *options,
            "-C", ROOT / "examples/slow-vms", "host")
        return f"/{name}"

    for ending in ("tar.gz", "tar.xz", "tar.zst", "tar.bz2", "zip"):
        assert "acs-direct-trans-off" in run(*unpacked, "diagnose", "--host", pack(f"a.{ending}"),
                                             "--vm", f"/some where/{EXAMPLE}/vm", status=1)
    for cipher in ("aes256", "zipcrypt"):
        locked = pack("locked.zip", "--options", f"zip:encryption={cipher}", "--passphrase", "x")
        said = run(*unpacked, "diagnose", locked, status=2, stderr=subprocess.STDOUT)
        assert "locked.zip" in said and "Passphrase required" in " ".join(said.split())


def test_the_tarball_says_where_xml_is_in_an_encoding_that_it_cannot_read(machine, unpacked):
    (machine.root / "topo.xml").write_text(
        '<?xml version="1.0" encoding="Shift_JIS"?>\n<system version="1">\n'
        '<cpu numaid="0" vendor="\u65e5\u672c"/>\n</system>\n', encoding="shift_jis")
    said = run(*unpacked, "topo", "/topo.xml", status=2, stderr=subprocess.STDOUT)
    assert "topo.xml: line 3: malformed XML" in said and "encoding" in said


def test_the_wheel_holds_the_tarballs_files_and_both_are_small(tarball, wheel):
    with tarfile.open(tarball) as tar, zipfile.ZipFile(wheel) as zipped:
        files = {each.name.split("/", 1)[1]: tar.extractfile(each).read()
                 for each in tar if not each.isdir()}
        in_wheel = {name: zipped.read(name) for name in zipped.namelist()}
    assert sum(map(len, files.values())) < MOST_UNPACKED_BYTES
    assert sum(map(len, in_wheel.values())) < MOST_UNPACKED_BYTES
    assert files == {name.split("/", 2)[2]: content for name, content in in_wheel.items()
                     if ".data/data/" in name}
    licenses = "share/doc/vmdiag/licenses/"
    table = files[f"{licenses}BUNDLED.md"].decode()
    listed = {name for row in table.splitlines() if row.startswith("| `")
              for name in re.findall("`(.*?)`", row.split("|")[1])}
    assert listed == {re.sub(r"-\d.*", "", name.removeprefix(licenses)) for name in files
                      if name.startswith(licenses)} - {"BUNDLED.md"}


def test_the_wheel_asks_for_no_more_than_its_tag_promises(wheel, tmp_path):
    assert wheel.name.endswith(f"-py3-none-manylinux_2_28_{platform.machine()}.whl")
    run(PYTHON, "-m", "wheel", "unpack", "--dest", tmp_path, wheel)  # checks the RECORD
    top, = tmp_path.glob("*/*.data/data")
    needs = run("readelf", "-V", top / "bin/vmdiag", *top.glob("libexec/vmdiag/*"))
    assert max(map(int, re.findall(r"Name: GLIBC_2\.(\d+)", needs))) <= 28


def test_pip_installs_the_wheel_without_root_and_it_runs_on_glibc_2_28(wheel, machine):
    venv = machine.root / "some where/venv"
    run(*UNPRIVILEGED, PYTHON, "-m", "venv", "--without-pip", venv, cwd="/")
    run(*UNPRIVILEGED, PYTHON, "-m", "pip", "--isolated", "--python", venv / "bin/python",
        "install", "--no-index", "--no-cache-dir", shutil.copy(wheel, machine.root), cwd="/")
    assert (venv / "bin/vmdiag").stat().st_uid != 0
    assert ".TH" in (venv / "share/man/man1/vmdiag.1").read_text()
    inside = [*machine.enter, "/some where/venv/bin/vmdiag"]
    assert_diagnoses_the_example(*inside, example=f"/some where/venv/{EXAMPLE}")
    assert shipped_in_a_capture(*inside, hosts=["-N", "2", "--local"]) == [False, False]

    # Seen from outside, the machine is a node that lacks vmdiag. The copy that it is sent runs
    # from a folder in /tmp, and must not look for its libraries beside that.
    (machine.root / "tmp/libexec/vmdiag").mkdir(parents=True)
    (machine.root / "tmp/libexec/vmdiag/libm.so.6").write_text("someone else's file")
    launcher = shlex.join([*machine.enter, "NODE={}"])
    assert shipped_in_a_capture(venv / "bin/vmdiag",
                                hosts=["--hosts", "a", "--exec", launcher]) == [True]


def test_the_aarch64_build_gives_the_same_verdict(clone):
    need("qemu-aarch64")
    program = run(clone / "packaging/cross-aarch64", *FAST).strip()
    assert_diagnoses_the_example("qemu-aarch64", "-L", clone / "build/aarch64/root", program,
                                 example=clone / "examples/slow-vms")
