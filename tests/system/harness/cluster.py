"""A real kube-apiserver with its etcd, on loopback. It has no kubelet and no controllers, so a test
writes the owners and statuses of its pods itself. tests/system/cluster/test_cluster.py has the
one instance of a run."""

import contextlib
import http.client
import json
import secrets
import ssl
from pathlib import Path
from typing import Any

from .lab import Lab
from .machine import require_conda
from .processes import TIMEOUT, Process, free_port, wait_until
from .programs import ROOT

VERSION = "1.34.3"
ETCD = "etcd=3.4.16"
START_TIMEOUT = 300

# Each group that is served costs time at the start.
GROUPS = ["v1", "apps/v1", "batch/v1", "policy/v1", "networking.k8s.io/v1", "scheduling.k8s.io/v1",
          "rbac.authorization.k8s.io/v1", "authorization.k8s.io/v1", "authentication.k8s.io/v1",
          "coordination.k8s.io/v1", "apiregistration.k8s.io/v1", "apiextensions.k8s.io/v1",
          "discovery.k8s.io/v1"]
# ServiceAccount is among them, since no controller makes a namespace's default account.
UNUSED_PLUGINS = ["ServiceAccount", "RuntimeClass", "DefaultStorageClass", "ResourceQuota",
                  "PersistentVolumeClaimResize", "MutatingAdmissionWebhook",
                  "ValidatingAdmissionWebhook", "MutatingAdmissionPolicy",
                  "ValidatingAdmissionPolicy"]


def kubectl() -> Path:
    return require_conda(f"kubernetes-client={VERSION}") / "bin/kubectl"


class Cluster:
    """Requests are an administrator's. Others need a token() and RBAC's permission."""

    def __init__(self, lab: Lab) -> None:
        self.processes = lab.processes
        self.directory = lab.new_directory("cluster")
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.ca_file = self.directory / "server.crt"
        self.admin_token = secrets.token_hex()
        self.write_credentials()
        self.tls = ssl.create_default_context(cafile=self.ca_file)
        self.server = self.start_server(self.start_etcd())
        wait_until(self.is_ready, "the API server", START_TIMEOUT)

    def write_credentials(self) -> None:
        users = f"{self.admin_token},admin,admin,system:masters\n"
        (self.directory / "users.csv").write_text(users)
        (self.directory / "deploy").symlink_to(ROOT / "deploy")
        (self.directory / "config").write_text(json.dumps({
            "clusters": [{"name": "test", "cluster": {
                "server": self.url, "certificate-authority": str(self.ca_file)}}],
            "users": [{"name": "admin", "user": {"token": self.admin_token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test"}))
        (self.directory / "config").chmod(0o600)
        self.run("""
            openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
            openssl ecparam -name prime256v1 -genkey -noout -out server.key
            openssl req -x509 -key server.key -days 1 -subj /CN=kubernetes -out server.crt \\
                -addext subjectAltName=IP:127.0.0.1,IP:::1,DNS:kubernetes.test""")

    def start_etcd(self) -> str:
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.processes.start([
            require_conda(ETCD) / "bin/etcd", "--unsafe-no-fsync",
            f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}"
        ], cwd=self.directory, env={"GOGC": 400}).wait_for("ready to serve client requests")
        # The API server's caches then begin later, and resourceVersion 1 is gone.
        address = clients.removeprefix("http://")
        for _ in range(3):
            connection = http.client.HTTPConnection(address, timeout=TIMEOUT)
            with contextlib.closing(connection):
                connection.request("POST", "/v3/kv/put", json.dumps({"key": "dGVzdA=="}))
                assert connection.getresponse().status == 200
        return clients

    def start_server(self, etcd: str) -> Process:
        return self.processes.start([
            require_conda(f"kubernetes-server={VERSION}") / "bin/kube-apiserver",
            f"--etcd-servers={etcd}", "--bind-address=127.0.0.1", f"--secure-port={self.port}",
            "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
            "--tls-cert-file=server.crt", "--tls-private-key-file=server.key",
            "--authorization-mode=RBAC", "--token-auth-file=users.csv",
            "--service-account-issuer=test", "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=10.0.0.0/24", "--enable-priority-and-fairness=false",
            "--profiling=false",
            "--runtime-config=api/all=false," + ",".join(f"{group}=true" for group in GROUPS),
            "--disable-admission-plugins=" + ",".join(UNUSED_PLUGINS)
        ], cwd=self.directory, env={"GOGC": 400})

    def is_ready(self) -> bool:
        assert self.server.returncode is None, self.server
        try:
            return self.send("GET", "/readyz")[0] == 200
        except OSError:
            return False

    def send(self, method: str, path: str, body: Any = None) -> tuple[int, bytes]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, timeout=TIMEOUT,
                                                 context=self.tls)
        headers = {"Authorization": f"Bearer {self.admin_token}", "Content-Type": kind}
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            answer = connection.getresponse()
            return answer.status, answer.read()
        finally:
            connection.close()

    def request(self, method: str, path: str, body: Any = None) -> Any:
        """Far cheaper than kubectl. It must succeed. A PATCH is a JSON merge patch."""
        status, answer = self.send(method, path, body)
        assert status < 300, f"{method} {path}: {status} {answer[:2000]!r}"
        return json.loads(answer)

    def token(self, namespace: str, account: str) -> str:
        """A new token of a service account, such as the kubelet mounts in a pod."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return str(self.request("POST", path, {"spec": {}})["status"]["token"])

    def run(self, script: str, status: int | None = 0) -> Process:
        """A shell script, which has kubectl and the folder deploy/."""
        return self.processes.run(["sh", "-ec", script], status, cwd=self.directory, env={
            "PATH": f"{kubectl().parent}:/usr/bin:/bin", "HOME": self.directory,
            "KUBECONFIG": self.directory / "config"})

    def get(self, kinds: str, namespace: str = "perfleet") -> Any:
        return json.loads(self.run(f"kubectl -n {namespace} get {kinds} -o json").stdout)["items"]
