"""Putting thinkgate, a stand-in backend and clients on a real cluster.

All of them run in thinkgate's image, and the clients run in a pod, so the tests need only kubectl and helm.
"""

import contextlib
import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from proxy import __version__
from tests.deploy.chart import by_kind
from tests.deploy.files import CHART, SIDECAR
from tests.deploy.kubectl import Client

IMAGE = os.environ.get("CLUSTER_IMAGE", f"thinkgate:{__version__}")
INGRESS_URL = os.environ.get("INGRESS_URL")  # the controller's address, as a pod reaches it
INGRESS_CLASS = os.environ.get("INGRESS_CLASS", "")

SCRIPTS = Path(__file__).with_name("in_pod")
SCRIPTS_VOLUME = {"name": "scripts", "configMap": {"name": "scripts"}}


@dataclass
class Installed:
    """A Deployment of thinkgate, and the URL at which clients reach it."""

    cluster: Client
    name: str
    selector: str
    url: str

    def pods(self):
        return self.cluster.objects("pods", "-l", self.selector)

    def restarts(self):
        (pod,) = self.pods()
        return sum(each["restartCount"] for each in pod["status"]["containerStatuses"])

    def _clients(self, traffic, *arguments):
        program = ["python", "/scripts/clients.py", traffic, self.url, host_of(self.cluster), *arguments]
        return ["kubectl", "exec", "-i", "deployment/clients", "--", *map(str, program)]

    def send(self, traffic, *arguments):
        """How many requests had each outcome."""
        return json.loads(self.cluster.must(*self._clients(traffic, *arguments)))

    @contextlib.contextmanager
    def streaming(self, seconds):
        """Streams of this length keep starting during the block. Their outcomes are there after it."""
        command, outcomes = self.cluster.command(*self._clients("steady", seconds)), {}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=self.cluster.environment, **pipes) as process:
            assert process.stdout.readline() == "under way\n"
            yield outcomes
            outcomes |= json.loads(process.communicate()[0])

    def wait_until_served(self):
        """A Service or an ingress takes a moment to learn of a ready pod."""
        deadline = time.monotonic() + 60
        while (outcome := self.send("one")) != {"completed": 1}:
            assert time.monotonic() < deadline, outcome
            time.sleep(1)


def host_of(cluster):
    return f"{cluster.namespace}.test"


def roll_out(cluster, deployment):
    cluster.must("kubectl", "rollout", "status", f"deployment/{deployment}", "--timeout=5m")


def install_helpers(cluster):
    cluster.must("kubectl", "create", "configmap", "scripts", f"--from-file={SCRIPTS}")
    _deploy(cluster, "clients", "python", "-c", "import signal; signal.pause()")
    _deploy(cluster, "backend", "python", "/scripts/backend.py", "0.0.0.0")
    cluster.must("kubectl", "expose", "deployment/backend", "--port=8000")
    for name in ("clients", "backend"):
        roll_out(cluster, name)


def install_chart(cluster, values):
    repository, _, tag = IMAGE.rpartition(":")
    ingress = {"enabled": bool(INGRESS_URL), "className": INGRESS_CLASS, "host": host_of(cluster)}
    common = {
        "image": {"repository": repository, "tag": tag},
        "config": {"upstream": "http://backend:8000"},
        "ingress": ingress,
    }
    cluster.must("helm", "install", "thinkgate", CHART, "-f", "-", given=common | values)
    url = INGRESS_URL or "http://thinkgate"
    return Installed(cluster, "thinkgate", "app.kubernetes.io/name=thinkgate", url)


def install_sidecar(cluster):
    """The example with two workers, and with the stand-in in vLLM's place."""
    manifests = by_kind(SIDECAR.read_text())
    pod = manifests["Deployment"]["spec"]["template"]["spec"]
    (model,), (thinkgate,) = pod["initContainers"], pod["containers"]
    model |= _running("python", "/scripts/backend.py", "127.0.0.1") | {"args": [], "resources": {}}
    thinkgate |= {"image": IMAGE, "args": [*thinkgate["args"], "--workers", "2"]}
    pod["volumes"].append(SCRIPTS_VOLUME)
    for manifest in manifests.values():
        cluster.must("kubectl", "create", "-f", "-", given=manifest)
    return Installed(cluster, "qwen", "app=qwen", "http://qwen")


def _running(*command):
    return {
        "image": IMAGE,
        "command": command,
        "volumeMounts": [{"name": "scripts", "mountPath": "/scripts"}],
    }


def _deploy(cluster, name, *command):
    security = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {"name": name, "securityContext": security} | _running(*command)
    pod = {"containers": [container], "volumes": [SCRIPTS_VOLUME], "terminationGracePeriodSeconds": 1}
    labels = {"app": name}
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}
    cluster.must("kubectl", "create", "-f", "-", given=deployment)
