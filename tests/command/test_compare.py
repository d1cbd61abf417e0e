"""vmdiag compare and --baseline."""
import json
import lzma
import re

import pytest

from harness import FIXTURES, ROOT, vmdiag
from pci_machines import ISOLATING, server
from test_pci_emit import Host, slow

LOG = ROOT / "examples/slow-vms/vm/allreduce.log"


def saved(path, gbps, intervals=None, *, size=65536, acs=0x5d, settings=(), nic="mlx5_0"):
    flow = {"from": {"node": path.stem, "nic": nic}, "to": {"node": "peer", "nic": nic},
            "rail": 0, "gbps": gbps, "interval_gbps": intervals or [gbps] * 4}
    path.write_text(json.dumps({"format": 1, "vmdiag": "0.1.0", "evidence": {
        "machines": [{"name": path.stem,
                      "node": {"settings": [{"name": n, "value": v} for n, v in settings]},
                      "pci": {"functions": [{"busid": "0000:17:02.0", "acs_control": acs}]}}],
        "rdma_runs": [{"tool": "vmdiag", "load": {"operation": "write", "size_bytes": size},
                       "flows": [flow]}]}}))
    return path


def test_a_fall_is_shown_with_what_changed_though_the_names_differ(tmp_path):
    run = vmdiag("compare", "--json", saved(tmp_path / "metal.json", 196),
                 saved(tmp_path / "vm.json", 130, acs=0x1d, nic="mlx5_4",
                       settings=[("NCCL_IB_TC", "106")]))
    figure, = run.result["baseline"]["figures"]
    assert (run.status, run.alarms, figure["verdict"]) == (1, ["below-baseline"], "slower")
    assert figure["change_percent"] == pytest.approx(-33.67, abs=0.01)
    assert run.result["baseline"]["configuration"] == [
        {"name": "NCCL_IB_TC", "before": "unset", "after": "106"},
        {"name": "ACS control of 0000:17:02.0", "before": "0x5d", "after": "0x1d"}]


@pytest.mark.parametrize("gbps, intervals, verdict", [
    (180, None, "same"), (160, [100, 110, 210, 220], "same"), (230, None, "faster")])
def test_noise_and_gains_are_no_finding(tmp_path, gbps, intervals, verdict):
    run = vmdiag("compare", "--json", saved(tmp_path / "a.json", 196),
                 saved(tmp_path / "b.json", gbps, intervals))
    assert run.result["baseline"]["figures"][0]["verdict"] == verdict
    assert (run.status, run.result["passed"]) == (0, ["below-baseline"])


def test_a_rail_that_has_died_is_slower(tmp_path):
    after = json.loads(saved(tmp_path / "b.json", 196).read_text())
    flows = after["evidence"]["rdma_runs"][0]["flows"]
    flows.append({"from": {"node": "c"}, "to": {"node": "d"}, "rail": 0,
                  "fault": {"kind": "no-path"}})
    (tmp_path / "b.json").write_text(json.dumps(after))
    run = vmdiag("compare", "--json", saved(tmp_path / "a.json", 196), tmp_path / "b.json")
    assert (run.alarms, run.result["baseline"]["figures"][0]["after"]) == (["below-baseline"], 0)


def test_another_size_is_not_compared(tmp_path):
    run = vmdiag("compare", "--json", saved(tmp_path / "a.json", 196),
                 saved(tmp_path / "b.json", 20, size=512))
    assert "no measurement in common" in run.not_checked["below-baseline"]
    assert (run.status, len(run.result["baseline"]["unmatched"])) == (3, 2)


def test_tree_is_not_held_against_ring(tmp_path):
    faster = re.sub(r"(\d+) +18.96 +31.60", lambda time: f"{int(time[1]) / 1.5:.0f} 28.44 47.40",
                    LOG.read_text())
    (tmp_path / "ring.log").write_text(faster)
    (tmp_path / "tree.log").write_text(faster.replace("Ring", "Tree"))
    assert vmdiag("compare", "--json", tmp_path / "ring.log", LOG).alarms == ["below-baseline"]
    assert vmdiag("compare", "--json", tmp_path / "tree.log", LOG).alarms == []


def test_a_result_keeps_its_baseline_but_not_the_baselines_own(tmp_path):
    first, now = saved(tmp_path / "a.json", 196), saved(tmp_path / "b.json", 130)
    vmdiag("diagnose", now, "--baseline", first, "-o", tmp_path / "c.json")
    assert "below-baseline" in vmdiag("diagnose", "--json", tmp_path / "c.json").alarms
    run = vmdiag("diagnose", "--json", now, "--baseline", tmp_path / "c.json")
    assert "baseline" not in run.result["evidence"]["baseline"]
    assert "below-baseline" not in run.alarms


def host_file(path, mended, *, switches=4, size=4096):
    machine = server("hypervisor", switches)
    for nic in machine.nics[mended:]:
        nic.parent.acs = ISOLATING
    path.write_text(machine.hex(size))
    return path


def log_file(path, busbw):
    path.write_text(re.sub(
        r"(\d+) +18.96 +31.60",
        lambda time: f"{int(time[1]) * 31.6 / busbw:.0f} {busbw * 0.6:.2f} {busbw:.2f}",
        LOG.read_text()))
    return path


def result(path, *inputs):
    vmdiag("diagnose", *inputs, "-o", path)
    return path


def capture(path, *hosts, role=None):
    """Each host is its name and the file of its devices."""
    machines = []
    for name, file in hosts:
        machine, = vmdiag("pci", file, "--json", *(["--role", role] if role else [])).result[
            "evidence"]["machines"]
        machines.append(machine | {"name": name, "unnamed": False})
    path.write_text(json.dumps({"format": 1, "vmdiag": "0", "evidence": {"machines": machines}}))
    return path


def ids(run, which):
    return [finding["id"] for finding in run.result["change"][which]]


def test_every_format_opens_with_the_change(tmp_path):
    before = result(tmp_path / "before.json", "--host", host_file(tmp_path / "a", 0),
                    "--vm", log_file(tmp_path / "a.log", 65))
    now = "--host", host_file(tmp_path / "b", 4), "--vm", log_file(tmp_path / "b.log", 94)
    opening = "65 to 94 GB/s (+45%); gone: acs-direct-trans-off; changed: ACS on 4 ports"
    for command in (["compare", before, result(tmp_path / "after.json", *now)],
                    ["diagnose", *now, "--baseline", before]):
        run = vmdiag(*command, *(f"--output={tmp_path}/r.{ending}"
                                 for ending in ("md", "html", "json")))
        assert run.out.startswith("Change since")
        for text in (run.out, (tmp_path / "r.md").read_text(), (tmp_path / "r.html").read_text()):
            assert opening in " ".join(text.partition("Verdict")[0].replace("\\", "").split())
        change = json.loads((tmp_path / "r.json").read_text())["change"]
        assert change["summary"].startswith(opening) and change["figure"]["verdict"] == "faster"


@pytest.mark.parametrize("gbps, intervals, summary", [
    (210, None, "196 to 210 Gb/s (within the noise)"),
    (240, [150, 160, 300, 310], "196 to 240 Gb/s (within the noise)"),
    (240, None, "196 to 240 Gb/s (+22%)"),
    (98, None, "196 to 98 Gb/s (-50%); new: below-baseline")])
def test_a_change_within_the_noise_is_no_gain(tmp_path, gbps, intervals, summary):
    run = vmdiag("compare", "--json", saved(tmp_path / "a.json", 196),
                 saved(tmp_path / "b.json", gbps, intervals))
    assert run.result["change"]["summary"] == summary


def test_two_captures_are_judged_by_what_is_left(tmp_path):
    before, partly, mended = (host_file(tmp_path / str(count), count) for count in (0, 3, 4))
    run = vmdiag("compare", "--json", before, mended)
    assert run.result["change"]["summary"] == "gone: acs-direct-trans-off; changed: ACS on 4 ports"
    assert (run.status, run.result["outcome"]) == (0, "clean")
    run = vmdiag("compare", "--json", before, partly)
    assert run.result["change"]["summary"] == "changed: ACS on 3 ports; left: acs-direct-trans-off"
    assert (run.status, len(run.finding("acs-direct-trans-off")["subjects"])) == (1, 1)
    assert ids(vmdiag("compare", "--json", mended, before), "added") == ["acs-direct-trans-off"]
    run = vmdiag("compare", "--json", before, partly, "--ignore", "acs-direct-trans-off")
    assert (run.status, ids(run, "gone"), ids(run, "left")) == (0, [], ["acs-direct-trans-off"])


def test_a_finding_that_was_not_checked_again_is_not_gone(tmp_path):
    bad, good = host_file(tmp_path / "bad", 3), host_file(tmp_path / "good", 4)
    before = capture(tmp_path / "before.json", ("a", good), ("b", bad))
    (tmp_path / "firmware").write_text("Device #1:\nDevice: mlx5_0\nConfigurations: Next Boot\n"
                                       "   ATS_ENABLED   True(1)\n")

    def compared(*hosts, **options):
        return vmdiag("compare", "--json", before, capture(tmp_path / "b.json", *hosts, **options))

    assert ids(compared(("a", good), ("b", good)), "gone") == ["acs-direct-trans-off"]
    for run, why in [
        (compared(("a", good)), "b is not in this result"),
        (compared(("a", good), ("b", host_file(tmp_path / "short", 4, size=256))), "registers"),
        (compared(("a", good), ("b", tmp_path / "firmware")), "kind of evidence"),
        (compared(("a", good), ("b", host_file(tmp_path / "few", 3, switches=3))), "fewer devices"),
        (compared(("a", good), ("b", bad), role="bare-metal"), "another role"),
    ]:
        finding, = run.result["change"]["not_rechecked"]
        assert (ids(run, "gone"), finding["id"]) == ([], "acs-direct-trans-off")
        assert why in finding["reason"]


def test_a_slow_rail_is_gone_only_if_it_was_measured_again(tmp_path):
    def rails(name, *rates):
        flows = [{"from": {"node": a, "nic": f"mlx5_{rail}"}, "rail": rail, "gbps": gbps,
                  "to": {"node": b, "nic": f"mlx5_{rail}"}, "interval_gbps": [gbps] * 4}
                 for rail, gbps in enumerate(rates) for a, b in ("ab", "ba")]
        (tmp_path / name).write_text(json.dumps({"format": 1, "vmdiag": "0", "evidence": {
            "rdma_runs": [{"tool": "vmdiag", "load": {"operation": "write", "size_bytes": 65536},
                           "flows": flows}]}}))
        return tmp_path / name

    before = rails("a.json", 196, 196, 196, 90)
    run = vmdiag("compare", "--json", before, rails("b.json", 196, 196, 196, 196))
    assert run.result["change"]["summary"] == "90 to 196 Gb/s (+118%); gone: slow-rail"
    run = vmdiag("compare", "--json", before, rails("c.json", 196, 196, 196))
    assert (ids(run, "gone"), ids(run, "not_rechecked")) == ([], ["slow-rail"])


def test_a_fix_that_a_boot_would_lose_is_noted_beside_the_gain(tmp_path):
    for name, machine in [("before", slow("hypervisor")), ("after", server("hypervisor", 1))]:
        host = Host(tmp_path / name / "node1", machine)
        vmdiag("capture", "-o", tmp_path / f"{name}.json", env=host.env)
    text = " ".join(vmdiag("compare", "before.json", "after.json", cwd=tmp_path).out.split())
    assert "gone: acs-direct-trans-off; changed: ACS on 1 port" in text
    assert "holds only until the next boot" in text


@pytest.mark.parametrize("settings, key", [({"NCCL_IB_QPS_PER_CONNECTION": "4"}, "left"),
                                           ({}, "not_rechecked")])
def test_a_fault_behind_its_workaround_is_left(tmp_path, settings, key):
    """The later result is the earlier one's baseline alone, with nothing that could judge it."""
    before = FIXTURES / "recorded/fabric/queue-pair-cap.json.xz"
    later = json.loads(lzma.decompress(before.read_bytes()))
    sweep, = later["evidence"]["sweeps"]
    sweep["environment"] += [{"name": name, "value": value} for name, value in settings.items()]
    sweep["settings"] = sweep["settings"][:1]
    sweep["runs"] = [run for run in sweep["runs"] if not run["setting"]]
    later["evidence"]["rdma_runs"] = []
    (tmp_path / "later.json").write_text(json.dumps(later))
    change = vmdiag("compare", "--json", before, tmp_path / "later.json").result["change"]
    assert "path-collision" in [finding["id"] for finding in change[key]]
    assert ("path-collision (behind a workaround)" in change["summary"]) == bool(settings)
