"""The search for a culprit on Soft-RoCE: three nodes of two rails, in one guest."""
import pytest

from harness import guest, recorded

# Low enough for an emulated CPU on a busy machine to carry a ring's six flows.
RAIL_GBPS = 0.0015

# A node is an agent that sees only its own NICs.
SCRIPT = rf"""
. tests/lab/rails.sh
rails 3 2
limit 1500kbit n{{1,2,3}}r{{0,1}}
cat >/run/node <<'END'
export NCCL_IB_HCA=rxe${{1#node}}
shift
exec "$@"
END
search=(vmdiag rdma --all-nics --hosts 'node[1-3]' --exec 'sh /run/node {{}}'
        -s 4K -t 8 -D 1.5 --link-rate {RAIL_GBPS})

record healthy "${{search[@]}}" --json
limit 500kbit n3r1
record throttled "${{search[@]}}" --force -o $OUT/throttled.json

vmdiag rdma --force --nic rxe10,rxe20 -s 8K -t 4 -D 60 >/dev/null 2>&1 &
sent() {{ cat /sys/class/net/n1r0/statistics/tx_bytes; }}
before=$(sent)
until (($(sent) > before + 100000)); do sleep 0.2; done
record busy "${{search[@]}}"
kill $!
"""


@pytest.fixture(scope="module", name="lab")
def run_lab(tmp_path_factory):
    out = tmp_path_factory.mktemp("fleet")
    guest(SCRIPT, out)
    return out


def test_three_healthy_nodes_pass_in_pairs_and_in_a_ring(lab):
    run = recorded(lab, "healthy")
    assert run.alarms == []
    assert run.result["search"]["passed"] == "node[1-3]"
    assert [ring["ring_nodes"] for ring in run.result["search"]["rings"]] == [3]
    assert len(run.result["flows"]) == 3 * 2 * 2


def test_the_one_throttled_rail_of_the_one_node_is_named(lab):
    run = recorded(lab, "throttled")
    assert run.status == 1
    assert "passed:   node[1-2]\n" in run.out and "failed:   node3\n" in run.out
    assert max(map(len, run.out.splitlines())) <= 80

    run.out = (lab / "throttled.json").read_text()
    assert run.alarms == ["slow-rail"]
    finding = run.finding("slow-rail")
    assert (finding["nodes"], finding["subjects"]) == (["node3"], ["rxe31"])


def test_it_stops_where_a_job_is_using_the_ports(lab):
    run = recorded(lab, "busy")
    assert run.status == 3 and run.out == ""
    assert "rxe10 carries" in run.err and "--force" in run.err
