"""Each way to install, built from a clone by URL and run outside any checkout."""
import shutil
import subprocess

import pytest

from harness import ROOT, environment, need, need_namespaces

# These builds prove the packaging, not the optimiser.
FAST = ["-Dbuildtype=plain", "-Dwerror=true"]
EXAMPLE = "share/doc/vmdiag/examples/slow-vms"


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True,
                          env=environment(), **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def assert_diagnoses_the_example(*command, example):
    printed = run(*command, "diagnose", "--host", f"{example}/host", "--vm", f"{example}/vm",
                  status=1, cwd="/")
    assert "1. acs-direct-trans-off" in printed


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    need("git", "dpkg-deb")
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    folder = tmp_path_factory.mktemp("install") / "clone"
    run("git", "clone", "--quiet", "--depth=1", f"file://{ROOT}", folder)
    yield folder
    shutil.rmtree(folder)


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


def test_the_tarball_runs_where_there_is_only_glibc_2_28(clone, tmp_path):
    need("micromamba", "chroot")
    need_namespaces()
    tarball = run(clone / "packaging/tarball", *FAST).strip()
    glibc, = clone.glob("build/tarball/tools/*/sysroot/lib64")
    assert (glibc / "libc.so.6").resolve().name == "libc-2.28.so"
    for folder in ("lib64", "proc", "dev", "some where"):
        (tmp_path / folder).mkdir()
    for pattern in ("ld-linux*", "libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0",
                    "librt.so.1"):
        shutil.copy(next(glibc.glob(pattern)), tmp_path / "lib64")
    run("tar", "-xf", tarball, "--strip-components=1", "-C", tmp_path / "some where")
    inside = ["unshare", "-rm", "sh", "-c",
              'mount --rbind /proc "$0/proc" && mount --rbind /dev "$0/dev" && '
              'PATH=$PATH:/usr/sbin exec chroot "$0" "$@"', tmp_path, "/some where/bin/vmdiag"]
    assert_diagnoses_the_example(*inside, example=f"/some where/{EXAMPLE}")
    assert "RDMA" in run(*inside, "check", status=3)


def test_the_aarch64_build_gives_the_same_verdict(clone):
    need("qemu-aarch64")
    program = run(clone / "packaging/cross-aarch64", *FAST).strip()
    assert_diagnoses_the_example("qemu-aarch64", "-L", clone / "build/aarch64/root", program,
                                 example=clone / "examples/slow-vms")
