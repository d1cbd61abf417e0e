"""Which NCCL gets measured, where a machine has several."""
import json
import shutil
import subprocess

import pytest

from harness import DOUBLES, VMDIAG, environment, need, vmdiag

SWEEP = ("nccl-sweep", "-N2", "--local", "-b", "64K", "--iters", 2, "--vary", "X=1")
WHEEL = "lib/python3.12/site-packages/nvidia/nccl/lib"


@pytest.fixture
def env(tmp_path):
    """The double of NCCL is on the loader's path, and that of CUDA in CUDA_HOME."""
    for folder in ("proc", "system", "cuda"):
        (tmp_path / folder).mkdir()
    (tmp_path / "system/libnccl.so.2").symlink_to(DOUBLES / "libnccl.so")
    (tmp_path / "cuda/lib64").symlink_to(DOUBLES)
    return {"LD_LIBRARY_PATH": tmp_path / "system", "CUDA_HOME": tmp_path / "cuda",
            "VMDIAG_ROOT": tmp_path, "VD_FAKE_PCIE": 50, "VD_FAKE_GPUS": 1, "PATH": tmp_path}


def other_nccl(folder, version):
    """A library that has a version of its own, and takes all else from the double."""
    need("cc")
    folder.mkdir(parents=True)
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", folder / "libnccl.so.2",
                    "-Wl,--no-as-needed", f"-L{DOUBLES}", "-lnccl"], check=True, text=True,
                   input=f"int ncclGetVersion(int *v) {{ *v = {version}; return 0; }}")


def test_nccl_home_beats_the_systems_library(tmp_path, env):
    (tmp_path / "lib").mkdir()
    own = shutil.copy(DOUBLES / "libnccl.so", tmp_path / "lib/libnccl.so.2")
    run = vmdiag(*SWEEP, "--json", env=env | {"NCCL_HOME": tmp_path, "NCCL_VERSION": "2.1.0-1"})
    [sweep] = run.result["evidence"]["sweeps"]
    assert sweep["nccl_library"] == str(own)
    assert "NCCL_VERSION" not in run.out


def test_another_version_in_the_python_environment_is_named(tmp_path, env):
    other_nccl(tmp_path / "venv" / WHEEL, 22105)
    env |= {"VIRTUAL_ENV": tmp_path / "venv"}
    assert "PyTorch would run: 2.21.5," in " ".join(vmdiag(*SWEEP, env=env).out.split())
    same = vmdiag(*SWEEP, "--json", env=env | {"VD_FAKE_NCCL_VERSION": 22105})
    assert "python_nccl" not in same.result["evidence"]["sweeps"][0]


@pytest.mark.parametrize("by_torchrun, version", [(True, 22105), (False, 22803)])
def test_under_torchrun_the_nccl_of_its_python_is_measured(tmp_path, env, by_torchrun, version):
    """The environment is not active: only the launcher's own path tells of it."""
    other_nccl(tmp_path / "venv" / WHEEL, 22105)
    if by_torchrun:
        env |= {"TORCHELASTIC_RUN_ID": "none", "LOCAL_WORLD_SIZE": 1, "WORLD_SIZE": 1, "RANK": 0,
                "LOCAL_RANK": 0}
    done = subprocess.run([tmp_path / "venv/bin/python3", "-c", '"$@"; exit', "sh", VMDIAG,
                           *map(str, SWEEP), "--json"], executable="/bin/sh",
                          env=environment(env), capture_output=True, text=True)
    assert json.loads(done.stdout)["evidence"]["sweeps"][0]["nccl_version"] == version
