"""vmdiag check on Soft-RoCE: healthy runs give no warning, and each fault is ranked first."""
import pytest

from harness import guest, recorded

RAIL_GBPS = 0.004
HEALTHY_RUNS = 10

PREAMBLE = f"""
. tests/lab/rails.sh
check() {{
    local name=$1
    shift
    record "$name" vmdiag check --json --force --quick --link-rate {RAIL_GBPS} "$@"
}}
"""

HEALTHY = f"""
rails 2 2
limit 4mbit n{{1,2}}r{{0,1}}
for run in $(seq {HEALTHY_RUNS}); do check healthy$run; done
record transports vmdiag transports --json --force --seconds 0.5 --nic rxe10,rxe20
"""

FAULTS = """
rails 2 3
all=$(echo n{1,2}r{0,1,2})
limit 4mbit $all

limit 1500kbit n2r1
check slow-rail -N 2 --local
limit 4mbit n2r1

share_uplink uplink 6mbit n2r{0,1,2}
check shared-uplink -N 2 --local
unshare_uplink n2r{0,1,2}

ip -n switch link set n2r2 mtu 1500
check mtu-mismatch -N 2 --local
ip -n switch link set n2r2 mtu 4200

check gid-wrong --env NCCL_IB_GID_INDEX=7

record memlock-low setpriv --bounding-set -ipc_lock prlimit --memlock=16384 \\
    vmdiag check --json --force --quick

ip -n switch link set n2r2 down
check port-down -N 2 --local
"""


@pytest.fixture(scope="module", name="healthy")
def run_healthy(tmp_path_factory):
    out = tmp_path_factory.mktemp("healthy")
    guest(PREAMBLE + HEALTHY, out)
    return out


@pytest.fixture(scope="module", name="faulty")
def run_faulty(tmp_path_factory):
    out = tmp_path_factory.mktemp("faulty")
    guest(PREAMBLE + FAULTS, out)
    return out


@pytest.mark.parametrize("number", range(1, HEALTHY_RUNS + 1))
def test_a_healthy_run_gives_no_warning(healthy, number):
    run = recorded(healthy, f"healthy{number}")
    assert (run.alarms, run.status) == ([], 0), run.result["budget"]
    assert [step["step"] for step in run.result["budget"]["steps"]] == \
        ["ceiling", "one-nic-host", "all-nics-host", "both-directions"]
    assert "unexplained-loss" in run.result["passed"]


def test_transports_measures_rdma_at_the_rails_rate(healthy):
    row, = recorded(healthy, "transports").result["transports"]
    assert (row["transport"], row["reachable"], row["mtu_bytes"]) == ("rdma-host", True, 4096)
    assert row["unbound_gbps"] == pytest.approx(RAIL_GBPS, rel=0.3)


@pytest.mark.parametrize("fault", ["slow-rail", "shared-uplink", "mtu-mismatch",
                                   "gid-wrong", "memlock-low", "port-down"])
def test_the_fault_is_ranked_first(faulty, fault):
    assert recorded(faulty, fault).alarms[:1] == [fault]


def test_the_budget_puts_the_fall_at_the_step_that_meets_the_fault(faulty):
    steps = recorded(faulty, "shared-uplink").result["budget"]["steps"]
    largest = max(steps, key=lambda step: step["fall_gbytes_s"])
    assert (largest["step"], largest["finding"]) == ("all-nics-host", "shared-uplink")
