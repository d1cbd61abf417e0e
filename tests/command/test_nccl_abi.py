"""Holds vmdiag's own declarations of NCCL against nccl.h, where this machine has one."""
import os
import re
import shutil
from pathlib import Path

from harness import ROOT
from test_gpu_abi import body_of, complaints

HOMES = [os.environ.get("NCCL_HOME"), os.environ.get("CUDA_HOME"), "/usr/local/cuda", "/usr"]


def found(header):
    paths = (Path(home, "include", header) for home in HOMES if home)
    return next((path for path in paths if path.exists()), None)


if found("nccl.h") and found("cuda_runtime.h") and shutil.which("c++"):
    def test_nccl_declarations_match_the_header():
        ours = ROOT / "src/nccl/abi.h"
        body = body_of(ours, "vd_nccl_abi")
        calls = re.findall(r"\(\*(nccl\w+)\)", body)
        constants = re.findall(r"^\t(VD_NCCL_(\w+)) =", ours.read_text(), re.M)
        assert len(calls) == body.count(";") and constants

        checks = [f"using check_{name} = decltype(same_call(vd_nccl_abi::{name}, {name}));"
                  for name in calls]
        checks += [f"static_assert((long){name} == (long)nccl{words.title().replace('_', '')});"
                   for name, words in constants]
        folder, includes = found("cuda_runtime.h").parent, [found("nccl.h"), ours]
        assert complaints(folder, includes, checks) == ""

        wrong = "using wrong = decltype(same_call(vd_nccl_abi::ncclSend, ncclAllGather));"
        assert "same_call" in complaints(folder, includes, [wrong])
