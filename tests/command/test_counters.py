"""`vmdiag counters` on a made-up sysfs: series, Ctrl-C, commands, and many nodes."""
import itertools
import json
import signal
import subprocess

import pytest

from fake_nics import machine, write
from harness import VMDIAG, environment, vmdiag
from net_files import between

LOCAL = ("-N", 2, "--local")


@pytest.fixture
def env(tmp_path):
    for nic in ("mlx5_0", "mlx5_1"):
        for name in ("packet_seq_err", "rx_write_requests"):
            write(tmp_path / f"sys/class/infiniband/{nic}/ports/1/hw_counters/{name}", 0)
    return machine(tmp_path)


def lossy_job(root, ending="true"):
    """Each file is replaced whole, as a sample may fall at any moment."""
    folder = root / "sys/class/infiniband/mlx5_1/ports/1/hw_counters"
    return ("--", "sh", "-c", f"cd {folder}; echo 1000000 >.a$$; mv .a$$ rx_write_requests; "
            f"echo 90000 >.a$$; mv .a$$ packet_seq_err; echo said; echo warned >&2; {ending}")


def test_a_series_prints_each_interval(env):
    run = vmdiag("counters", "--seconds", 0.4, "--interval", 0.2, env=env)
    assert run.status == 0
    assert run.out.split("Counters over")[0].count("mlx5_1") == 2
    assert "idle" in run.out
    assert max(map(len, run.out.splitlines())) <= 80


def test_a_commands_output_is_passed_on(env, tmp_path):
    run = vmdiag("counters", *lossy_job(tmp_path), env=env)
    assert run.status == 1
    assert run.out.startswith("said\n") and "packet_seq_err +90000" in run.out
    assert run.err == "warned\n"


def test_with_json_the_commands_output_leaves_the_result_whole(env, tmp_path):
    run = vmdiag("counters", "--json", *lossy_job(tmp_path), env=env)
    assert run.finding("packet-loss")["subjects"] == ["mlx5_1"]
    assert "said" in run.err


@pytest.mark.parametrize("nodes", [(), LOCAL])
@pytest.mark.parametrize("ending, status", [("exit 7", 7), ("kill -TERM $$", 143)])
def test_a_commands_failure_is_passed_on(env, tmp_path, nodes, ending, status):
    run = vmdiag("counters", "--json", *nodes, *lossy_job(tmp_path, ending), env=env)
    assert (run.status, run.alarms) == (status, ["packet-loss"])


def test_a_command_keeps_its_input(env):
    assert vmdiag("counters", "--", "cat", env=env, stdin="typed\n").out.startswith("typed\n")


@pytest.mark.parametrize("nodes, status", [((), 2), (LOCAL, 127)])
def test_a_command_that_does_not_exist(env, nodes, status):
    run = vmdiag("counters", *nodes, "--", "no-such-program", env=env)
    assert run.status == status and "cannot run no-such-program" in run.err


def test_each_nodes_output_is_labelled_whole_and_harmless(env):
    run = vmdiag("counters", *LOCAL, "--", "sh", "-c", r"seq 60000; printf 'a\033b'", env=env)
    lines = [line.split(": ", 1) for line in run.out.split("\n\n")[0].splitlines()]
    for node in {node for node, _ in lines}:
        assert [text for name, text in lines if name == node] == [
            *map(str, range(1, 60001)), "a?b"]
    assert len(lines) == 2 * 60001


@pytest.mark.parametrize("nodes", [(), LOCAL])
@pytest.mark.parametrize("command, status", [
    ((), 0), (("--", "sh", "-c", "echo until Ctrl-C >&2; exec sleep 600"), 130)])
def test_ctrl_c_ends_with_a_result(env, nodes, command, status):
    with subprocess.Popen([VMDIAG, "counters", "--json", *map(str, nodes), *command], text=True,
                          env=environment(env), stdout=subprocess.PIPE,
                          stderr=subprocess.PIPE) as process:
        assert any("until Ctrl-C" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        result = json.loads(process.communicate(timeout=60)[0])
    assert process.returncode == status
    assert len(result["counters"]) == 2 * (2 if nodes else 1)


def test_two_captures_give_the_interval_between_them(env, tmp_path):
    vmdiag("capture", *LOCAL, "-o", tmp_path / "a.json", env=env)
    subprocess.run(lossy_job(tmp_path)[1:], check=True, capture_output=True)
    vmdiag("capture", *LOCAL, "-o", tmp_path / "b.json", env=env)
    run = vmdiag("counters", "--json", "--before", "a.json", "--after", "b.json", cwd=tmp_path)
    assert len(run.finding("packet-loss")["nodes"]) == 2
    assert all(row["seconds"] > 0 for row in run.result["counters"])


def test_a_saved_series_is_judged_the_same(env, tmp_path):
    first = vmdiag("counters", "--json", "-o", tmp_path / "r.json", *lossy_job(tmp_path), env=env)
    again = vmdiag("diagnose", "--json", tmp_path / "r.json")
    assert again.result["counters"] == first.result["counters"]


@pytest.mark.parametrize("nodes", [(), LOCAL])
def test_without_a_nic_it_says_so_and_still_runs_the_command(tmp_path, nodes):
    run = vmdiag("counters", *nodes, "--", "echo", "ran", env={"VMDIAG_ROOT": tmp_path})
    assert run.status == 3 and "ran" in run.out and "RDMA device" in run.out


@pytest.mark.parametrize("args, said", [
    (("--before", "x"), "go together"),
    (("--seconds", 1, "--", "true"), "not both"),
    (("--before", "x", "--after", "x", *LOCAL), "capture"),
    (("--before", "missing", "--after", "x"), "missing: No such file"),
    (("--before", "x", "--after", "x"), "x: holds no NIC counters"),
])
def test_wrong_usage(tmp_path, args, said):
    (tmp_path / "x").write_text("mlx5_0 port 1 ==> eth0 (Up)\n")
    run = vmdiag("counters", *args, cwd=tmp_path)
    assert run.status == 2 and said in " ".join(run.err.split())


def test_a_hosts_series_joins_a_guests_result(tmp_path):
    def save(name, ports, *series):
        (tmp_path / name).write_text(json.dumps({"format": 1, "vmdiag": "0", "evidence": {
            "machines": [{"name": name, "ports": ports, "counters": {"series": series}}]}}))

    def series(step, start, nic, **counters):
        return {"step": step, "start_unix_s": start, "times_s": list(range(len(counters["sent"]))),
                "nics": [{"name": nic, "counters": {
                    f"ethtool/{names[key]}": {"values": list(itertools.accumulate(values))}
                    for key, values in counters.items()}}]}

    names = {"sent": "tx_vport_rdma_unicast_bytes", "paused": "tx_prio3_pause_duration"}
    fast, slow, idle = [24 * 10**9] * 4, [15 * 10**9] * 4, [0] * 5
    mac = "02:00:00:00:01:07"
    save("guest", {"ports": [{"name": "mlx5_4", "netdev": "eth4", "is_vf": True}],
                   "netdevs": [{"name": "eth4", "mac": mac}]},
         series("host memory", 1000, "mlx5_4", sent=[0, *fast]),
         series("GPU memory", 1004, "mlx5_4", sent=[sum(fast), *slow]))
    save("host", {"ports": [], "netdevs": [{"name": "ens7", "vfs": [{"index": 3, "mac": mac}]}]},
         series("counters", 4596, "ens7", sent=idle + fast + slow + idle,
                paused=idle + [0] * 4 + [350_000] * 4 + idle))
    run = vmdiag("diagnose", "--verbose", "--host", "host", "--vm", "guest", cwd=tmp_path)
    said = " ".join(run.out.split())
    assert "guest mlx5_4 host ens7 vf 3 MAC +3600.0 s" in said
    assert 'mlx5_4 (at host:ens7) in "GPU memory"' in said and "35% of 4 s" in said
    assert "clear in: host memory" in said


def test_counters_that_a_device_keeps_outside_its_ports_bear_its_name(tmp_path):
    def snapshot(count):
        return "".join(f"/sys/class/infiniband/irdma{n}/hw_counters/ip4InOctets:{count * n}\n"
                       for n in range(2))
    series = between(tmp_path, snapshot(1), snapshot(9)).result["evidence"]["machines"][0][
        "counters"]["series"]
    assert [nic["name"] for nic in series[0]["nics"]] == ["irdma0", "irdma1"]
