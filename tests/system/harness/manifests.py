"""Reads the Kubernetes manifests and the Compose file of deploy/, with their own tools."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import yaml

from .lab import Lab
from .machine import require_conda
from .processes import Process
from .programs import ROOT

KUBERNETES = ROOT / "deploy/kubernetes"
AGENT_SETTINGS = (KUBERNETES / "base/agent.ini").read_text()
SERVICE_URL = "http://perfleet-collector:7171"


def kubectl() -> Path:
    return require_conda("kubernetes-client") / "bin/kubectl"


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
        """With each $(VARIABLE) replaced."""
        return [re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], word)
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
