"""Values that switch on each optional part of the chart, and what they render."""

import json
import subprocess

import yaml

from tests.deploy.files import CHART

UPSTREAM = ["--set", "config.upstream=http://model:8000"]
VALUES = {
    "defaults": {},
    "ingress": {
        "replicas": 2,
        "config": {"store": "none", "max_budget": 2_000_000, "workers": 2},
        "ingress": {"enabled": True, "host": "llm.example", "tlsSecret": "tls"},
        "exposeOllamaApi": True,
    },
    "gateway": {
        "autoscaling": {"enabled": True},
        "secret": {"name": "keys", "hasStore": True},
        "httpRoute": {"enabled": True, "parentRefs": [{"name": "public"}], "hostnames": ["llm.example"]},
    },
    "monitored": {
        "secret": {"name": "keys", "hasMetricsKey": True},
        "podMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    },
    "probes": {
        "startupProbe": {"httpGet": {"path": "/readyz"}, "failureThreshold": 600},
        "livenessProbe": {"tcpSocket": {"port": "http"}},
    },
    "reloading": {"watchConfig": True},
    "extras": {
        "image": {"repository": "registry.example/thinkgate", "pullSecrets": [{"name": "pull"}]},
        "maxUnavailable": "25%",
        "podAnnotations": {"example.com/team": "search"},
        "extraVolumes": [{"name": "ca", "configMap": {"name": "ca"}}],
        "extraVolumeMounts": [{"name": "ca", "mountPath": "/etc/ca", "readOnly": True}],
    },
}


def render(values):
    command = ["helm", "template", "test", CHART, *UPSTREAM, "-f", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def by_kind(text):
    return {manifest["kind"]: manifest for manifest in yaml.safe_load_all(text) if manifest}


def manifests_for(values):
    rendered = render(values)
    assert rendered.returncode == 0, rendered.stderr
    return by_kind(rendered.stdout)
