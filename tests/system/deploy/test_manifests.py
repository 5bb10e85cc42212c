"""The Kubernetes manifests and the Compose file, as their own tools read them.

tests/system/deploy/whole_machine/ gives them to an API server, and runs their commands.
"""

import re

import pytest

from harness import COLLECTOR
from harness.manifests import Compose, Pod, kustomize

pytestmark = pytest.mark.slow


def flags(arguments):
    return {word.split("=")[0] for word in arguments}


@pytest.fixture(scope="module")
def collector_flags(module_lab):
    return set(re.findall(r"--[\w-]+", module_lab.processes.run([COLLECTOR, "--help"]).stdout))


@pytest.mark.parametrize("variant, replicas, claims", [("base", 1, 1), ("fleet", 3, 0)])
def test_kustomize_builds_this_versions_pods(lab, collector_flags, variant, replicas, claims):
    documents = kustomize(lab, variant)
    agent, collector = Pod(documents, "DaemonSet"), Pod(documents, "Deployment")
    version = lab.processes.run([COLLECTOR, "--version"]).stdout.split()[1]
    for pod in (agent, collector):
        assert pod.container["image"].endswith(f":{version}")
    assert flags(collector.container["args"]) <= collector_flags
    assert collector.owner["spec"]["replicas"] == replicas
    assert [document["kind"] for document in documents].count("PersistentVolumeClaim") == claims


def test_compose_asks_for_secrets_and_then_accepts_the_file(lab, collector_flags):
    compose = Compose(lab)
    assert "run deploy/compose/make-secrets" in compose.config(status=1).stderr
    secrets = compose.make_secrets()
    assert len(set(secrets.values())) == 4 and compose.make_secrets() == secrets
    assert (compose.directory / ".env").stat().st_mode & 0o777 == 0o600

    services = compose.model()["services"]
    assert flags(services["collector-3"]["command"]) <= collector_flags
    published = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert list(published) == ["nginx"] and published["nginx"][0]["host_ip"] == "127.0.0.1"
