"""Whole fleets on the doubles of the GPU and NIC libraries: differences, folding and busy nodes."""
import json

import fake_nics
from gpu_node import gpu_node
from harness import vmdiag
from nodes import captured, lead, write_script


def test_the_node_that_differs_is_listed(tmp_path):
    for host in ("n1", "n2", "n3"):
        env = fake_nics.machine(tmp_path / host, gbps=100 if host == "n2" else 200)
    args = ["capture", "--hosts", "n[1-3]", "--exec", f"env VMDIAG_ROOT={tmp_path}/{{}}"]
    text = lead(*args, "-o", tmp_path / "fleet.json", env=env).out
    result = json.loads((tmp_path / "fleet.json").read_text())
    assert result["differences"] == [{"trait": "port_rate", "hosts": "n2", "value": "100 Gb/s",
                                      "count": 1, "usual": "200 Gb/s", "usual_count": 2}]
    assert "Nodes that differ from the rest" in text
    assert len(result["evidence"]["roster"]["nccl_versions"]) == 3


def test_equal_findings_fold_and_a_saved_fleet_is_diagnosed_again(tmp_path):
    env = gpu_node(tmp_path, ECC="0,2")
    run = lead("capture", "-N12", "--local", "--json", "-o", tmp_path / "fleet.json", env=env)
    again = vmdiag("diagnose", "--json", tmp_path / "fleet.json")
    for each in (run, again):
        assert each.alarms.count("gpu-ecc") == 1
        assert each.finding("gpu-ecc")["nodes"] == [f"local{n}" for n in range(1, 13)]
    assert captured(again) == captured(run)


def test_a_measurement_stops_at_a_busy_gpu_unless_forced(tmp_path):
    env = gpu_node(tmp_path)
    launcher = write_script(tmp_path / "launch",
                            '[ "$1" = taken ] && export VD_FAKE_BUSY=0,1; exec "$2"')
    nodes = ["--hosts", "idle,taken", "--exec", f"{launcher} {{}}"]
    run = lead("gpu", *nodes, "--size=64K", env=env)
    assert run.status == 3 and run.out == ""
    assert "running on taken:" in run.err and "GPU 0000:28:00.0 runs" in run.err
    assert "--force" in run.err
    forced = lead("gpu", *nodes, "--size=64K", "--force", "--json", env=env)
    assert all("gpu_copies" in machine for machine in forced.result["evidence"]["machines"])
    assert captured(lead("capture", *nodes, "--json", env=env)) == ["idle", "taken"]
