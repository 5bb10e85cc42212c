"""The agent's watch of a real API server, and the names that samples get from it."""

import contextlib
import re
import signal
import socket
import time

import pytest
import yaml

from harness import SYSCALL_EVENT, wait_until
from harness.chunks import SECOND
from harness.kubelet import MIRROR, Node, container, owned_by
from harness.manifests import KUBERNETES
from harness.relay import Relay

RBAC = "/apis/rbac.authorization.k8s.io/v1"
SECRET = "not-for-the-collector"


def rules_of_the_manifests():
    role, = (document for file in (KUBERNETES / "base").glob("*.yaml")
             for document in yaml.safe_load_all(file.read_text())
             if document.get("kind") == "ClusterRole")
    return role["rules"]


@pytest.fixture(scope="module")
def watch_tokens(cluster):
    """Of an account with the rights that the manifests give the agent, and of one without."""
    name = {"metadata": {"name": "watcher"}}
    cluster.request("POST", "/api/v1/namespaces", name)
    for account in ("allowed", "forbidden"):
        cluster.request("POST", "/api/v1/namespaces/watcher/serviceaccounts",
                        {"metadata": {"name": account}})
    cluster.request("POST", f"{RBAC}/clusterroles", {**name, "rules": rules_of_the_manifests()})
    cluster.request("POST", f"{RBAC}/clusterrolebindings", {
        **name, "roleRef": {"kind": "ClusterRole", "name": "watcher"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "watcher", "name": "allowed"}]})
    review = {"spec": {"user": "system:serviceaccount:watcher:allowed",
                       "resourceAttributes": {"verb": "watch", "resource": "pods"}}}
    wait_until(lambda: cluster.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews",
                                       review)["status"]["allowed"], "the binding")
    return {account: cluster.token("watcher", account) for account in ("allowed", "forbidden")}


@pytest.fixture
def kubelet(lab, cluster, cgroup, tracefs, watch_tokens):
    node = Node(lab, cluster, cgroup)
    node.mount_token(watch_tokens["allowed"])
    return node


def service_at(port, host="127.0.0.1"):
    return {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}


def record_node(node, *args, **env):
    return node.agent.start_recording("--cgroup", node.root.path, "-e", SYSCALL_EVENT, "-m", 16,
                                      "--call-graph=none", "--chunk-seconds", 0.1, *args, env=env)


def await_entry(node, pod, **labels):
    """The first entry that has the pod's present containers, and these labels."""
    def found():
        return next((entry for entry in node.listed(pod)
                     if {*pod.ids.values()} <= {*entry["containers"]}
                     and labels.items() <= entry["labels"].items()), None)
    return wait_until(found, f"a chunk that lists {pod.name}")


def names(collector, *keys):
    rows = collector.report(by=",".join(keys))["rows"]
    return {tuple(row[key] for key in keys): row["samples"] for row in rows}


def test_samples_of_every_kind_of_pod_get_their_names(kubelet, collector):
    huge = container("app", env=[{"name": "A", "value": f"{SECRET}\0<" * 40000}])
    cart = kubelet.create(
        "shop", "cart-5d8f7c9b64-x2x9q", labels={"pod-template-hash": "5d8f7c9b64"},
        ownerReferences=owned_by("ReplicaSet", "cart-5d8f7c9b64"), annotations={"note": SECRET}
    ).start()
    db = kubelet.create("shop", "db-0", "cgroupfs", ownerReferences=owned_by("StatefulSet", "db"),
                        spec={"initContainers": [container("proxy", restartPolicy="Always")]})
    db.start("proxy", "initContainers").start()
    # No kubelet reports on this one, and the status that it is made with does not last.
    kubelet.create("batch", f"etcd-{kubelet.name}", annotations={MIRROR: "0f" * 16},
                   ownerReferences=owned_by("Node", kubelet.name),
                   status={"containerStatuses": [container("app")]})
    etcd = kubelet.create("kube-system", f"etcd-{kubelet.name}", annotations={MIRROR: "0f" * 16},
                          ownerReferences=owned_by("Node", kubelet.name),
                          spec={"containers": [huge]}).start()
    kubelet.create("shop", "elsewhere", spec={"nodeName": "another-node"}).start()

    recorder = record_node(kubelet, **service_at(kubelet.cluster.port))
    cart.call(1)
    db.call(2)
    db.call(4, "proxy")
    etcd.call(8)
    await_entry(kubelet, cart)
    for _ in range(3):
        cart.start().call(16)
    db.patch({"spec": {"ephemeralContainers": [container("debug")]}}, "/ephemeralcontainers")
    db.start("debug", "ephemeralContainers").call(64, "debug")
    job = f"sum-{int(time.time()) // 60}"
    short = kubelet.create("batch", f"{job}-abcde", "cgroupfs",
                           ownerReferences=owned_by("Job", job))
    short.start().call(128)
    short.delete()
    await_entry(kubelet, short)
    wait_until(lambda: kubelet.status()["pods"] == 3, "the pod's end")
    recorder.stop()

    assert kubelet.status() == {"up": True, "pods": 3, "failures": 0, "omitted": 0}
    assert "warning" not in recorder.stderr
    assert {entry["name"] for entry in kubelet.listed()} == \
        {cart.name, db.name, etcd.name, short.name}
    assert SECRET not in str(kubelet.spooled())
    kubelet.agent.flush(collector)
    assert names(collector, "namespace", "pod_name", "workload", "container_name") == {
        ("shop", cart.name, "cart", "app"): 49, ("shop", "db-0", "db", "app"): 2,
        ("shop", "db-0", "db", "proxy"): 4, ("shop", "db-0", "db", "debug"): 64,
        ("kube-system", etcd.name, "etcd", "app"): 8, ("batch", short.name, "sum", "app"): 128}


def test_labels_change_and_the_api_server_is_away(lab, kubelet, collector):
    relay = lab.enter_context(Relay(kubelet.cluster.port))
    web = kubelet.create("shop", "web", labels={"track": "stable"}).start()
    settings = lab.directory / "agent.ini"
    settings.write_text("")
    recorder = record_node(kubelet, "--config", settings, **service_at(relay.port))
    await_entry(kubelet, web)
    web.call(1)
    web.label(track="canary")
    canary = await_entry(kubelet, web, track="canary")
    web.call(2)

    # A new stream lists the pod again, from the same request.
    requests = len(relay.openings)
    settings.write_text("label = rack=7\n")
    recorder.signal(signal.SIGHUP)
    new = wait_until(lambda: [each for each in kubelet.spooled() if each["labels"]], "a reload")
    assert new[0]["pods"] == [canary] and len(relay.openings) == requests

    relay.leave()
    wait_until(lambda: not kubelet.status()["up"], "a chunk that tells of the outage")
    unseen = kubelet.create("shop", "unseen").start()
    unseen.call(4)
    unseen.delete()
    # The API server gives the time of a change in seconds.
    time.sleep(1)
    web.label(track="drained")
    later = time.monotonic_ns() + SECOND
    wait_until(lambda: kubelet.spooled()[-1]["end_ns"] > later, "chunks during the outage")
    web.call(8)
    relay.come_back()
    await_entry(kubelet, web, track="drained")
    recorder.stop()

    assert kubelet.status()["up"] and kubelet.status()["pods"] == 1
    assert recorder.stderr.count("cannot be watched") == 1
    assert recorder.stderr.count("watching the pods") == 2
    kubelet.agent.flush(collector)
    assert names(collector, "pod_name", "pod_label_track") == {
        ("web", "stable"): 1, ("web", "canary"): 2, ("unseen", ""): 4, ("web", "drained"): 8}


def test_a_version_that_the_server_has_forgotten(lab, kubelet):
    relay = lab.enter_context(Relay(kubelet.cluster.port, tls=kubelet.cluster.tls))
    stays, goes = (kubelet.create("shop", name).start() for name in ("stays", "goes"))
    record_node(kubelet, "--kubernetes", f"http://127.0.0.1:{relay.port}",
                "--kubernetes-token-file", kubelet.account / "token")
    await_entry(kubelet, goes)
    stays.label(step="1")
    await_entry(kubelet, stays, step="1")

    relay.leave()
    relay.openings.clear()
    goes.delete()
    relay.rewrite = lambda request: re.sub(rb"resourceVersion=[1-9]\d*", b"resourceVersion=1",
                                           request)
    relay.come_back()
    wait_until(lambda: len(relay.openings) == 2 and kubelet.status()["up"], "a new start")
    assert [b"resourceVersion=0&" in request for request in relay.openings] == [False, True]
    steps = iter(range(2, 10000))
    wait_until(lambda: stays.label(step=str(next(steps))) or kubelet.status()["pods"] == 1,
               "the agent to notice that a pod has gone")


def test_a_refused_token_is_explained_and_read_again(kubelet, watch_tokens):
    pod = kubelet.create("shop", "patient").start()
    kubelet.mount_token("expired")
    recorder = record_node(kubelet, **service_at(kubelet.cluster.port))
    recorder.wait_for("HTTP 401: .*--kubernetes-token-file")
    kubelet.mount_token(watch_tokens["forbidden"])
    wait_until(lambda: re.search('HTTP 403: .*watcher:forbidden" cannot watch resource "pods".*'
                                 "ClusterRole with the verb watch on pods",
                                 kubelet.status().get("error", "")), "the missing right")
    kubelet.mount_token(watch_tokens["allowed"])
    await_entry(kubelet, pod)
    assert watch_tokens["forbidden"] not in recorder.stop().stderr + str(kubelet.spooled())


def test_a_full_spool_keeps_the_pods_of_dropped_chunks(kubelet):
    pod = kubelet.create("shop", "dropped")
    record_node(kubelet, "--spool-max=16K", **service_at(kubelet.cluster.port))
    dumps = {}

    def has_tombstone(batch):
        """Dumps each content once, since a dump takes a process."""
        with contextlib.suppress(FileNotFoundError):
            if (content := batch.read_bytes()) not in dumps:
                dumps[content] = kubelet.agent.dump(batch, status=None)
            return pod.uid in dumps[content]

    wait_until(lambda: any(map(has_tombstone, kubelet.agent.spool.rglob("*.dropped"))),
               "its tombstone")


def await_check(line, agent, *args, **env):
    """check gives the API server only a few seconds."""
    pattern = re.compile(f"names of pods +{line}")
    wait_until(lambda: pattern.search(agent.run("check", *args, env=env).stdout),
               f"check to say {line!r}")


def test_check_in_a_pod_and_on_the_node(lab, kubelet):
    kubelet.create("shop", "checked")
    service = service_at(kubelet.cluster.port)
    await_check("no: .*no pod on a node named nowhere .--kubernetes-node", kubelet.agent,
                "--host=Nowhere", **service)

    # Only the proxy knows this name.
    proxy = lab.enter_context(Relay(kubelet.cluster.port))
    settings = lab.directory / "agent.ini"
    settings.write_text(f"kubernetes = kubernetes.test:6443\nkubernetes-node = {kubelet.name}\n"
                        f"kubernetes-token-file = {kubelet.account}/token\n")
    on_node = [lab.agent("alpha"), "--config", settings]
    proxied = {"https_proxy": f"http://127.0.0.1:{proxy.port}", "no_proxy": "", "NO_PROXY": ""}
    await_check("no: .*--kubernetes-ca-file names the authority", *on_node, **proxied)
    await_check("yes", *on_node, "--kubernetes-ca-file", kubelet.cluster.ca_file, **proxied)
    assert proxy.openings[-1].startswith(b"CONNECT kubernetes.test:6443 ")


def test_a_recording_shorter_than_the_first_request_on_ipv6(lab, kubelet):
    try:
        relay = lab.enter_context(Relay(kubelet.cluster.port, "::1"))
    except OSError:
        pytest.skip("needs IPv6 on loopback")
    relay.rewrite = lambda opening: time.sleep(0.2) or opening
    pod = kubelet.create("shop", "brief").start()
    service = service_at(relay.port, "::1")
    # The last chunk waits only for a moment.
    wait_until(lambda: kubelet.agent.record("--call-graph=none", command=["true"], env=service)
               and kubelet.listed(pod), "a last chunk that lists the pod")


def test_recording_without_a_token_a_watch_or_an_answer(kubelet):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        def record(*args):
            run = kubelet.agent.record("--call-graph=none", *args, command=["true"],
                                       env=service_at(mute.getsockname()[1]))
            return run.stderr, kubelet.spooled()[-1]["status"].get("kubernetes")

        assert record("--kubernetes=no")[1] is None
        assert record()[1] == {"up": False, "pods": 0, "failures": 0, "omitted": 0}
        (kubelet.account / "token").unlink()
        log, status = record()
        assert log.count("no service account token") == 1 and "warning" not in log
        assert "automountServiceAccountToken" in status["error"]


def test_the_agent_looks_out_of_its_cgroup_namespace(kubelet):
    """/proc shows it another pod's cgroup as /../../NAME, and its own as /."""
    other = kubelet.create("shop", "other").start().cgroup()
    sleeper = kubelet.lab.processes.start(["sleep", "1000"])
    other.add(sleeper.pid)
    kubelet.agent.record("--call-graph=none", "-p", sleeper.pid, "--duration", 0.01)
    kubelet.agent.record("--call-graph=none", command=["true"])
    assert [envelope["target"]["cgroup"] for envelope in kubelet.spooled()] == \
        [other.name, kubelet.agent_cgroup.name]


def test_a_pod_without_the_nodes_cgroups_is_told(kubelet):
    agent = kubelet.agent_in_pod("umount -l /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup")
    run = agent.record("--call-graph=none", command=["true"], env=service_at(kubelet.cluster.port))
    assert "mount the node's /sys/fs/cgroup" in run.stderr
