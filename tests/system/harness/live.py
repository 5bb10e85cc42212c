"""Live streams of one machine whose every task and sample is known, made without the agent."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from . import chunks, crafted
from .collector import Collector

MS = 10**6
BOOT_NS = 1000 * chunks.SECOND  # the perf clock at chunks.ORIGIN_WALL_NS
FIELDS = crafted.PERIOD | crafted.CGROUP
CGROUPS = {"/": 1, "/a": 2, "/a/b": 3, "/ab": 4}
SAMPLE, LOST, EXIT, FORK = 9, 2, 4, 7


@dataclass(frozen=True)
class Record:
    ms: float
    kind: int
    pid: int
    parent: int = 0  # of a FORK
    event: int = 0
    period: int = 1  # or the count of a LOST
    cgroup: str = "/"

    def encode(self) -> bytes:
        time, counter = perf_ns(self.ms), self.event + 1
        if self.kind == SAMPLE:
            body = struct.pack("<QQIIQQQQ", counter, 0x1000, self.pid, self.pid, time, 0,
                               self.period, CGROUPS[self.cgroup])
            return crafted.record(SAMPLE, body, crafted.USER)
        body = struct.pack("<QQ", counter, self.period) if self.kind == LOST else \
            struct.pack("<IIIIQ", self.pid, self.parent, self.pid, self.parent, time)
        return crafted.record(self.kind, body + trailer(self.parent or self.pid, time))


def perf_ns(ms: float) -> int:
    return BOOT_NS + round(ms * MS)


def fleet_time(ms: float) -> str:
    """For from and to."""
    seconds, ns = divmod(chunks.ORIGIN_WALL_NS + round(ms * MS), chunks.SECOND)
    return f"{seconds}.{ns:09}"


def trailer(pid: int, time: int) -> bytes:
    return struct.pack("<IIQQQ", pid, pid, time, 0, 1)


def anchor(ms: float) -> dict[str, int]:
    return {"perf_ns": perf_ns(ms), "monotonic_ns": perf_ns(ms), "boot_ns": perf_ns(ms),
            "wall_ns": chunks.ORIGIN_WALL_NS + round(ms * MS), "counter": 0}


class LiveStream:
    """kind is the target's, or None for an agent that states none. Other keyword arguments replace
    fields of the target."""

    def __init__(self, kind: str | None, start_ms: float = 0, *, cgroup: str = "",
                 events: Sequence[str] = ("cpu-clock",), frequency: int = 99, host: str = "alpha",
                 boot_id: str = "boot", labels: dict[str, str] | None = None,
                 **target: Any) -> None:
        self.events = events
        self.frequency = frequency
        self.stream = chunks.Stream(host, boot_id=boot_id, imported=False, labels=labels or {},
                                    origin=anchor(start_ms))
        self.id = self.stream.id
        if kind:
            self.stream.fields["target"] = {
                "kind": kind, "since_ns": perf_ns(start_ms), "pid_namespace": 7, "cgroup_root": 1,
                "sample_cgroups": True, "cgroup": cgroup, "cgroup_id": CGROUPS.get(cgroup, 0),
                **target}

    def send(self, collector: Collector, number: int, start_ms: float, end_ms: float,
             records: Iterable[Record] = (), unsampled_ns: int = 0, **fields: Any) -> None:
        """The chunk ends just before end_ms. Keyword arguments replace fields of the envelope."""
        body = sorted(records, key=lambda record: record.ms)
        events = []
        content = b"PERFILE2" + struct.pack("<Q", 16)
        for index, name in enumerate(self.events):
            own = [record for record in body if record.event == index]
            periods = [record.period for record in own if record.kind == SAMPLE]
            counts = {"samples": len(periods), "period": sum(periods), "lost_samples": 0,
                      "lost_events": sum(record.period for record in own if record.kind == LOST),
                      "unsampled_ns": unsampled_ns}
            events.append({"name": name, "internal": False, "by_frequency": True,
                           "speed": self.frequency, "chunk": counts, "stream": counts})
            attr = crafted.Event(name, fields=FIELDS).attr()
            content += crafted.record(chunks.RECORD_ATTR, attr + struct.pack("<Q", index + 1))
        for path, number_of_cgroup in CGROUPS.items():
            named = struct.pack("<Q", number_of_cgroup) + crafted.padded(path.encode() + b"\0")
            content += crafted.record(19, named + trailer(crafted.NOBODY, 0))
        content += chunks.record(chunks.RECORD_FINISHED_INIT)
        content += b"".join(record.encode() for record in body)
        self.stream.send(collector, number, records=content, events=events, anchor=anchor(end_ms),
                         start_ns=perf_ns(start_ms), end_ns=perf_ns(end_ms) - 1, **fields)
