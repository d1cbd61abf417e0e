"""vmdiag transports between two network namespaces, and on the GPU doubles."""
import json
import subprocess

import pytest

from harness import ROOT, VMDIAG, Run, environment, need, need_namespaces, vmdiag
from whole_node import whole_node


def between_two_hosts(setup):
    need("ip", "tc")
    need_namespaces()
    done = subprocess.run(["unshare", "-rmn", ROOT / "tests/two_hosts.sh", setup, VMDIAG,
                           "transports", "--hosts", "a,b", "--exec", "ip netns exec {}",
                           "--interface", "eth0", "--seconds", "1", "--force", "--json"],
                          capture_output=True, text=True, env=environment(), timeout=120)
    return Run(done.returncode, done.stdout, done.stderr)


def tcp_row(run):
    row, = (row for row in run.result["transports"] if row["transport"] == "tcp")
    return row


def test_tcp_shows_a_limited_links_rate_and_its_mtu():
    run = between_two_hosts("tc qdisc add dev to-b root tbf rate 50mbit burst 64k latency 50ms")
    row = tcp_row(run)
    assert (row["path"], row["reachable"], row["mtu_bytes"]) == ("eth0", True, 9000)
    assert row["unbound_gbps"] == pytest.approx(0.05, rel=0.2)
    assert "mtu-mismatch" not in run.alarms


def test_a_hop_that_drops_large_packets_in_silence_is_found():
    run = between_two_hosts("ip link set to-b mtu 1500")
    # A bridge lets a frame with room for a VLAN tag through.
    assert 1500 <= tcp_row(run)["mtu_bytes"] <= 1504
    assert run.finding("mtu-mismatch")["severity"] == "error"


def test_a_rail_that_carries_nothing_is_not_reached():
    run = between_two_hosts("ip link set to-b nomaster")
    assert run.status == 3 and tcp_row(run)["reachable"] is False


def test_one_node_compares_rdma_on_both_memories_and_its_gpus(tmp_path):
    run = vmdiag("transports", "--json", "--force", "--seconds", 0.1, "--copy-size", "64K",
                 env=whole_node(tmp_path))
    rows = {row["transport"]: row for row in run.result["transports"]}
    assert set(rows) - {"nvlink", "gpu-pcie"} == {"rdma-host", "rdma-gpu"} and len(rows) == 3
    assert all(row["unbound_gbps"] > 0 for row in rows.values())


def test_ends_that_both_fit_a_full_packet_may_differ(tmp_path):
    def alarms(mtu):
        run = {"from": {"name": "eth0", "mtu_bytes": 9000}, "from_node": "a", "to_node": "b",
               "to": {"name": "eth0", "mtu_bytes": mtu}, "path_mtu_bytes": mtu}
        (tmp_path / "r.json").write_text(json.dumps(
            {"format": 1, "vmdiag": "0", "evidence": {"tcp_runs": [run]}}))
        return vmdiag("diagnose", "--json", tmp_path / "r.json").alarms

    assert (alarms(4200), alarms(1500)) == ([], ["mtu-mismatch"])
