"""A fleet that the team "shop" shares with others, made byte by byte.

A world holds the parts that it is given. All of the others' texts contain HUSH, and their numbers
are those of NUMBERS.

    own        shop's pods on web-1 and web-2, which are labelled team=shop
    neighbour  other pods, processes and recordings on web-1, and all of web-hushnode
    lodger     a second agent on web-1, with other labels
    far        a host of the others
"""

import hashlib
import struct
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from . import chunks, crafted, waits
from .collector import Collector
from .crafted import CALLCHAIN, CGROUP, PERIOD, RAW
from .pods import cgroup_of, pod
from .source_module import SourceModule
from .waits import MS, SECOND

PARTS = ("own", "neighbour", "lodger", "far")
HUSH = "hush"
NUMBERS = {"pid": 3987651, "samples' period": 7654321, "loss": 918273, "dropped": 564738}
TEXT, KERNEL_TEXT = 0x400000, 0xffffffff81000000
CHUNKS = 2

SWITCH_FORMAT = """format:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;
\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;

\tfield:char prev_comm[16];\toffset:8;\tsize:16;\tsigned:0;
\tfield:pid_t prev_pid;\toffset:24;\tsize:4;\tsigned:1;
\tfield:char next_comm[16];\toffset:28;\tsize:16;\tsigned:0;
\tfield:pid_t next_pid;\toffset:44;\tsize:4;\tsigned:1;

print fmt: "%s:%d %s:%d", REC->prev_comm, REC->prev_pid, REC->next_comm, REC->next_pid
"""
IN_SOFTIRQ = 0x10
FIELDS = CALLCHAIN | PERIOD | CGROUP
CLOCK = crafted.Event("cpu-clock", 1, 10 * MS, FIELDS)
WAITS = crafted.Event("offcpu-time", 2, 1, FIELDS | waits.DETAILS, config=10)
SWITCH = crafted.Event("sched:sched_switch", 3, 1, FIELDS | RAW, 2, 300, SWITCH_FORMAT)
PROBE = crafted.Event("uprobe:/opt/hushprobed:run", 4, 1, FIELDS | RAW, 2, 301,
                      SWITCH_FORMAT.replace("prev_comm", "hushfield"))
FAR_EVENT = crafted.Event("hushevent", 5, 1, FIELDS, config=2)


@dataclass(frozen=True)
class Process:
    comm: str
    pid: int
    pod: dict[str, Any]
    function: str
    period: int = 10 * MS

    @property
    def module(self) -> bytes:
        return crafted.build_id(self.function)


SHOP_POD = pod("shop", "cart-1", workload="cart", labels={"team": "shop"})
OTHER_POD = pod("hushspace", "hushpod", ["app", "hushcontainer"], workload="hushload",
                labels={"team": "hushteam", "hushpodlabel": "hushpodvalue"})
UNNAMED_POD = pod("hushspace", "hushunlisted")
CART = Process("cart", 100, SHOP_POD, "checkout")
FLUSHER = Process("flusher", 101, SHOP_POD, "flush")
OTHER = Process("hushcomm", NUMBERS["pid"], OTHER_POD, "hushfunction", NUMBERS["samples' period"])
UNNAMED = Process("hushnameless", 300, UNNAMED_POD, "hushunknown")
FAR = Process("hushfarcomm", 400, OTHER_POD, "hushfarfunction")
STRANGER = Process("stranger", 500, OTHER_POD, "nothing")  # is named, and never recorded
MOVED = Process("hushformer", CART.pid, OTHER_POD, "hushbefore")  # had that pid earlier


def stream_id(name: str) -> str:
    return hashlib.md5(name.encode()).hexdigest()


class Agent:
    """One stream. Each of its chunks has the samples that the methods have added."""

    def __init__(self, name: str, host: str, labels: dict[str, str],
                 events: Sequence[crafted.Event], start: int = 0, **fields: Any) -> None:
        self.events, self.start = list(events), start
        self.stream = chunks.Stream(host, labels=labels, imported=False, boot_id=stream_id(name),
                                    origin=waits.WaitStream.anchor(start), **fields)
        self.stream.id = self.stream.fields["stream"] = stream_id(name)
        self.python = SourceModule(name)
        self.samples: list[tuple[int, Process, crafted.Event, dict[str, Any]]] = []
        self.lost = 0
        self.filter: dict[str, str] = {}

    def add(self, ms: int, process: Process, event: crafted.Event, **fields: Any) -> None:
        self.samples.append((ms, process, event, fields))

    def run(self, ms: int, process: Process, count: int = 3, event: crafted.Event = CLOCK) -> None:
        managed = self.python.address(f"py_{process.function}", "app.py", 3, 1)
        for number in range(count):
            self.add(ms + 10 * number, process, event, period=process.period,
                     user=[managed] * (number % 2) + [TEXT + 0x1110, TEXT + 0x1010])

    def wait(self, ms: int, process: Process, waker: Process) -> None:
        length = 50 * MS
        self.add(ms, process, WAITS, period=length, misc=waits.ASLEEP << waits.STATE_SHIFT,
                 kernel=[KERNEL_TEXT + 0x1010],
                 tail=struct.pack("<QIIQ", length, waker.pid, waker.pid, 1),
                 waker=waker.comm.encode().ljust(16, b"\0"))

    def switch(self, ms: int, process: Process, to: Process, event: crafted.Event = SWITCH,
               flags: int = 0, named: Process | None = None) -> None:
        named = named or process
        self.add(ms, process, event, period=1, raw=struct.pack(
            "<HBxi16si16si", event.config, flags, process.pid, named.comm.encode(), process.pid,
            to.comm.encode(), to.pid))

    def introduce(self, recording: crafted.Recording, process: Process) -> None:
        recording.comm(process.pid, process.comm, exec=True)
        recording.mmap(process.pid, TEXT, "/bin/app", process.module)
        self.python.map(recording, process.pid)

    def records(self, number: int) -> bytes:
        recording = crafted.Recording(*self.events, step_ns=0)
        recording.time = 0
        recording.kernel(KERNEL_TEXT, crafted.build_id("kernel"))
        cgroups = {process.comm: index for index, (_, process, _, _) in enumerate(self.samples, 1)}
        for process in {sample[1].comm: sample[1] for sample in self.samples}.values():
            recording.cgroup(cgroups[process.comm], cgroup_of(process.pod))
        recording.parts.append(chunks.record(chunks.RECORD_FINISHED_INIT))
        known = set()
        for ms, process, event, given in sorted(self.samples, key=lambda sample: sample[0]):
            fields = {"user": [TEXT + 0x1110, TEXT + 0x1010], **given}
            recording.time = crafted.START_NS + self.start + number * SECOND + ms * MS
            if process.comm not in known:
                known.add(process.comm)
                self.introduce(recording, process)
            waker = fields.pop("waker", b"")
            recording.sample(process.pid, event=self.events.index(event),
                             cgroup=cgroups[process.comm], **fields)
            if waker:  # the page sizes, which hold it, follow the cgroup
                last = recording.parts.pop()
                recording.parts.append(crafted.record(9, last[8:] + waker, last[4] | last[5] << 8))
        if self.lost:
            recording.lost(self.lost)
        return b"".join(recording.parts)

    def describe(self, event: crafted.Event) -> dict[str, Any]:
        periods = [fields["period"] for _, _, own, fields in self.samples if own is event]
        counts = {"samples": len(periods), "period": sum(periods), "lost_samples": 0,
                  "lost_events": self.lost * (event is self.events[0])}
        return {"name": event.name, "internal": False, "by_frequency": False, "speed": event.period,
                "chunk": counts, "stream": counts, **(self.filter if event is SWITCH else {}),
                **({"within_span": True} if event is WAITS else {})}

    def send_chunk(self, collector: Collector, number: int, **fields: Any) -> None:
        start = self.start + number * SECOND
        listed = {sample[1].pod["uid"]: sample[1].pod for sample in self.samples}
        listed.pop(UNNAMED_POD["uid"], None)
        self.stream.send(collector, number, **{
            "records": self.records(number), "events": [self.describe(one) for one in self.events],
            "anchor": waits.WaitStream.anchor(start + SECOND), "pods": list(listed.values()),
            "start_ns": crafted.START_NS + start, "end_ns": crafted.START_NS + start + SECOND,
            **fields})

    def send(self, collector: Collector) -> None:
        for process in {sample[1].comm: sample[1] for sample in self.samples}.values():
            collector.put(f"symbols/{process.module.hex()}", crafted.symbol_file(
                process.module, {0x1000: "main", 0x1100: process.function}), status=200)
        self.python.send_names(collector)
        for number in range(CHUNKS):
            self.send_chunk(collector, number, last=number == CHUNKS - 1)


def status(runtime: str) -> dict[str, Any]:
    return {"version": "1", "stacks": {"method": "kernel", "runtimes": [
        {"language": "python", "name": runtime, "version": "3"}]}}


def web_1(shared: bool) -> Agent:
    agent = Agent("web-1", "web-1", {"team": "shop", "zone": "east"},
                  [CLOCK, WAITS, SWITCH, *[PROBE] * shared],
                  status=status("hushruntime" if shared else "CPython"))
    outsider = OTHER if shared else STRANGER
    agent.run(100, CART)
    agent.run(200, FLUSHER, 2)
    agent.wait(300, CART, FLUSHER)
    agent.wait(400, CART, outsider)
    agent.switch(500, CART, FLUSHER)
    agent.switch(510, CART, outsider)
    agent.switch(520, CART, FLUSHER, flags=IN_SOFTIRQ, named=outsider)
    agent.lost = NUMBERS["loss"] if shared else 1
    if shared:
        agent.filter = {"filter": 'prev_comm != "hushfilter"'}
        agent.run(600, OTHER, 5)
        agent.run(700, UNNAMED)
        agent.wait(800, OTHER, CART)
        agent.switch(810, OTHER, CART)
        agent.switch(820, OTHER, CART, PROBE)
    return agent


def web_2(shared: bool) -> Agent:
    """Its label namespace is not that of its pods."""
    agent = Agent("web-2", "web-2", {"team": "shop", "namespace": "monitoring"}, [CLOCK, WAITS])
    agent.python.address("py_unsampled")
    agent.run(200, CART, 4)
    agent.wait(400, CART, STRANGER)
    if shared:
        agent.run(10, MOVED)
        agent.wait(100, MOVED, OTHER)
    return agent


def foreign(name: str, host: str, labels: dict[str, str], process: Process = OTHER,
            events: Sequence[crafted.Event] = (CLOCK, WAITS), start: int = 0) -> Agent:
    agent = Agent(name, host, labels, events, start, status=status("hushfarruntime"))
    for event in events:
        if event is not WAITS:
            agent.run(100, process, event=event)
    return agent


def fill(collector: Collector, parts: Collection[str] = PARTS) -> None:
    kernel = crafted.build_id("kernel")
    collector.put(f"symbols/{kernel.hex()}", crafted.symbol_file(kernel, {0x1000: "schedule"}),
                  status=200)
    shared = "neighbour" in parts
    if "far" in parts:
        far = foreign("far", "hushhost", {"namespace": "shop", "hushkey": "hushvalue",
                                          "zone": "hushzone", "waker": "hushwaker"},
                      FAR, [FAR_EVENT, CLOCK], -900 * SECOND)
        far.send_chunk(collector, 0)
        far.python.send_names(collector)
        collector.put(f"symbols/{FAR.module.hex()}", crafted.symbol_file(
            FAR.module, {0x1000: "main", 0x1100: FAR.function}), status=200)
        far.send_chunk(collector, 900)
        dropped = far.describe(FAR_EVENT)
        dropped["chunk"] = dropped["stream"] = {**dropped["chunk"], "samples": NUMBERS["dropped"]}
        far.send_chunk(collector, 901, dropped=True, events=[dropped, far.describe(CLOCK)])
    if "lodger" in parts:
        foreign("lodger", "web-1", {"team": "hushlodger", "hushlodgerkey": "1"}, FAR,
                start=-5 * SECOND).send(collector)
    if shared:
        foreign("twin", "web-2", web_2(shared).stream.fields["labels"]).send(collector)
        foreign("node", "web-hushnode", {"team": "shop", "hushnodekey": "1"}).send(collector)
    web_1(shared).send(collector)
    web_2(shared).send(collector)


def roll_up(collector: Collector) -> None:
    """It takes so many runs to make a rollup file, so each world gets a host that has them."""
    def send(number: int) -> None:
        origin = chunks.anchor(waits.START - (number + 100) * SECOND)
        chunks.Stream("hushfiller", imported=False, boot_id="boot", origin=origin).send(
            collector, 0, samples=1, last=True)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(send, range(256)))
    collector.compact()
    assert collector.objects("rollups")
