"""The envelope's key `pods`, as the collector checks it."""

import pytest

from harness.chunks import Stream
from harness.pods import cgroup_of, container_id, pod, samples_in

CART = pod("shop", "cart-1", labels={"app.kubernetes.io/name": "cart", "canary": ""})


@pytest.fixture(scope="module")
def collector(module_lab):
    return module_lab.collector()


def test_chunks_and_tombstones_may_list_pods(collector):
    static = pod("kube-system", "etcd-node-1", uid="0f" * 16, of_a_later_release=1)
    cgroups = {cgroup_of(CART): 7, cgroup_of(static, driver="cgroupfs"): 3}
    stream = Stream("node-1")
    stream.send(collector, 0, pods=[CART], dropped=True)
    stream.send(collector, 1, pods=[CART, static], **samples_in(1, cgroups))
    assert collector.samples_by("pod", host="node-1") == {CART["uid"]: 7, static["uid"]: 3}


def many_labels(count):
    return {f"key-{number}": "v" * 63 for number in range(count)}


@pytest.mark.parametrize("status, reason, pods", [
    (400, "pods are no array", {}),
    (400, "pod 1: its uid", [CART, 5]),
    (400, "its uid", [{**CART, "uid": CART["uid"].upper()}]),
    (400, "its name is empty", [{**CART, "name": ""}]),
    (400, "its namespace is not printable", [{**CART, "namespace": "a\nb"}]),
    (400, "its workload is no string", [{**CART, "workload": None}]),
    (400, "its since_ns", [{**CART, "since_ns": -1}]),
    (400, "a container's id", [{**CART, "containers": {"cri-o://" + container_id(): "app"}}]),
    (400, "a label's value is no string", [{**CART, "labels": {"a": 1}}]),
    (413, "longer than 63 bytes", [{**CART, "labels": {"a": "v" * 64}}]),
    (413, "more than 256 labels", [{**CART, "labels": many_labels(257)}]),
    (413, "more than 4096 pods", [{}] * 4097),
    (413, "larger than 1048576 bytes", [{**CART, "labels": many_labels(256)}] * 60),
])
def test_bad_pods_are_refused(collector, status, reason, pods):
    assert reason in Stream("node-2").send(collector, 0, status, pods=pods).error
