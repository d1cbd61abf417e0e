"""A real Kubernetes control plane on loopback, and the files that are given to it."""
import json
import os
import re
import secrets
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from harness import BUILD, ROOT, need
from nodes import until

MANIFESTS = ROOT / "deploy/kubernetes"
CONTROLLERS = "job,daemonset,serviceaccount,endpointslice,nodelifecycle,persistentvolume-binder"


def small_image_packages():
    stage = (MANIFESTS / "Dockerfile").read_text().split("\nFROM ")[-1]
    return re.search(r"--no-install-recommends ([\w ]+)", stage)[1].split()


def from_conda(name, *packages):
    need("micromamba")
    if not (BUILD / name / "bin").exists():
        subprocess.run(["micromamba", "create", "-qy", "-p", BUILD / name, "--override-channels",
                        "-c", "conda-forge", *packages], check=True)
    return BUILD / name


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                for _ in range(count)]


def kubeconfig(address, token):
    return json.dumps({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": f"https://{address}",
                                                  "insecure-skip-tls-verify": True}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]})


@contextmanager
def control_plane(folder):
    """Gives a function that runs kubectl. Its `port` and `token` let a kubelet in."""
    need("openssl")
    tools = from_conda("kubernetes", "kubernetes-server=1.34", "kubernetes-client=1.34", "etcd")
    token = secrets.token_hex()
    store, peer, api = free_ports(3)
    key, config = folder / "key", folder / "config"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True)
    (folder / "tokens").write_text(f"{token},test,1,system:masters\n")
    config.write_text(kubeconfig(f"127.0.0.1:{api}", token))
    env = {"PATH": f"{tools}/bin:{os.defpath}", "KUBECONFIG": str(config), "HOME": str(folder)}

    def run(*args, check=True, stdin=None):
        done = subprocess.run(["kubectl", *args], env=env, capture_output=True, text=True,
                              input=stdin)
        assert not check or (done.returncode, done.stderr) == (0, "")
        return done.stdout

    with ExitStack() as servers:
        def serve(*words):
            log = servers.enter_context((folder / f"{words[0]}.log").open("w"))
            server = subprocess.Popen(words, env=env, cwd=folder, stdout=log, stderr=log)
            servers.enter_context(server)
            servers.callback(server.kill)

        serve("etcd", "--unsafe-no-fsync", f"--listen-peer-urls=http://127.0.0.1:{peer}",
              f"--listen-client-urls=http://127.0.0.1:{store}",
              f"--advertise-client-urls=http://127.0.0.1:{store}")
        serve("kube-apiserver", f"--etcd-servers=http://127.0.0.1:{store}", f"--secure-port={api}",
              "--bind-address=127.0.0.1", "--advertise-address=192.0.2.1", "--cert-dir=certs",
              "--token-auth-file=tokens", f"--service-account-key-file={key}",
              f"--service-account-signing-key-file={key}", "--service-account-issuer=test",
              "--service-cluster-ip-range=198.51.100.0/24", "--allow-privileged")
        until(lambda: run("get", "--raw=/readyz", check=False) == "ok", "the API server runs", 180)
        serve("kube-controller-manager", f"--kubeconfig={config}", "--leader-elect=false",
              "--secure-port=0", f"--controllers={CONTROLLERS}")
        serve("kube-scheduler", f"--kubeconfig={config}", "--leader-elect=false", "--secure-port=0")
        until(lambda: run("get", "serviceaccount/default", check=False), "the controllers run", 180)
        run.port, run.token = api, token
        yield run
