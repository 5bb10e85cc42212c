"""Does a kubelet's part for one node of a Cluster: cgroups, processes in them, and statuses."""

import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .agent import Agent
from .cluster import Cluster
from .lab import Lab
from .machine import Cgroup
from .pods import cgroup_path
from .programs import AGENT, workload
from .spooled import envelope_of

MIRROR = "kubernetes.io/config.mirror"
STATUS_LISTS = {"containers": "containerStatuses", "initContainers": "initContainerStatuses",
                "ephemeralContainers": "ephemeralContainerStatuses"}
RUNTIMES = {"systemd": "containerd", "cgroupfs": "cri-o"}

# As a pod of the DaemonSet has it: namespaces of its own, the account's files, the node's cgroups.
IN_POD = """#!/bin/sh -e
echo $$ >{cgroup}/cgroup.procs
exec unshare --cgroup --mount sh -ec '
    mount -t tmpfs none /run
    mount --mkdir --bind {account} /var/run/secrets/kubernetes.io/serviceaccount
    {setup}
    exec "$0" "$@"' {agent} "$@"
"""


def owned_by(kind: str, name: str) -> list[dict[str, Any]]:
    return [{"apiVersion": "v1", "kind": kind, "name": name, "uid": secrets.token_hex(),
             "controller": True}]


def container(name: str, **fields: Any) -> dict[str, Any]:
    return {"name": name, "image": "none", **fields}


class RunningPod:
    def __init__(self, node: "Node", created: Any, driver: str) -> None:
        self.node = node
        self.driver = driver
        metadata = created["metadata"]
        self.name = metadata["name"]
        self.uid = metadata.get("annotations", {}).get(MIRROR, metadata["uid"])
        self.path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{self.name}"
        self.statuses: dict[str, dict[str, Any]] = {name: {} for name in STATUS_LISTS.values()}
        self.ids: dict[str, str] = {}

    def start(self, name: str = "app", kind: str = "containers") -> "RunningPod":
        """Starts or restarts a container, and reports that."""
        self.ids[name] = secrets.token_hex(32)
        statuses = self.statuses[STATUS_LISTS[kind]]
        status = {"name": name, "containerID": f"{RUNTIMES[self.driver]}://{self.ids[name]}",
                  "state": {"running": {}}}
        if name in statuses:
            status["lastState"] = {"terminated": {"containerID": statuses[name]["containerID"]}}
        statuses[name] = status
        lists = {key: list(each.values()) for key, each in self.statuses.items()}
        self.patch({"status": {"phase": "Running", **lists}}, "/status")
        return self

    def cgroup(self, name: str = "app") -> Cgroup:
        return self.node.new_cgroup(cgroup_path(self.uid, self.ids[name], self.driver))

    def call(self, count: int, name: str = "app") -> None:
        """Runs a process in the container that makes so many hits of SYSCALL_EVENT."""
        self.node.lab.processes.run(self.cgroup(name).command(workload("syscalls", count)))

    def patch(self, changes: Any, subresource: str = "") -> None:
        self.node.cluster.request("PATCH", self.path + subresource, changes)

    def label(self, **labels: str | None) -> None:
        self.patch({"metadata": {"labels": labels}})

    def delete(self) -> None:
        self.node.cluster.request("DELETE", self.path + "?gracePeriodSeconds=0")


class Node:
    """Its pods' cgroups lie in root, which is what its agent records."""

    def __init__(self, lab: Lab, cluster: Cluster, root: Cgroup) -> None:
        self.lab = lab
        self.cluster = cluster
        self.root = root
        self.name = f"node-{secrets.token_hex(3)}"
        self.account = lab.new_directory("account")
        self.envelopes: dict[Path, Any] = {}
        self.agent_cgroup = self.new_cgroup(cgroup_path("a" * 32, "a" * 64))
        self.agent = self.agent_in_pod()

    def new_cgroup(self, path: str) -> Cgroup:
        directory = self.root.path / path.lstrip("/")
        directory.mkdir(parents=True, exist_ok=True)
        return Cgroup(self.root.path.parent, directory)

    def agent_in_pod(self, setup: str = "") -> Agent:
        """setup is a shell command that runs in the pod's namespaces."""
        program = self.lab.new_directory("pod") / "perfleet-agent"
        program.write_text(IN_POD.format(cgroup=self.agent_cgroup.path, account=self.account,
                                         setup=setup, agent=AGENT))
        program.chmod(0o755)
        return self.lab.agent(self.name, program=program)

    def mount_token(self, token: str) -> None:
        """Also to replace it."""
        (self.account / "ca.crt").write_bytes(self.cluster.ca_file.read_bytes())
        (self.account / "next").write_text(token)
        (self.account / "next").rename(self.account / "token")

    def create(self, namespace: str, name: str, driver: str = "systemd",
               spec: dict[str, Any] | None = None, status: dict[str, Any] | None = None,
               **metadata: Any) -> RunningPod:
        self.cluster.send("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
        return RunningPod(self, self.cluster.request(
            "POST", f"/api/v1/namespaces/{namespace}/pods", {
                "metadata": {"name": name, **metadata}, "status": status or {},
                "spec": {"nodeName": self.name, "containers": [container("app")], **(spec or {})}}
        ), driver)

    def spooled(self) -> Sequence[Any]:
        """The envelopes of an agent that has no collector, in time order."""
        for chunk in self.agent.chunks():
            if chunk not in self.envelopes:
                self.envelopes[chunk] = envelope_of(chunk)
        return sorted(self.envelopes.values(), key=lambda each: (each["end_ns"], each["sequence"]))

    def listed(self, pod: RunningPod | None = None) -> list[Any]:
        return [entry for envelope in self.spooled() for entry in envelope.get("pods", [])
                if not pod or entry["uid"] == pod.uid]

    def status(self) -> Any:
        """The watch's, in the latest chunk."""
        return self.spooled()[-1]["status"]["kubernetes"] if self.spooled() else {}
