"""The Kubernetes manifests, the Helm chart and the Compose file, as their own tools read them.

tests/system/cluster/deploy_cases.py gives them to an API server, and
tests/system/deploy/whole_machine/ runs their commands.
"""

import re

import pytest

from harness import COLLECTOR
from harness.manifests import Compose, Pod, chart, kustomize, render_chart

pytestmark = pytest.mark.slow

STORAGE = {"CATALOG": "postgresql://perfleet@db.invalid/perfleet", "OBJECTS": "s3://profiles/fleet"}
FLEET = {"enabled": True, "catalog": STORAGE["CATALOG"], "objects": STORAGE["OBJECTS"],
         "existingSecret": "perfleet-storage"}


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


def comparable(value):
    """Without what only tells releases apart, or restarts pods."""
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"^perfleet-agent(:perfleet|-\w{10})$", "perfleet-agent", value)
    if not isinstance(value, dict):
        return value
    return {key: comparable(item) for key, item in value.items()
            if key not in ("annotations", "app.kubernetes.io/instance")}


def by_name(documents):
    collector = Pod(documents, "Deployment")
    collector.container["args"] = collector.arguments(**STORAGE)
    named = {}
    for document in comparable(documents):
        if document["kind"] == "ConfigMap":
            document["data"] = {name: set(re.findall(r"(?m)^\w.*", text))
                                for name, text in document["data"].items()}
        named[document["kind"], document.pop("metadata")["name"]] = document
    return named


@pytest.mark.parametrize("variant, fleet", [("base", {}), ("fleet", FLEET)])
def test_the_chart_and_the_manifests_make_the_same_objects(lab, variant, fleet):
    expected = by_name(kustomize(lab, variant))
    del expected["Namespace", "perfleet"]
    assert by_name(chart(lab, {"tokens": {"existingSecret": "perfleet-tokens"},
                               "agent": {"spoolPath": "/var/lib/perfleet-agent-pod"},
                               "collector": {"fleet": fleet}})) == expected


def test_agents_alone_need_no_rights_and_values_stay_text(lab):
    text = '{{ fail "x" }}\n---\nkind: Secret # $(HOME)'
    documents = chart(lab, {
        "collector": {"enabled": False}, "tokens": {"existingSecret": "1e3"},
        "agent": {"collectors": ["https://a.invalid", "https://b.invalid"], "watchPods": False,
                  "caCertificate": text, "podAnnotations": {"note": text},
                  "podLabels": {"app.kubernetes.io/name": "other", "on": "yes"},
                  "tolerations": [{"key": text}], "env": [{"name": "A", "value": text}]}})
    account, settings, _ = documents
    agent = Pod(documents, "DaemonSet")
    metadata = agent.owner["spec"]["template"]["metadata"]
    assert account["kind"] == "ServiceAccount" and not agent.spec["automountServiceAccountToken"]
    assert {settings["data"]["ca.pem"], metadata["annotations"]["note"],
            agent.spec["tolerations"][0]["key"], agent.container["env"][1]["value"]} == {text}
    assert metadata["labels"] == {**agent.owner["spec"]["selector"]["matchLabels"], "on": "yes"}
    assert agent.spec["volumes"][1]["secret"]["secretName"] == "1e3"
    assert {"collector = https://a.invalid", "collector = https://b.invalid", "kubernetes = no",
            "ca-file = /etc/perfleet/ca.pem"} <= set(settings["data"]["agent.ini"].splitlines())


@pytest.mark.parametrize("values, words", [
    ({"agent": {"tolerances": []}}, "tolerances"),
    ({"agent": {"labels": {"a": "b\n[agent]"}}}, "agent.labels.a"),
    ({"tokens": {"teams": {"a": "{a=\"b\"}\nadmin x {}"}}}, "tokens.teams.a"),
    ({"tokens": {"teams": {"a": ""}}}, "tokens.teams.a"),
    ({"collector": {"enabled": False}}, "tokens.existingSecret must name"),
    ({"collector": {"settings": {"no-auth": True}}}, "cannot have no-auth"),
    ({"collector": {"fleet": {"enabled": True}}}, "needs collector.fleet.catalog"),
    ({"collector": {"fleet": {**FLEET, "catalog": "postgresql://u:p@db/x"}}}, "PGPASSWORD")])
def test_the_chart_refuses_values_that_would_mislead(lab, values, words):
    assert words in render_chart(lab, values, status=1).stderr


def test_compose_asks_for_secrets_and_then_accepts_the_file(lab, collector_flags):
    compose = Compose(lab)
    assert "run deploy/compose/make-secrets" in compose.config(status=1).stderr
    secrets = compose.make_secrets()
    assert len(set(secrets.values())) == 5 and compose.make_secrets() == secrets
    assert (compose.directory / ".env").stat().st_mode & 0o777 == 0o600

    services = compose.model()["services"]
    assert flags(services["collector-3"]["command"]) <= collector_flags
    published = {name: service["ports"] for name, service in services.items() if "ports" in service}
    assert list(published) == ["nginx"] and published["nginx"][0]["host_ip"] == "127.0.0.1"


def test_compose_runs_without_a_control_token_and_gains_one(lab):
    compose = Compose(lab)
    own = "export POSTGRES_PASSWORD=p\nS3_SECRET = s\nINGEST_TOKEN=i\nREAD_TOKEN=r"
    (compose.directory / ".env").write_text(own)
    assert compose.model()["configs"]["tokens"]["content"].split() == ["ingest", "i", "read", "r"]

    token = compose.make_secrets()["CONTROL_TOKEN"]
    assert (compose.directory / ".env").read_text() == f"{own}\nCONTROL_TOKEN={token}\n"
    assert compose.model()["configs"]["tokens"]["content"].splitlines()[2:] == \
        [f"control: read,control {token}"]
