"""Reads the Kubernetes manifests, the Helm chart and the Compose file, with their own tools."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import yaml

from .cluster import kubectl
from .lab import Lab
from .machine import require_conda
from .processes import Process
from .programs import ROOT

KUBERNETES = ROOT / "deploy/kubernetes"
CHART = ROOT / "deploy/helm/perfleet"
AGENT_SETTINGS = (KUBERNETES / "base/agent.ini").read_text()
SERVICE_URL = "http://perfleet-collector:7171"


def helm(version: str = "4.2.0") -> Path:
    return require_conda(f"kubernetes-helm={version}") / "bin/helm"


def render_chart(lab: Lab, values: Any, status: int = 0) -> Process:
    """Knows no cluster. It uses Helm 3, since the tests with a cluster use Helm 4."""
    home = lab.new_directory("helm")
    (home / "values.json").write_text(json.dumps(values))
    return lab.processes.run(
        [helm("3.14.4"), "template", "perfleet", CHART, "--namespace=perfleet",
         "--values=values.json", "--kube-version=1.30.0", "--kubeconfig=/dev/null"],
        status, cwd=home, env={"HOME": home})


def chart(lab: Lab, values: Any) -> list[Any]:
    return [each for each in yaml.safe_load_all(render_chart(lab, values).stdout) if each]


def kustomize(lab: Lab, variant: str) -> list[Any]:
    run = lab.processes.run([kubectl(), "kustomize", KUBERNETES / variant])
    assert not run.stderr, run
    return list(yaml.safe_load_all(run.stdout))


class Pod:
    """The template of the one DaemonSet or Deployment among the documents."""

    def __init__(self, documents: list[Any], kind: str) -> None:
        self.owner, = (document for document in documents if document["kind"] == kind)
        self.spec = self.owner["spec"]["template"]["spec"]
        self.container, = self.spec["containers"]

    def arguments(self, **variables: str) -> list[str]:
        """With each $(VARIABLE) replaced, and $$ as $."""
        return [re.sub(r"\$(\$|\((\w+)\))",
                       lambda found: variables[found[2]] if found[2] else "$", word)
                for word in self.container["args"]]


class Compose:
    """A copy of deploy/compose, without secrets at first."""

    def __init__(self, lab: Lab) -> None:
        self.processes = lab.processes
        self.program = require_conda("docker-compose") / "bin/docker-compose"
        self.directory = lab.new_directory("compose")
        shutil.copytree(ROOT / "deploy/compose", self.directory, dirs_exist_ok=True,
                        ignore=shutil.ignore_patterns(".env"))

    def make_secrets(self) -> dict[str, str]:
        self.processes.run([self.directory / "make-secrets"])
        return dict(re.findall(r"(\w+)=(.*)", (self.directory / ".env").read_text()))

    def config(self, status: int = 0) -> Process:
        return self.processes.run([self.program, "--file", self.directory / "compose.yaml",
                                   "config", "--format=json"], status)

    def model(self) -> Any:
        run = self.config()
        assert not run.stderr, run
        return json.loads(run.stdout)
