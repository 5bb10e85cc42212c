"""Pods as chunks list them, their cgroups as the kubelet names them, and samples in those.

    cart = pod("shop", "cart-1", workload="cart", labels={"track": "stable"})
    Stream("node-1").send(collector, 0, pods=[cart], **samples_in(0, {cgroup_of(cart): 10}))
"""

import hashlib
import struct
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from .chunks import (COUNTER_ID, PERIOD, RECORD_ATTR, RECORD_FINISHED_INIT, RECORD_SAMPLE,
                     SAMPLE_ID_ALL, SAMPLE_TYPE, SECOND, record)
from .crafted import CGROUP, NOBODY, USER, padded

RECORD_COMM, RECORD_CGROUP = 3, 19


def container_id(*names: object) -> str:
    return hashlib.sha256(repr(names).encode()).hexdigest()


def pod(namespace: str, name: str, containers: Sequence[str] = ("app",),
        **fields: Any) -> dict[str, Any]:
    """An entry of the envelope's pods. Its uid and container ids follow from the names."""
    return {"uid": str(uuid.uuid5(uuid.NAMESPACE_URL, f"{namespace}/{name}")),
            "namespace": namespace, "name": name, "workload": name, "labels": {}, "since_ns": 0,
            "containers": {container_id(namespace, name, each): each for each in containers},
            **fields}


def cgroup_path(uid: str, container: str, driver: str = "systemd") -> str:
    """Of a container in a pod of the class Burstable."""
    if driver == "cgroupfs":
        return f"/kubepods/burstable/pod{uid}/{container}"
    return (f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod"
            f"{uid.replace('-', '_')}.slice/cri-containerd-{container}.scope")


def cgroup_of(entry: Mapping[str, Any], container: str = "app", driver: str = "systemd") -> str:
    found, = (id for id, name in entry["containers"].items() if name == container)
    return cgroup_path(entry["uid"], found, driver)


def samples_in(number: int, cgroups: Mapping[str, int], comm: str = "worker") -> dict[str, Any]:
    """Options for Stream.chunk(number): this many samples in each cgroup. Those of one cgroup
    belong to one process, and are spread evenly over the chunk's second."""
    def head(kind: int, body: bytes, pid: int) -> bytes:
        trailer = struct.pack("<IIQQQ", pid, pid, 0, 0, COUNTER_ID)
        return record(kind, padded(body + b"\0") + trailer)

    attr = struct.pack("<IIQQQQQ", 1, 128, 0, PERIOD, SAMPLE_TYPE | CGROUP, 0, SAMPLE_ID_ALL)
    parts = [b"PERFILE2", struct.pack("<Q", 16),
             record(RECORD_ATTR, attr.ljust(128, b"\0") + struct.pack("<Q", COUNTER_ID))]
    samples = []
    for id, (path, count) in enumerate(cgroups.items(), 100):
        parts += [head(RECORD_CGROUP, struct.pack("<Q", id) + path.encode(), NOBODY),
                  head(RECORD_COMM, struct.pack("<II", id, id) + comm.encode(), id)]
        samples += [(number * SECOND + (2 * i + 1) * SECOND // (2 * count), id)
                    for i in range(count)]
    parts.append(record(RECORD_FINISHED_INIT))
    parts += [record(RECORD_SAMPLE, struct.pack("<QQIIQQQQ", COUNTER_ID, 0x400000, id, id, time, 0,
                                                PERIOD, id), USER) for time, id in sorted(samples)]
    return {"samples": len(samples), "records": b"".join(parts)}
