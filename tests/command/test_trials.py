"""`vmdiag check` tries the fixes that a job can apply, on doubles of the NICs and of NCCL."""
import pytest

from harness import vmdiag
from nodes import write_script
from paired_guest import paired_guest, real_groups, written_groups
from whole_node import whole_node

NIC_GBPS = 0.1
FULL = 2 * NIC_GBPS / 8
NO_RDMA = ["--nic", "none"]


def check(folder, env, *args, nodes=2, busbw, effects=""):
    """The nodes are `folder`/node1 and so on. It runs in `folder`/work."""
    enter = write_script(folder / "enter", 'export VD_FAKE_NODE=$1 NCCL_HOSTID=$1 '
                         f'VMDIAG_ROOT={folder}/node$1; shift; exec "$@"\n')
    (folder / "work").mkdir(exist_ok=True)
    run = vmdiag("check", "--force", "--exec", f"{enter} {{}}", "--hosts", f"[1-{nodes}]",
                 "-o", folder / "result.json", *args, cwd=folder / "work", timeout=300,
                 env={"VD_FAKE_PCIE": 50, "VD_FAKE_NCCL_NICS": 2, "VD_FAKE_NCCL_BUSBW": busbw,
                      "VD_FAKE_NCCL_EFFECTS": effects, "VD_FAKE_FREE_MIB": 150,
                      "VD_FAKE_NCCL_INSIDE": 370} | env)
    run.text = " ".join(run.out.split())
    run.out = (folder / "result.json").read_text()
    run.trials = {trial["setting"]: trial for trial in run.result.get("trials", [])}
    run.files = {path.name: path.read_text() for path in (folder / "work").iterdir()}
    return run


@pytest.fixture
def on_bare_metal(tmp_path):
    def run(*args, **options):
        for node in (1, 2):
            env = whole_node(tmp_path / f"node{node}", node=node)
        return check(tmp_path, env, "--link-rate", NIC_GBPS, *NO_RDMA, *args, **options)

    return run


def settings_in(conf):
    return [line for line in conf.splitlines() if not line.startswith("#")]


def test_a_cure_is_proven_and_one_that_gains_nothing_ranks_last(on_bare_metal):
    run = on_bare_metal("--env", "NCCL_PROTO=LL", "--env", "NCCL_IB_HCA==mlx5_0", busbw=FULL,
                        effects="NCCL_PROTO=LL:0.4")
    assert "NCCL_PROTO=Simple: proven: 0.01 to 0.025 GB/s" in run.text
    assert run.trials["NCCL_IB_HCA==mlx5_0,mlx5_1"]["text"].startswith("tried: no gain")
    assert (run.alarms[0], run.alarms[-1]) == ("nccl-setting-harmful", "wrong-nic")
    assert run.finding("wrong-nic")["trial_result"] == "no-gain"
    (name, conf), = run.files.items()
    assert settings_in(conf) == ["NCCL_PROTO=Simple"] and name in run.err
    assert "# Measured with, and jobs need too: NCCL_IB_HCA==mlx5_0\n" in conf


def test_a_fix_that_gains_nothing_writes_no_file_and_is_charged_nothing(on_bare_metal):
    run = on_bare_metal("--env", "NCCL_IB_HCA==mlx5_0", "--conf", "mine.conf", busbw=FULL / 5)
    assert not run.files and "No setting was proven" in run.err
    assert (run.alarms[0], run.alarms[-1]) == ("unexplained-loss", "wrong-nic")
    assert "finding" not in run.result["budget"]["steps"][-1]


@pytest.mark.parametrize("effect, text", [("0.3", "tried: worse"),
                                          ("refuse", "tried: NCCL fails with it")])
def test_a_fix_that_does_harm_is_no_longer_advised(on_bare_metal, effect, text):
    fix = "NCCL_IB_HCA==mlx5_0,mlx5_1"
    run = on_bare_metal("--env", "NCCL_IB_HCA==mlx5_0", busbw=FULL / 2, effects=f"{fix}:{effect}")
    assert run.trials[fix]["text"].startswith(text)
    assert f"export {fix}" not in run.text and f"Do not apply {fix} yet" in run.text


def test_a_job_that_fails_without_its_fix(on_bare_metal):
    run = on_bare_metal("--env", "NCCL_IB_HCA=mlx5_0", busbw=FULL,
                        effects="NCCL_IB_HCA=mlx5_0:refuse")
    assert run.trials["NCCL_IB_HCA==mlx5_0,mlx5_1"]["text"] == \
        "proven: from a failure to 0.025 GB/s"


def test_an_incomplete_run_names_the_file_that_it_wrote(on_bare_metal, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/job.conf").write_text("# From vmdiag check, proven together on 4 ranks.\n")
    run = on_bare_metal("--env", "NCCL_PROTO=LL", "--conf", "job.conf", busbw=FULL,
                        effects="NCCL_PROTO=LL:0.4")
    assert settings_in(run.files["job.incomplete.conf"]) == ["NCCL_PROTO=Simple"]
    assert f"The proven settings are in {tmp_path}/work/job.incomplete.conf" in run.err


def test_corruption_under_a_fix_is_reported_and_proves_nothing(on_bare_metal, tmp_path):
    (tmp_path / "given.xml").write_text("<system>given</system>")
    run = on_bare_metal("--topo-file", tmp_path / "given.xml", busbw=FULL,
                        effects="NCCL_TOPO_FILE=<given:corrupt NCCL_TOPO_FILE=<given:2")
    assert run.alarms[0] == "wrong-results" and not run.files


def test_a_healthy_cluster_gets_no_trial(on_bare_metal):
    run = on_bare_metal(busbw=FULL)
    assert not run.trials and not run.files and "fix_sweeps" not in run.result["evidence"]


@pytest.mark.parametrize("args, reason", [
    (["--quick", "--conf", "x"], "--quick tries no fixes"),
    (["--topo-file", "absent"], "--topo-file: absent: No such file"),
    (["--topo-file", "notes"], "notes has no <system>"), (["--conf", "notes"], "notes")])
def test_files_that_cannot_be_used_are_refused_before_any_work(tmp_path, args, reason):
    (tmp_path / "notes").write_text("mine\n")
    run = vmdiag("check", *args, cwd=tmp_path)
    assert run.status == 2 and reason in run.err


def test_the_founding_case(tmp_path):
    """NCCL's double gains from a file that shows switches, and then from sending via the host."""
    gpus, nics = [1, 0], [0, 1]
    for node in (1, 2):
        env = paired_guest(tmp_path / f"node{node}", gpus, nics,
                           lambda gpu, nic: 1.0 if gpu == nic else 0.5, node=node)
    env |= {"VD_FAKE_NIC_GBPS": 1, "VD_FAKE_NCCL_FLAT": 1}
    options = ["--seconds", 0.1, "--link-rate", 10]
    run = check(tmp_path, env, *options, "--conf", "job.conf", busbw=0.02,
                effects="NCCL_TOPO_FILE=<0x060400:3.25 NCCL_NET_GDR_READ=0:1.2")
    assert ("job.topo.xml: proven: 0.02 to 0.065 GB/s. NCCL_NET_GDR_READ=0: proven: 0.065 to 0.078 "
            "GB/s, as a workaround for gdr-read-slow. Together: 0.02 to 0.078 GB/s.") in run.text
    proven = f"NCCL_TOPO_FILE={tmp_path}/work/job.topo.xml"
    assert proven in run.trials
    assert run.finding("guest-topology-flat")["fix"][0]["command"] == f"export {proven}"
    assert "gdr-read-slow" in run.result["left_for_host"] and "gpu-memory-slow" not in run.alarms
    causes = [name for name in run.alarms if name != "unexplained-loss"]
    assert causes == ["guest-topology-flat", "gdr-read-slow"]
    assert set(run.result["budget"]["steps"][-1]["findings"]) == set(causes)
    assert run.files["job.conf"].splitlines()[1:] == [
        proven, "# A workaround that hides a fault: vmdiag explain gdr-read-slow",
        "NCCL_NET_GDR_READ=0"]
    assert written_groups(run.files["job.topo.xml"]) == real_groups(env, gpus, nics)
    again = vmdiag("diagnose", tmp_path / "result.json", "--json").result
    assert [trial["text"] for trial in again["trials"]] == \
        [trial["text"] for trial in run.trials.values()]

    lifted = check(tmp_path, env, *options, *NO_RDMA, "--baseline", tmp_path / "result.json",
                   "--env", proven, busbw=0.096)
    assert lifted.text.startswith("Change since") and "0.02 to 0.096 GB/s (+380%)" in lifted.text
