"""A seeded, random pipe-mode perf.data, and the samples that it truly holds.

Processes fork, exec, map, rename and exit, and their few pids are reused. Samples come plain, with
deferred callchains, as group reads, and as the payloads of perf's off-CPU event.
"""

import random
import struct
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from .chunks import RECORD_ATTR, RECORD_SAMPLE, SAMPLE_ID_ALL, SAMPLE_TYPE, SECOND, record

LOST, COMM, EXIT, FORK, MMAP2, CALLCHAIN_DEFERRED, EVENT_UPDATE = 2, 3, 4, 7, 10, 22, 78
MISC_USER, MISC_COMM_EXEC = 2, 1 << 13
SAMPLE_READ, SAMPLE_CALLCHAIN, SAMPLE_RAW = 1 << 4, 1 << 5, 1 << 10
FORMAT_ID, FORMAT_GROUP = 1 << 2, 1 << 3
INHERIT, DEFER_CALLCHAIN = 1 << 1, 1 << 38
CONTEXT_USER, CONTEXT_USER_DEFERRED = 2**64 - 512, 2**64 - 640

# An event's id is its place here, plus 1.
EVENTS = ["cpu-clock", "task-clock", "page-faults", "offcpu-time"]
CLOCK, LEADER, MEMBER, OFFCPU = 1, 2, 3, 4
PIDS = range(100, 124)
SLOTS = [0x400000 + 0x10000 * i for i in range(4)]


@dataclass(frozen=True, order=True)
class TrueSample:
    time_ns: int
    event: str
    comm: str
    pid: int
    tid: int
    period: int
    files: tuple[str, ...]  # of its frames, leaf first


@dataclass
class Thread:
    pid: int
    tid: int
    comm: str
    files: dict[int, str]  # by address; one dictionary for all threads of a process
    counts: list[int] = field(default_factory=lambda: [0, 0])
    cookie: int = 0
    stack: list[int] = field(default_factory=list)  # deferred, and not yet written


def words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}Q", *values)


def text(name: str) -> bytes:
    return name.encode().ljust(len(name) // 8 * 8 + 8, b"\0")


def describe_event(event: int, config: int, period: int, fields: int, flags: int = 0) -> bytes:
    attr = struct.pack("<IIQQQQQ", 1, 128, config, period, SAMPLE_TYPE | fields,
                       FORMAT_ID | FORMAT_GROUP, SAMPLE_ID_ALL | INHERIT | flags)
    return (record(RECORD_ATTR, attr.ljust(128, b"\0") + words(event))
            + record(EVENT_UPDATE, words(2, event) + text(EVENTS[event - 1])))


class RandomRecording:
    def __init__(self, seed: int, steps: int) -> None:
        self.random = random.Random(seed)
        self.time_ns = 1000 * SECOND
        self.names = 0
        self.samples: list[TrueSample] = []
        self.lost_events = 0
        self.parts = [
            b"PERFILE2" + words(16),
            describe_event(CLOCK, 0, 1000, SAMPLE_CALLCHAIN, DEFER_CALLCHAIN),
            describe_event(LEADER, 1, 1000, SAMPLE_CALLCHAIN | SAMPLE_READ),
            describe_event(MEMBER, 2, 0, SAMPLE_CALLCHAIN | SAMPLE_READ),
            describe_event(OFFCPU, 10, 1, SAMPLE_RAW)]
        init = Thread(1, 1, "", {})
        self.threads = [init]
        self.exec(init)

        actions: dict[Callable[[Thread], None], int] = {
            self.sample: 6, self.sample_deferred: 4, self.return_to_user: 4, self.read_group: 4,
            self.sample_offcpu: 2, self.fork: 2, self.exit: 2, self.exec: 1, self.rename: 1,
            self.map: 1, self.lose: 1}
        for action in self.random.choices(list(actions), list(actions.values()), k=steps):
            self.time_ns += self.random.choice([1, 1000, 3_000_000, 80_000_000])
            action(self.random.choice(self.threads))
        for thread in self.threads:
            self.return_to_user(thread)

    @property
    def data(self) -> bytes:
        return b"".join(self.parts)

    def write(self, kind: int, thread: Thread, fields: bytes, misc: int = 0) -> None:
        self.time_ns += 1
        trailer = struct.pack("<IIQQQ", thread.pid, thread.tid, self.time_ns, 0, CLOCK)
        self.parts.append(record(kind, fields + trailer, misc))

    def write_sample(self, event: int, thread: Thread, ip: int, period: int, rest: bytes) -> None:
        self.time_ns += 1
        fields = struct.pack("<QQIIQQQ", event, ip, thread.pid, thread.tid, self.time_ns, 0, period)
        self.parts.append(record(RECORD_SAMPLE, fields + rest, MISC_USER))

    def note(self, event: int, thread: Thread, period: int, stack: list[int]) -> None:
        files = tuple(thread.files[address & ~0xffff] for address in stack)
        self.samples.append(TrueSample(self.time_ns, EVENTS[event - 1], thread.comm, thread.pid,
                                       thread.tid, period, files))

    def new_name(self, prefix: str) -> str:
        self.names += 1
        return f"{prefix}{self.names}"

    def new_stack(self, thread: Thread) -> list[int]:
        slots = self.random.choices(sorted(thread.files), k=self.random.randint(1, 4))
        return [slot + self.random.randrange(16, 256, 16) for slot in slots]

    def process_of(self, thread: Thread) -> list[Thread]:
        return [other for other in self.threads if other.pid == thread.pid]

    def sample(self, thread: Thread) -> None:
        stack, period = self.new_stack(thread), self.random.randint(1, 5000)
        self.write_sample(CLOCK, thread, stack[0], period,
                          words(len(stack) + 1, CONTEXT_USER, *stack))
        self.note(CLOCK, thread, period, stack)

    def sample_deferred(self, thread: Thread) -> None:
        if not thread.stack:
            thread.stack, thread.cookie = self.new_stack(thread), self.time_ns
        self.write_sample(CLOCK, thread, thread.stack[0], 1000,
                          words(2, CONTEXT_USER_DEFERRED, thread.cookie))
        self.note(CLOCK, thread, 1000, thread.stack)

    def return_to_user(self, thread: Thread) -> None:
        if thread.stack:
            self.write(CALLCHAIN_DEFERRED, thread,
                       words(thread.cookie, len(thread.stack), *thread.stack))
            thread.stack = []

    def read_group(self, thread: Thread) -> None:
        stack = self.new_stack(thread)
        moved = [self.random.randint(1, 2000), self.random.choice([0, 0, 1, 7])]
        thread.counts = [count + more for count, more in zip(thread.counts, moved)]
        self.write_sample(LEADER, thread, stack[0], 1000,
                          words(2, thread.counts[0], LEADER, thread.counts[1], MEMBER,
                                len(stack) + 1, CONTEXT_USER, *stack))
        for event, period in zip([LEADER, MEMBER], moved):
            if period:
                self.note(event, thread, period, stack)

    def sample_offcpu(self, thread: Thread) -> None:
        stack, period = self.new_stack(thread), self.random.randint(1, SECOND)
        payload = (struct.pack("<II", thread.pid, thread.tid)
                   + words(period, len(stack) + 1, CONTEXT_USER, *stack, 0) + bytes(4))
        self.write_sample(OFFCPU, self.threads[0], 0, 1, struct.pack("<I", len(payload)) + payload)
        self.note(OFFCPU, thread, period, stack)

    def fork(self, parent: Thread) -> None:
        free = sorted(set(PIDS) - {thread.tid for thread in self.threads})
        if not free:
            return
        tid = self.random.choice(free)
        child = Thread(parent.pid, tid, parent.comm, parent.files)
        if self.random.random() < 0.6:
            child = replace(child, pid=tid, files=dict(parent.files))
        self.threads.append(child)
        self.write(FORK, parent, struct.pack("<IIIIQ", child.pid, parent.pid, tid, parent.tid,
                                             self.time_ns + 1))

    def exit(self, thread: Thread) -> None:
        if thread.tid == 1 or (thread.tid == thread.pid and len(self.process_of(thread)) > 1):
            return
        self.write(EXIT, thread, struct.pack("<IIIIQ", thread.pid, 1, thread.tid, 1,
                                             self.time_ns + 1))
        self.return_to_user(thread)
        if self.random.random() < 0.3:
            self.sample(thread)
        self.threads.remove(thread)

    def rename(self, thread: Thread, misc: int = 0) -> None:
        thread.comm = self.new_name("comm")
        self.write(COMM, thread, struct.pack("<II", thread.pid, thread.tid) + text(thread.comm),
                   misc)
        self.return_to_user(thread)

    def exec(self, thread: Thread) -> None:
        if len(self.process_of(thread)) == 1:
            self.rename(thread, MISC_COMM_EXEC)
            thread.files.clear()
            self.map(thread)

    def map(self, thread: Thread) -> None:
        # No program replaces the code that one of its threads is about to return to.
        for other in self.process_of(thread):
            self.return_to_user(other)
        slot = self.random.choice(SLOTS)
        thread.files[slot] = self.new_name("file")
        fields = (struct.pack("<II", thread.pid, thread.tid) + words(slot, 0x1000, 0, 0, 0, 0)
                  + struct.pack("<II", 5, 2) + text(f"/nowhere/{thread.files[slot]}"))
        self.write(MMAP2, thread, fields, MISC_USER)

    def lose(self, thread: Thread) -> None:
        if self.random.random() < 0.1:
            count = self.random.randint(1, 3)
            self.lost_events += count
            self.write(LOST, thread, words(CLOCK, count))
