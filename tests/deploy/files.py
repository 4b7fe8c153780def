"""Where the files under test are."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm" / "thinkgate"
SIDECAR = DEPLOY / "kubernetes" / "sidecar.yaml"
MONITORING = DEPLOY / "monitoring"
