"""The manifests and the chart in an API server. It has no nodes, so it admits pods and runs none:
the tests give what the pods would get to the programs themselves."""

import base64
import json
import re

import pytest

from harness import AGENT, wait_until
from harness.chunks import Stream
from harness.debian import manual
from harness.manifests import Pod, helm
from harness.pods import cgroup_of, pod, samples_in

GUIDE = "kubernetes.md"
KINDS = {"DaemonSet": "apis/apps/v1", "Deployment": "apis/apps/v1", "Secret": "api/v1",
         "ConfigMap": "api/v1", "PersistentVolumeClaim": "api/v1", "Service": "api/v1",
         "ServiceAccount": "api/v1"}
ODD = "a \"b\" #c {{ d }} $(e)"
# A server-side apply refuses unknown fields itself, for far less than Helm's own check costs.
SERVER_CHECKS = "--server-side=true --disable-openapi-validation"


class Installation:
    """The objects of a namespace as they are now."""

    def __init__(self, cluster, namespace):
        self.cluster, self.namespace = cluster, namespace
        objects = []
        for kind, group in KINDS.items():
            listing = cluster.request("GET", f"/{group}/namespaces/{namespace}/{kind.lower()}s")
            objects += [{**item, "kind": kind} for item in listing["items"]]
        self.named = {(item["kind"], item["metadata"]["name"]): item for item in objects}
        self.agent, self.collector = Pod(objects, "DaemonSet"), Pod(objects, "Deployment")

    def secret(self, name):
        return {key: base64.b64decode(text).decode()
                for key, text in self.named["Secret", name]["data"].items()}

    def files(self, volume):
        if secret := volume.get("secret"):
            keys = self.secret(secret["secretName"])
            return {item["path"]: keys[item["key"]] for item in secret["items"]}
        if claim := volume.get("persistentVolumeClaim"):
            assert ("PersistentVolumeClaim", claim["claimName"]) in self.named
        if settings := volume.get("configMap"):
            return self.named["ConfigMap", settings["name"]]["data"]
        return {}

    def mount(self, lab, pod, replacements):
        """Writes the pod's volumes below a directory. Gives a function that moves paths there."""
        root = lab.new_directory("pod")

        def move(text):
            for old, new in replacements.items():
                text = text.replace(old, new)
            return re.sub(r"/(etc|run/secrets|var/lib)/perfleet", rf"{root}\g<0>", text)

        volumes = {volume["name"]: volume for volume in pod.spec["volumes"]}
        for mount in pod.container["volumeMounts"]:
            directory = root / mount["mountPath"][1:]
            directory.mkdir(parents=True)
            for name, text in self.files(volumes[mount["name"]]).items():
                (directory / name).write_text(move(text))
        return move

    def check_references(self):
        for each in (self.agent, self.collector):
            assert ("ServiceAccount", each.spec["serviceAccountName"]) in self.named
            for volume in each.spec["volumes"]:
                self.files(volume)
            variables = {entry["name"]: "" for entry in each.container.get("env", [])}
            for source in each.container.get("envFrom", []):
                variables |= self.secret(source["secretRef"]["name"])
            each.arguments(**variables)
        assert self.named["Service", "perfleet-collector"]["spec"]["selector"] == \
            self.collector.owner["spec"]["template"]["metadata"]["labels"]

    def admits(self, pod, namespace):
        status, answer = self.cluster.send(
            "POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All&fieldValidation=Strict",
            {"metadata": {"name": "trial"}, "spec": pod.spec})
        assert status == 201 or b"violates PodSecurity" in answer, answer
        return status == 201

    def check_admission(self):
        assert self.admits(self.collector, "restricted")
        assert self.admits(self.agent, self.namespace)
        assert not self.admits(self.agent, "baseline")

    def may(self, pod, verb, resource):
        name, _, subresource = resource.partition("/")
        account = pod.spec["serviceAccountName"]
        return self.cluster.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {
            "spec": {"user": f"system:serviceaccount:{self.namespace}:{account}",
                     "groups": ["system:serviceaccounts", "system:authenticated"],
                     "resourceAttributes": {"verb": verb, "resource": name,
                                            "namespace": self.namespace,
                                            "subresource": subresource}}})["status"]["allowed"]

    def check_rights(self):
        asked = [(verb, "pods") for verb in ("watch", "get", "list", "create", "patch", "delete")]
        asked += [("get", "secrets"), ("watch", "secrets"), ("create", "pods/exec"),
                  ("get", "nodes/proxy")]
        assert [right for right in asked if self.may(self.agent, *right)] == [("watch", "pods")]
        assert not any(self.may(self.collector, *right) for right in asked)

    def start_collector(self, lab):
        arguments = map(self.mount(lab, self.collector, {"0.0.0.0:7171": "127.0.0.1:0"}),
                        self.collector.arguments())
        data, listen, *rest = arguments
        assert data.startswith("--data=") and listen == "--listen=127.0.0.1:0"
        return lab.collector(*rest, data=data.removeprefix("--data="))

    def record(self, lab, collector):
        """As the pod would, but only a process of ours, and with the API server's address."""
        target = lab.processes.start(["sleep", 1000])
        move = self.mount(lab, self.agent, {"http://perfleet-collector:7171": collector.url,
                                            "all-cpus = yes": f"pid = {target.pid}"})
        token = lab.directory / "account-token"
        token.write_text(self.cluster.token(self.namespace, self.agent.spec["serviceAccountName"]))
        server = [f"--kubernetes={self.cluster.url}", f"--kubernetes-token-file={token}",
                  f"--kubernetes-ca-file={self.cluster.ca_file}"]
        _, *probe = map(move, self.agent.container["startupProbe"]["exec"]["command"])
        lab.processes.run([AGENT, *probe, "-p", target.pid])
        agent = lab.processes.start([AGENT, *map(move, self.agent.arguments(NODE_NAME="node-9")),
                                     *server, "--chunk-seconds=0.2", "-p", target.pid])
        wait_until(collector.hosts, "a chunk")
        agent.wait_for("watching the pods")
        agent.stop()
        target.kill()
        assert "warning" not in agent.stderr


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def run(cluster, script, status=0):
    """With helm too. Like kubectl, it has the cluster's loopback address from KUBECONFIG."""
    return cluster.run(f"export GOGC=400 PATH={helm().parent}:$PATH\n{script}", status)


@pytest.fixture(scope="module")
def levels(cluster):
    for level in ("baseline", "restricted"):
        cluster.request("POST", "/api/v1/namespaces", {"metadata": {
            "name": level, "labels": {"pod-security.kubernetes.io/enforce": level}}})


def test_manifests_run_one_collector_and_then_a_fleet(root, lab, cluster, levels):
    assert not run(cluster, manual("kubectl apply -k deploy/kubernetes/base", GUIDE)).stderr
    single = Installation(cluster, "perfleet")
    single.check_references()
    single.check_admission()
    single.check_rights()
    collector = single.start_collector(lab)
    token, = re.findall(r"read (\w+)", single.secret("perfleet-tokens")["tokens"])
    collector.headers = bearer(token)
    single.record(lab, collector)
    assert list(collector.hosts()) == ["node-9"]

    script = manual("kubectl -n perfleet create secret generic perfleet-st", GUIDE)
    # Parsing the server's schema takes kubectl a second. The server checks the fields of the
    # chart's fleet, which test_manifests.py shows to be the same.
    script = script.replace(" apply ", " apply --openapi-patch=false --validate=false ")
    assert not run(cluster, script).stderr
    fleet = Installation(cluster, "perfleet")
    fleet.check_references()
    fleet.check_admission()
    assert fleet.collector.owner["spec"]["replicas"] == 3


def upgrade(cluster, values, status=0):
    (cluster.directory / "values.json").write_text(json.dumps(values))
    done = run(cluster, "helm upgrade perfleet deploy/helm/perfleet -n charted --reuse-values "
                        f"-f values.json {SERVER_CHECKS}", status)
    if status:
        return done.stderr
    assert not done.stderr
    installation = Installation(cluster, "charted")
    installation.check_references()
    installation.check_admission()
    return installation


def pod_annotations(pod):
    return pod.owner["spec"]["template"]["metadata"]["annotations"]


def test_chart_keeps_its_tokens_and_its_volume_through_upgrades(root, lab, cluster, levels):
    script = manual("kubectl create namespace", GUIDE)
    script = script.replace("helm install", f"helm install {SERVER_CHECKS}")
    installed = run(cluster, re.sub(r"(-n|namespace) perfleet", r"\1 charted", script))
    assert not installed.stderr
    first = Installation(cluster, "charted")
    first.check_references()
    first.check_admission()
    first.check_rights()
    tokens = first.secret("perfleet-tokens")
    assert len(set(tokens.values())) == 4
    assert not any(token in installed.stdout for token in tokens.values())
    shown, = re.findall(r"kubectl .* get secret .*", installed.stdout)
    assert run(cluster, shown).stdout == tokens["read-token"]

    second = upgrade(cluster, {
        "tokens": {"admin": True, "teams": {"shop": '{namespace="shop", pod_name!~"a, #.*"}'}},
        "agent": {"labels": {"odd": ODD, "rack": 1000000},
                  "groups": {"cpu": {"event": "cpu-clock", "period": 2000000}}},
        "collector": {"settings": {"retain": "14d", "allow-host": [ODD, "b"]}}})
    del tokens["tokens"]
    assert tokens.items() < (more := second.secret("perfleet-tokens")).items()
    assert pod_annotations(second.agent) != pod_annotations(first.agent)
    assert pod_annotations(second.collector) != pod_annotations(first.collector)
    assert f"--allow-host={ODD}" in second.collector.arguments()
    check_programs(lab, second, more)

    role = {"eks.amazonaws.com/role-arn": "arn:aws:iam::123456789012:role/perfleet"}
    fleet = upgrade(cluster, {"collector": {"serviceAccount": {"annotations": role}, "fleet": {
        "enabled": True, "catalog": "postgresql://db.invalid/perfleet", "objects": "s3://b/p",
        "region": "eu-west-1"}}})
    assert fleet.secret("perfleet-tokens") == more
    assert pod_annotations(fleet.agent) == pod_annotations(second.agent)
    assert fleet.collector.owner["spec"]["replicas"] == 3
    assert role.items() <= \
        fleet.named["ServiceAccount", "perfleet-collector"]["metadata"]["annotations"].items()

    claim = ("PersistentVolumeClaim", "perfleet-collector")
    no_fleet = {"enabled": False, "catalog": "", "objects": ""}
    back = upgrade(cluster, {"collector": {"fleet": no_fleet}})
    assert back.named[claim]["metadata"]["uid"] == first.named[claim]["metadata"]["uid"]
    assert "deletionTimestamp" not in back.named[claim]["metadata"]
    assert "operater" in upgrade(cluster, {"agent": {"tolerations": [{"operater": "Exists"}]}}, 1)


def check_programs(lab, installation, tokens):
    collector = installation.start_collector(lab)
    collector.headers = bearer(tokens["read-token"])
    installation.record(lab, collector)
    assert collector.hosts()["node-9"]["labels"] == {"odd": ODD, "rack": "1000000"}

    rule = json.dumps({"host": ["none"], "groups": [{"frequency": 999}]}).encode()
    collector.post("bursts", rule, status=403)
    ordered = collector.post("bursts", rule, status=201, headers=bearer(tokens["control-token"]))
    assert ordered.json()["ordered_by"] == "control"

    cart, ledger = pod("shop", "cart"), pod("bank", "ledger")
    collector.headers = bearer(tokens["agent-token"])
    Stream("node-8").send(collector, 0, pods=[cart, ledger],
                          **samples_in(0, {cgroup_of(cart): 3, cgroup_of(ledger): 5}))
    collector.get("hosts", status=403)
    collector.headers = bearer(tokens["team-shop-token"])
    assert collector.samples() == 3
    collector.delete("hosts/node-8", status=403)
    collector.delete("hosts/node-8", headers=bearer(tokens["admin-token"]))
