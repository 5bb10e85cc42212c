"""The manifests in a real API server. It has no nodes, so it admits pods and runs none."""

import json
import secrets

import pytest

from harness import ROOT, wait_until
from harness.debian import LONG, manual
from harness.machine import require_conda
from harness.manifests import Pod, kubectl
from harness.s3 import free_ports


class Cluster:
    def __init__(self, lab):
        etcd = require_conda("etcd") / "bin/etcd"
        server = require_conda("kubernetes-server") / "bin/kube-apiserver"
        self.processes = lab.processes
        self.directory = directory = lab.new_directory("cluster")
        store, peers, api = free_ports(3)
        token = secrets.token_hex()
        (directory / "users.csv").write_text(f"{token},admin,admin,system:masters\n")
        (directory / "deploy").symlink_to(ROOT / "deploy")
        (directory / "config").write_text(json.dumps({
            "clusters": [{"name": "test", "cluster": {
                "server": f"https://127.0.0.1:{api}", "certificate-authority": "apiserver.crt"}}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test"}))
        self.run("openssl genrsa -out accounts.key 2048")
        lab.processes.start([
            etcd, f"--listen-peer-urls=http://127.0.0.1:{peers}",
            *(f"--{kind}-client-urls=http://127.0.0.1:{store}" for kind in ("listen", "advertise"))
        ], cwd=directory).wait_for("ready to serve client requests")
        process = lab.processes.start([
            server, f"--etcd-servers=http://127.0.0.1:{store}", "--bind-address=127.0.0.1",
            f"--secure-port={api}", "--advertise-address=127.0.0.1", "--cert-dir=.",
            "--endpoint-reconciler-type=none", "--token-auth-file=users.csv",
            "--service-account-issuer=test", "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            # No controller makes the default account.
            "--disable-admission-plugins=ServiceAccount"], cwd=directory)

        def is_ready():
            assert process.returncode is None, process
            return self.run("kubectl get --raw /readyz", None).returncode == 0
        wait_until(is_ready, "the API server", LONG)

    def run(self, script, status=0):
        return self.processes.run(["sh", "-ec", script], status, cwd=self.directory, env={
            "PATH": f"{kubectl().parent}:/usr/bin:/bin", "HOME": self.directory,
            "KUBECONFIG": self.directory / "config"})

    def get(self, kinds):
        return json.loads(self.run(f"kubectl -n perfleet get {kinds} -o json").stdout)["items"]

    def admits(self, pod, namespace):
        (self.directory / "pod.json").write_text(json.dumps({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": pod.spec}))
        run = self.run(f"kubectl -n {namespace} create --dry-run=server -f pod.json", None)
        assert run.returncode == 0 or "violates PodSecurity" in run.stderr, run
        return run.returncode == 0


@pytest.fixture(scope="module")
def cluster(module_lab):
    cluster = Cluster(module_lab)
    assert not cluster.run(manual("kubectl apply -k deploy/kubernetes/base")).stderr
    return cluster


def check_references(cluster):
    """Each pod finds the secrets, maps and claims that it names, and the service finds its pods."""
    objects = cluster.get("daemonsets,deployments,secrets,configmaps,pvc,services")
    named = {(item["kind"], item["metadata"]["name"]): item for item in objects}
    collector = Pod(objects, "Deployment")
    for pod in (Pod(objects, "DaemonSet"), collector):
        for volume in pod.spec["volumes"]:
            if secret := volume.get("secret"):
                keys = named["Secret", secret["secretName"]]["data"]
                assert all(item["key"] in keys for item in secret["items"])
            if "configMap" in volume:
                assert "agent.ini" in named["ConfigMap", volume["configMap"]["name"]]["data"]
            if claim := volume.get("persistentVolumeClaim"):
                assert ("PersistentVolumeClaim", claim["claimName"]) in named
        variables = {entry["name"]: "" for entry in pod.container.get("env", [])}
        for source in pod.container.get("envFrom", []):
            variables |= named["Secret", source["secretRef"]["name"]]["data"]
        assert "$(" not in " ".join(pod.arguments(**variables))
    assert named["Service", "perfleet-collector"]["spec"]["selector"] == \
        collector.owner["spec"]["template"]["metadata"]["labels"]
    return collector


def test_one_collector_and_then_a_fleet(cluster):
    assert check_references(cluster).owner["spec"]["replicas"] == 1
    assert not cluster.run(manual("kubectl -n perfleet create secret generic perfleet-st")).stderr
    assert check_references(cluster).owner["spec"]["replicas"] == 3


def test_only_the_agent_needs_a_privileged_namespace(cluster):
    for level in ("baseline", "restricted"):
        cluster.run(f"""
            kubectl create namespace {level}
            kubectl label namespace {level} pod-security.kubernetes.io/enforce={level}""")
    objects = cluster.get("daemonsets,deployments")
    assert cluster.admits(Pod(objects, "Deployment"), "restricted")
    assert cluster.admits(Pod(objects, "DaemonSet"), "perfleet")
    assert not cluster.admits(Pod(objects, "DaemonSet"), "baseline")


def test_the_server_would_notice_a_misspelt_field(cluster):
    run = cluster.run("kubectl kustomize deploy/kubernetes/base | sed s/liveness/liveliness/ |"
                      "kubectl apply --dry-run=server -f -", 1)
    assert "unknown field" in run.stderr
