"""kubectl and helm, aimed at one namespace of one cluster."""

import json
import secrets
import subprocess
from dataclasses import dataclass, replace


@dataclass
class Client:
    environment: dict  # its KUBECONFIG names the cluster
    namespace: str = "default"
    timeout: int = 120

    def command(self, tool, *arguments):
        return [tool, "--namespace", self.namespace, *arguments]

    def run(self, tool, *arguments, given=None):
        return subprocess.run(
            self.command(tool, *arguments),
            input=json.dumps(given),
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=self.timeout,
        )

    def must(self, tool, *arguments, given=None):
        result = self.run(tool, *arguments, given=given)
        # Pod Security only warns about a Deployment, and the server only warns about a deprecated field.
        assert result.returncode == 0 and "warning" not in result.stderr.lower(), result.stderr
        return result.stdout

    def objects(self, *query):
        return json.loads(self.must("kubectl", "get", *query, "-o", "json"))["items"]

    def in_new_namespace(self):
        """A client of a new namespace, at the restricted Pod Security level."""
        name = f"thinkgate-test-{secrets.token_hex(4)}"
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}
        self.must("kubectl", "create", "-f", "-", given=namespace)
        return replace(self, namespace=name)
