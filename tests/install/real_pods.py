"""The manifests on a real control plane, with three kubelets in one guest that has no GPU.

This takes minutes, so it runs only by name: scripts/test tests/install/real_pods.py
"""
import io
import json
import re
import shutil
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import pytest
import yaml

from control_plane import MANIFESTS, from_conda, kubeconfig, small_image_packages
from harness import Run, guest, need
from nodes import faults, until

NODES = ["gpu0", "gpu1", "gpu2"]
# The guest's only way out, which QEMU leads to the API server.
API_IN_GUEST = "10.0.2.100:6443"
BRIEF = {"check": ["--quick"],
         "storage": ["--size", "1M", "--jobs", "1", "--files", "5", "--seconds", "1"]}
# What a cluster with GPUs and shared storage has already.
GIVEN = """
{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: nvidia}, handler: runc}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: shared},
 spec: {accessModes: [ReadWriteMany], capacity: {storage: 100Gi},
        hostPath: {path: /run/volume, type: DirectoryOrCreate}}}
"""


def add(archive, name, data):
    member = tarfile.TarInfo(name)
    member.size = len(data)
    archive.addfile(member, io.BytesIO(data))


def installed_by_dockerfile():
    """This machine's programs and libraries from the packages that the small image installs."""
    files = subprocess.check_output(["dpkg", "-L", *small_image_packages()], text=True).split()
    return [file for file in files if re.search(r"/bin/\w+$|\.so\.\d+$", file)]


def write_images(path, tarball, folder):
    """What the Dockerfile adds, on BusyBox and this machine's glibc in place of a base image."""
    for name in "bin", "tmp", "opt/vmdiag":
        (folder / name).mkdir(parents=True)
    subprocess.run(["tar", "-xzf", tarball, "--strip-components=1", "--exclude=share",
                    "-C", folder / "opt/vmdiag"], check=True)
    shutil.copy(shutil.which("busybox"), folder / "bin")
    for tool in "sh", "cp", "sleep":
        (folder / "bin" / tool).symlink_to("busybox")
    files = installed_by_dockerfile()
    linked = subprocess.run(["ldd", folder / "opt/vmdiag/bin/vmdiag", *files], text=True,
                            capture_output=True).stdout
    subprocess.run(["cp", "--parents", "--dereference", "--target-directory", folder,
                    *{*files, *re.findall(r"[ \t](/(?:usr/)?lib\S+)", linked)}], check=True)
    layer = subprocess.check_output(["tar", "-cC", folder, "."])
    images = {"vmdiag:0.1.0": ["vmdiag"], "vmdiag-measure:0.1.0": ["vmdiag"],
              "pause:1": ["sleep", "9999"]}
    with tarfile.open(path, "w") as archive:
        add(archive, "layer.tar", layer)
        for number, entrypoint in enumerate(images.values()):
            add(archive, f"{number}.json", json.dumps({
                "os": "linux", "architecture": "amd64",
                "config": {"Entrypoint": entrypoint, "Env": ["PATH=/opt/vmdiag/bin:/usr/bin:/bin"]},
                "rootfs": {"type": "layers", "diff_ids": [f"sha256:{sha256(layer).hexdigest()}"]}
            }).encode())
        add(archive, "manifest.json", json.dumps([
            {"Config": f"{number}.json", "RepoTags": [tag], "Layers": ["layer.tar"]}
            for number, tag in enumerate(images)]).encode())


def items(kubectl, kind):
    return json.loads(kubectl("get", kind, "-ojson"))["items"]


def start_pods(kubectl):
    kubectl("apply", "-f", "-", stdin=GIVEN)
    for name, brief in BRIEF.items():
        documents = list(yaml.safe_load_all((MANIFESTS / f"{name}.yaml").read_text()))
        documents[-1]["spec"]["template"]["spec"]["containers"][0]["command"] += [*brief, "--json"]
        kubectl("apply", "-f", "-", stdin=yaml.safe_dump_all(documents))
    for name in "node-labels", "daemonset":
        kubectl("apply", "-f", MANIFESTS / f"{name}.yaml")
    for node in NODES:
        kubectl("patch", "node", node, "--subresource=status", "-p", json.dumps({"status": {
            "capacity": {"nvidia.com/gpu": 8}, "allocatable": {"nvidia.com/gpu": 8}}}))
    # The nodes share the guest's ports, so only one can listen for Prometheus.
    kubectl("label", "node", NODES[-1], "nvidia.com/gpu.present=true")


def is_settled(pod):
    if pod["spec"]["restartPolicy"] == "Never":
        return pod["status"]["phase"] in ("Succeeded", "Failed")
    return any(status["ready"] or status["restartCount"]
               for status in pod["status"].get("containerStatuses", []))


@pytest.fixture(scope="module")
def ran(kubectl, tarball, tmp_path_factory):
    """The pods once the Jobs have ended, and the folder in which the guest left its files."""
    need("containerd", "runc", "/usr/lib/cni/bridge")
    tools = from_conda("kubelet", "kubernetes-node=1.34", "coredns")
    out = tmp_path_factory.mktemp("nodes")
    write_images(out / "images.tar", tarball, tmp_path_factory.mktemp("image"))
    (out / "config").write_text(kubeconfig(API_IN_GUEST, kubectl.token))
    forward = f"guestfwd=tcp:{API_IN_GUEST}-cmd:busybox nc 127.0.0.1 {kubectl.port}"

    def wait(condition, what):
        until(lambda: nodes.done() or condition(), what, 500, pause_s=1)
        assert not nodes.done(), nodes.result()

    with ThreadPoolExecutor(1) as pool:
        nodes = pool.submit(guest, f"tests/lab/kubelets {tools}", out, "-m", 3072, "-c", 2,
                            "-netdev", f"user,id=api,restrict=on,{forward}",
                            "-device", "virtio-net-pci,netdev=api,romfile=", seconds=900)
        try:
            wait(lambda: len(items(kubectl, "nodes")) == len(NODES), "the nodes have joined")
            start_pods(kubectl)
            wait(lambda: sum(map(is_settled, items(kubectl, "pods"))) == 2 * len(NODES) + 2,
                 "the pods have run")
            pods = items(kubectl, "pods")
        finally:
            (out / "stop").touch()
        nodes.result()
    return pods, out


def run_of(pod, out):
    """A line of the runtime's log is a time, a stream, P for a part or F for the end, and text."""
    status, = pod["status"]["containerStatuses"]
    log, = out.glob(f"pods/*_{pod['metadata']['name']}_*/{status['name']}/0.log")
    printed = {"stdout": "", "stderr": ""}
    for line in log.read_text().splitlines():
        _, stream, part, text = line.split(" ", 3)
        printed[stream] += text + "\n" * (part == "F")
    return Run(status["state"]["terminated"]["exitCode"], *printed.values())


@pytest.mark.parametrize("name, evidence", [("check", "tcp_runs"), ("storage", "storage_runs")])
def test_the_pods_of_a_job_join_and_name_their_nodes(ran, name, evidence):
    pods = sorted((pod for pod in ran[0] if pod["spec"].get("subdomain") == f"vmdiag-{name}"),
                  key=lambda pod: pod["spec"]["hostname"])
    first, *others = (run_of(pod, ran[1]) for pod in pods)
    assert list(faults(first).items()) == [(pod["spec"]["nodeName"], None) for pod in pods]
    assert sorted(faults(first)) == NODES and first.result["evidence"][evidence]
    assert [(run.status, run.out) for run in others] == [(first.status, "")] * 2


def test_the_exporter_answers_the_kubelets_probe(ran):
    exporter, = (pod for pod in ran[0] if pod["spec"]["containers"][0].get("readinessProbe"))
    status, = exporter["status"]["containerStatuses"]
    assert (status["ready"], status["restartCount"]) == (True, 0)


def test_a_node_without_gpus_is_not_labelled_as_passed(ran):
    assert "feature.node.kubernetes.io/vmdiag-health=unknown" in \
        (ran[1] / "features/vmdiag").read_text().splitlines()
