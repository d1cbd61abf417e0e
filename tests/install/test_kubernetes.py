"""The manifests against a real control plane. The test plays the kubelet."""
import json
from contextlib import ExitStack

import pytest

from control_plane import MANIFESTS, free_ports, small_image_packages
from nodes import Leader, faults, until
from whole_node import whole_node

INDEX = "batch.kubernetes.io/job-completion-index"


def test_the_api_server_takes_every_manifest_without_a_warning(kubectl):
    for manifest in MANIFESTS.glob("*.yaml"):
        assert "created" in kubectl("apply", "--dry-run=server", "--validate=true", "-f", manifest)


def test_the_small_image_has_what_storage_and_the_exporter_need():
    assert {"fio", "libmicrohttpd12"} <= set(small_image_packages())


def variables(pod):
    """As a kubelet would give them to the pod's container."""
    facts = {"spec.nodeName": f"gpu{pod['metadata']['labels'][INDEX]}"} | {
        f"metadata.{kind}['{name}']": value
        for kind in ("labels", "annotations") for name, value in pod["metadata"][kind].items()}
    return {row["name"]: row.get("value") or facts[row["valueFrom"]["fieldRef"]["fieldPath"]]
            for row in pod["spec"]["containers"][0]["env"]} | {"KUBERNETES_SERVICE_HOST": "unused"}


@pytest.mark.parametrize("name, brief, evidence", [
    ("check", ["--quick", "--nic", "none"], "sweeps"),
    ("storage", ["--size", "1M", "--jobs", 1, "--files", 5, "--seconds", 1], "storage_runs")])
def test_the_pods_of_a_job_join_and_name_their_nodes(kubectl, tmp_path, name, brief, evidence):
    def pods():
        found = json.loads(kubectl("get", "pods", "-ojson", f"-ljob-name=vmdiag-{name}"))["items"]
        return len(found) == 3 and sorted(found, key=lambda pod: pod["metadata"]["labels"][INDEX])

    kubectl("apply", "-f", MANIFESTS / f"{name}.yaml")
    made = until(pods, "the Job has its pods")
    first = made[0]
    service = json.loads(kubectl("get", "service", first["spec"]["subdomain"], "-ojson"))["spec"]
    assert service["selector"].items() <= first["metadata"]["labels"].items()
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_ports(1)[0]}
    with ExitStack() as running:
        ranks = []
        for node, pod in enumerate(made, 1):
            env = variables(pod)
            assert env["MASTER_ADDR"] == "{hostname}.{subdomain}".format(**first["spec"])
            words = [tmp_path if word == "/volume" else word
                     for word in pod["spec"]["containers"][0]["command"][1:]]
            machine = whole_node(tmp_path / f"root{node}", node=node) | {"VD_FAKE_NODE": node}
            ranks.append(running.enter_context(
                Leader(*words, *brief, "--force", "--json", env=machine | env | meeting)))
        runs = [rank.finish() for rank in ranks]
    assert faults(runs[0]) == dict.fromkeys(["gpu0", "gpu1", "gpu2"])
    assert runs[0].result["evidence"][evidence] and len({run.status for run in runs}) == 1
