"""Saved results, with the evidence that each figure is drawn from."""
import json
import random

RAILS = 8
GOOD_GBPS = 385


def save(path, **evidence):
    path.write_text(json.dumps({"vmdiag": "0.1.0", "format": 1, "evidence": evidence}))
    return path


def machine(name, rails=RAILS):
    return {"name": name, "ports": {"ports": [
        {"name": f"mlx5_{rail}", "device": f"mlx5_{rail}", "number": 1, "state": "active",
         "link_layer": "ethernet", "rate_gbps": 400, "mtu_bytes": 4096} for rail in range(rails)]}}


def flow(sender, receiver, rail, gbps):
    return {"from": {"node": sender, "nic": f"mlx5_{rail}"}, "rail": rail, "mtu_bytes": 4096,
            "to": {"node": receiver, "nic": f"mlx5_{rail}"}, "gbps": round(gbps, 2)}


def fleet(names, slow, lost=(), rails=RAILS):
    """A search in pairs. `slow` maps (node, rail) to its share of the good rate."""
    noise = random.Random(1)
    live = [name for name in names if name not in lost]
    suspects = sorted({name for name, _ in slow})
    good = [name for name in live if name not in suspects]
    rounds = [list(zip(live[::2], live[1::2])) + [(live[-1], live[0])] * (len(live) % 2)]
    # Both nodes of a slow pair then meet two others.
    again = [name for pair in rounds[0] if set(pair) & set(suspects) for name in pair]
    cleared = [name for name in good if name not in again]
    rounds += [list(zip(again, cleared)), list(zip(again, cleared[1:] + cleared[:1]))]
    runs = [{"tool": "vmdiag", "step": f"pairs {number}", "search_round": number,
             "concurrency": "all-at-once", "flows": [
                 flow(a, b, rail, GOOD_GBPS * noise.uniform(0.99, 1.01) *
                      min(slow.get((a, rail), 1), slow.get((b, rail), 1)))
                 for pair in pairs for a, b in (pair, pair[::-1]) for rail in range(rails)]}
            for number, pairs in enumerate(rounds, 1)]
    agents = [{"name": name} | ({"fault": "died"} if name in lost else {}) for name in names]
    return {"machines": [machine(name, rails) for name in names], "rdma_runs": runs,
            "roster": {"launcher": "slurm", "agents": agents}}


def ladder(names, shares, rails=4):
    """`shares` maps each step to what every rail reaches of the good rate."""
    runs = [{"tool": "vmdiag", "step": step, "both_directions": step == "both-directions",
             "concurrency": "one-at-a-time" if step.startswith("one") else "all-at-once",
             "load": {"operation": "write", "size_bytes": 1 << 20,
                      "source_memory": "host" if "host" in step or "target" in step else "gpu",
                      "target_memory": "host" if "host" in step or "source" in step else "gpu"},
             "flows": [flow(a, b, rail, GOOD_GBPS * share) for a, b in (names, names[::-1])
                       for rail in range(rails)]} for step, share in shares.items()]
    return {"machines": [machine(name, rails) for name in names], "rdma_runs": runs}


def series(step, nic, **growth):
    """Counters read once a second. Each list holds what one of them grew by in each."""
    seconds = len(next(iter(growth.values())))
    counters = {f"ethtool/{name}": {"values": [sum(steps[:end]) for end in range(seconds + 1)]}
                for name, steps in growth.items()}
    return {"step": step, "times_s": list(range(seconds + 1)),
            "nics": [{"name": nic, "counters": counters}]}


def sweep(gains, rounds=15):
    """`gains` maps each NAME=VALUE to its bandwidth over the baseline's."""
    noise = random.Random(2)
    settings = [{"values": []}] + [
        {"values": [dict(zip(("name", "value"), pair.split("=", 1)))]} for pair in gains]
    runs = [{"setting": number, "round": turn, "outcome": "measured", "iterations": [20],
             "time_us": [20000 / gain * noise.uniform(0.97, 1.03)]}
            for turn in range(1, rounds + 1)
            for number, gain in [(0, 1), *enumerate([1, *gains.values()])]]
    return {"collective": "all-reduce", "sizes_bytes": [1 << 30], "repeats": rounds, "ranks": 16,
            "nodes": ["node1", "node2"], "settings": settings, "runs": runs, "end": "finished"}
