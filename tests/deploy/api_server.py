"""A real kube-apiserver and etcd on loopback. There are no controllers and no nodes, so no pod ever runs."""

import contextlib
import json
import os
import secrets
import subprocess

from tests.deploy.kubectl import Client
from tests.support.process import free_port, started, wait_for_port, wait_until


@contextlib.contextmanager
def api_server(folder):
    store_port, port, token = free_port(), free_port(), secrets.token_hex()
    store, peer = f"http://127.0.0.1:{store_port}", f"http://127.0.0.1:{free_port()}"
    key = folder / "accounts.key"
    subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    _write_kubeconfig(folder, port, token)
    etcd = [
        "etcd",
        f"--data-dir={folder}/etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
        f"--initial-advertise-peer-urls={peer}",
        f"--initial-cluster=default={peer}",
    ]
    apiserver = [
        "kube-apiserver",
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",  # the reconciler refuses a loopback address
        f"--secure-port={port}",
        f"--cert-dir={folder}",
        f"--token-auth-file={folder}/tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://127.0.0.1",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-cluster-ip-range=10.96.0.0/24",  # only written into Services; nothing connects to it
    ]
    # The client sees only this server's kubeconfig, and none of the user's own settings.
    client = Client({"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": f"{folder}/kubeconfig"})
    log = folder / "apiserver.log"
    with started(etcd, folder / "etcd.log"):
        wait_for_port(store_port)
        with started(apiserver, log) as process:

            def ready():
                assert process.poll() is None, log.read_text()
                return client.run("kubectl", "get", "--raw", "/readyz").returncode == 0

            wait_until(ready, "kube-apiserver", seconds=120)
            yield client


def _write_kubeconfig(folder, port, token):
    server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": f"{folder}/apiserver.crt"}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").touch(mode=0o600)
    (folder / "kubeconfig").write_text(json.dumps(config))
