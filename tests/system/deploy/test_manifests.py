"""The Kubernetes manifests and the Compose file, as their own tools read them.

tests/system/deploy/whole_machine/ gives them to an API server, and runs their commands.
"""

import re
from pathlib import Path

import pytest

from harness import AGENT, COLLECTOR, ROOT, workload
from harness.manifests import Compose, Pod, kustomize

pytestmark = pytest.mark.slow

PARANOID = Path("/proc/sys/kernel/perf_event_paranoid")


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


def capabilities_in(name, pattern):
    text = (ROOT / name).read_text()
    return {word.removeprefix("CAP_") for found in re.findall(pattern, text, re.MULTILINE)
            for word in found.split()}


def container_capabilities():
    return capabilities_in("docs/guide/install.md", r"--cap-add (\w+)")


def unit_capabilities(name="perfleet-agent.service"):
    return capabilities_in(f"deploy/systemd/{name}", r"^AmbientCapabilities=(.*)")


def test_the_daemon_set_and_the_manual_have_the_units_capabilities_and_perfmon(lab):
    context = Pod(kustomize(lab, "base"), "DaemonSet").container["securityContext"]
    assert set(context["capabilities"]["add"]) == container_capabilities() == {
        *unit_capabilities(), "IPC_LOCK", "PERFMON"}


@pytest.mark.parametrize("granted", [
    container_capabilities(), container_capabilities() - {"PERFMON"},
    unit_capabilities("without-sys-admin.conf")], ids=["container", "old runtime", "drop-in"])
def test_the_documented_capabilities_allow_what_root_may_record(root, processes, granted):
    def allowed(*wrapper):
        output = processes.run([*wrapper, AGENT, "check"]).stdout
        return [line for line in output.splitlines() if line.endswith(" yes")]

    if "SYS_ADMIN" not in granted and int(PARANOID.read_text()) > 2:
        pytest.skip("needs kernel.perf_event_paranoid at 2 or less")
    bounds = ",".join(["-all", *(f"+{name.lower()}" for name in granted)])
    assert allowed() == allowed("setpriv", "--inh-caps=-all", f"--bounding-set={bounds}")


def test_a_seccomp_profile_that_hides_perf_events_gets_the_cure(processes):
    refused = processes.run(workload("forbid_perf", "--absent", AGENT, "check"), status=1)
    assert "CAP_SYS_ADMIN and CAP_PERFMON" in refused.stderr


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
