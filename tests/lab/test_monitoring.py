"""health and watch on a real kernel: its log, and Soft-RoCE ports that carry a job's traffic."""
import re

import pytest

from harness import guest, recorded

# Low enough for an emulated CPU on a busy machine.
RAIL_BYTES_S = 2e6 / 8

SCRIPT = """
. tests/lab/rails.sh
rails 2 1
limit 2mbit n1r0 n2r0
vmdiag rdma --force --nic rxe10,rxe20 --one-way --no-follow-up -s 8K -t 4 -D 200 >/dev/null 2>&1 &
job=$!
received() { cat /sys/class/net/n2r0/statistics/rx_bytes; }
until [ "$(received)" -gt 200000 ]; do sleep 0.2; done
record watch vmdiag watch --count 2 --interval 2
record healthy vmdiag health --json
kill $job

echo 'NVRM: Xid (PCI:0000:1a:00): 79, GPU has fallen off the bus.' >/dev/kmsg
ip -n switch link set n2r0 down
until grep -q DOWN /sys/class/infiniband/rxe20/ports/1/state; do sleep 0.2; done
record sick vmdiag health --json
"""


@pytest.fixture(scope="module", name="lab")
def run_lab(tmp_path_factory):
    out = tmp_path_factory.mktemp("monitoring")
    guest(SCRIPT, out)
    return out


def test_watch_shows_the_jobs_throughput(lab):
    rates = re.findall(r'throughput_bytes_per_second{nic="rxe20",direction="rx"} (\S+)',
                       recorded(lab, "watch").out)
    # A starved guest sends less, but the shaper lets no more through.
    assert 0.1 * RAIL_BYTES_S < float(rates[-1]) < 1.3 * RAIL_BYTES_S


def test_health_is_quiet_during_a_job(lab):
    run = recorded(lab, "healthy")
    assert run.alarms == [] and "port-down" in run.result["passed"]


def test_health_finds_an_xid_and_a_dead_port(lab):
    run = recorded(lab, "sick")
    assert run.finding("gpu-xid")["subjects"] == ["0000:1a:00.0"]
    assert run.finding("port-down")["subjects"] == ["rxe20"]
