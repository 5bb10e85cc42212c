"""A live agent's stream whose every wait is made up, and so known.

    stream = WaitStream("web-1", seconds=4)
    worker = stream.thread("worker", pid=10, tid=11)
    stream.wait(worker, 400 * MS, 2400 * MS, "main;handle;" + LOCK, waker=flusher)
    stream.run(worker, 2400 * MS, 3000 * MS, "main;handle")
    stream.send(collector)
    collector.report(event="offcpu-time", from_=at(500 * MS), to=at(600 * MS))

Times are nanoseconds from START. Stacks start at the root, and their functions are "NAME" in the
program, "NAME@LIBRARY" or "NAME@kernel".
"""

import secrets
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from . import chunks, crafted, perf_data
from .collector import Collector

US, MS, SECOND = 10**3, 10**6, 10**9
START = 1_767_362_700 * SECOND  # 2026-01-02T14:05:00Z
UNSTATED, ASLEEP, RUNQUEUE, THROTTLED = range(4)
STATE_SHIFT, GOES_ON, SUMMED = 3, 1 << 5, 1 << 6
DETAILS = (perf_data.WEIGHT | perf_data.TRANSACTION | perf_data.PHYS_ADDR
           | perf_data.DATA_PAGE_SIZE | perf_data.CODE_PAGE_SIZE)
KERNEL_TEXT = 0xffffffff81000000
CLOCK, WAITS = "cpu-clock", "offcpu-time"


def kernel(*functions: str) -> str:
    return ";".join(f"{name}@kernel" for name in functions)


def syscall(wrapper: str, *functions: str) -> str:
    return f"{wrapper}@libc.so.6;" + kernel("entry_SYSCALL_64_after_hwframe", "do_syscall_64",
                                            *functions, "schedule", "__schedule")


# The ends of stacks, as Linux 6.1 has them.
FUTEX = ("__x64_sys_futex", "do_futex", "futex_wait", "futex_wait_queue")
LOCK = "pthread_mutex_lock@libc.so.6;" + syscall("__lll_lock_wait", *FUTEX)
CONDITION = "pthread_cond_wait@libc.so.6;" + syscall("__futex_abstimed_wait_common", *FUTEX)
DISK = syscall("fsync", "__x64_sys_fsync", "ext4_sync_file", "file_write_and_wait_range",
               "folio_wait_writeback", "folio_wait_bit_common", "io_schedule")
NETWORK = syscall("recv", "__x64_sys_recvfrom", "__sys_recvfrom", "inet_recvmsg", "tcp_recvmsg",
                  "sk_wait_data", "wait_woken", "schedule_timeout")
PIPE = syscall("read", "ksys_read", "vfs_read", "pipe_read")
TIMER = syscall("clock_nanosleep", "__x64_sys_clock_nanosleep", "hrtimer_nanosleep", "do_nanosleep")
POLL = syscall("epoll_wait", "__x64_sys_epoll_wait", "do_epoll_wait", "ep_poll",
               "schedule_hrtimeout_range_clock")
CHILD = syscall("wait4", "__do_sys_wait4", "kernel_wait4", "do_wait")
PREEMPTED = kernel("asm_sysvec_apic_timer_interrupt", "irqentry_exit_to_user_mode",
                   "exit_to_user_mode_prepare", "schedule", "__schedule")


def at(time: int) -> str:
    """For the parameters from and to."""
    return "%d.%09d" % divmod(START + time, SECOND)


@dataclass(frozen=True)
class Thread:
    """As a waker, one without a pid is no thread that the agent can see."""
    comm: str
    pid: int = 0
    tid: int = 0


@dataclass
class Sample:
    event: str
    thread: Thread
    time: int
    period: int
    stack: str
    misc: int = 0
    elapsed: int = 0
    count: int = 1
    waker: Thread | None = None


class WaitStream:
    """Chunk N holds the records after N * chunk_ns, up to and including (N + 1) * chunk_ns.

    With details=False, waits are whole and have no state, as those of release 0.1.0. With
    waits=False, there is only the CPU clock. Other keywords replace fields of the envelope."""

    def __init__(self, host: str = "web-1", seconds: float = 4, chunk_ns: int = SECOND,
                 clock_ns: int = 10 * MS, details: bool = True, waits: bool = True,
                 **fields: Any) -> None:
        self.end, self.chunk_ns, self.clock_ns = round(seconds * SECOND), chunk_ns, clock_ns
        self.details = details
        self.count = -(-self.end // chunk_ns)
        self.stream = chunks.Stream(host, **{"imported": False, "boot_id": secrets.token_hex(8),
                                             "origin": self.anchor(0), **fields})
        self.events = [crafted.Event(CLOCK, 1, clock_ns)]
        if waits:
            self.events.append(crafted.Event(WAITS, 2, 1, crafted.CALLCHAIN | crafted.PERIOD
                                             | DETAILS * details, config=10))
        self.threads: list[Thread] = []
        self.samples: list[Sample] = []
        self.sidebands: list[tuple[int, str, Any]] = []

    @staticmethod
    def anchor(time: int) -> dict[str, int]:
        return {**dict.fromkeys(("perf_ns", "monotonic_ns", "boot_ns"), crafted.START_NS + time),
                "wall_ns": START + time, "counter": 0}

    def thread(self, comm: str, pid: int, tid: int | None = None, born: int | None = None,
               exits: int | None = None) -> Thread:
        thread = Thread(comm, pid, tid or pid)
        self.threads.append(thread)
        self.sidebands += [(time, kind, thread) for time, kind in ((born, "fork"), (exits, "exit"))
                           if time is not None]
        return thread

    def wait(self, thread: Thread, start: int, end: int | None, stack: str, state: int = ASLEEP,
             waker: Thread | None = None) -> None:
        """One piece for each chunk. Without an end, the wait goes on at the stream's end."""
        last = self.end if end is None else end
        if not self.details:
            self.samples.append(Sample(WAITS, thread, last, last - start, stack))
            return
        cuts = [*range((start // self.chunk_ns + 1) * self.chunk_ns, last, self.chunk_ns), last]
        for before, time in zip([start, *cuts], cuts):
            self.samples.append(Sample(
                WAITS, thread, time, time - before, stack,
                state << STATE_SHIFT | GOES_ON * (time != end), time - start,
                waker=waker if time == end else None))

    def summed(self, thread: Thread, start: int, end: int, period: int, count: int, stack: str,
               state: int = ASLEEP, waker: Thread | None = None) -> None:
        """count short waits between start and end, which together last for period."""
        self.samples.append(Sample(WAITS, thread, end, period, stack,
                                   state << STATE_SHIFT | SUMMED, end - start, count, waker))

    def run(self, thread: Thread, start: int, end: int, stack: str) -> None:
        """A sample of the CPU clock after each whole period."""
        self.samples += [Sample(CLOCK, thread, time, self.clock_ns, stack)
                         for time in range(start + self.clock_ns, end + 1, self.clock_ns)]

    def lose(self, time: int, count: int, event: str = WAITS) -> None:
        self.sidebands.append((time, "lost", (count, event)))

    def chunk_of(self, time: int) -> int:
        return max(time - 1, 0) // self.chunk_ns

    def lay_out(self) -> dict[str, tuple[int, bytes, dict[str, int]]]:
        """For each file, its address, its build-id and its functions' offsets."""
        files: dict[str, dict[str, int]] = {}
        for stack in sorted({sample.stack for sample in self.samples}):
            for frame in stack.split(";"):
                name, _, file = frame.partition("@")
                functions = files.setdefault(file or "shop", {})
                functions.setdefault(name, 0x1000 + 0x100 * len(functions))
        return {file: (KERNEL_TEXT if file == "kernel" else number << 32,
                       crafted.build_id(file + repr(functions)), functions)
                for number, (file, functions) in enumerate(files.items(), 1)}

    def head(self, files: dict[str, Any]) -> crafted.Recording:
        recording = crafted.Recording(*self.events, step_ns=0)
        recording.time = 0
        for file, (base, module, _) in files.items():
            if file == "kernel":
                recording.kernel(base, module)
                continue
            for pid in sorted({thread.pid for thread in self.threads}):
                recording.mmap(pid, base, f"/opt/{file}", module, size=1 << 30)
        for thread in self.threads:
            recording.comm(thread.pid, thread.comm, thread.tid)
        recording.parts.append(chunks.record(chunks.RECORD_FINISHED_INIT))
        return recording

    def add_sample(self, recording: crafted.Recording, files: dict[str, Any],
                   sample: Sample) -> None:
        chain = []
        for frame in reversed(sample.stack.split(";")):
            name, _, file = frame.partition("@")
            base, _, functions = files[file or "shop"]
            chain.append(base + functions[name] + 0x10)
        waker = sample.waker or Thread("")
        tail = struct.pack("<QIIQ16s", sample.elapsed, waker.pid, waker.tid, sample.count,
                           waker.comm.encode()) * (sample.event == WAITS and self.details)
        recording.sample(sample.thread.pid, [a for a in chain if a < 2**63],
                         [a for a in chain if a >= 2**63], tid=sample.thread.tid,
                         event=sample.event == WAITS, period=sample.period, misc=sample.misc,
                         tail=tail)

    def add_sideband(self, recording: crafted.Recording, kind: str, what: Any) -> None:
        if kind == "lost":
            recording.lost(what[0], what[1] == WAITS)
        elif kind == "exit":
            recording.exit(what.pid, what.tid)
        else:
            recording.fork(what.pid, what.pid, what.tid)
            recording.comm(what.pid, what.comm, what.tid)

    def describe(self, event: crafted.Event, samples: list[Sample],
                 sidebands: list[tuple[int, str, Any]]) -> dict[str, Any]:
        periods = [sample.period for sample in samples if sample.event == event.name]
        counts = {"samples": len(periods), "period": sum(periods), "lost_samples": 0,
                  "lost_events": sum(what[0] for _, kind, what in sidebands
                                     if kind == "lost" and what[1] == event.name)}
        return {"name": event.name, "internal": False, "by_frequency": False,
                "speed": event.period, "chunk": counts, "stream": counts,
                **({"within_span": True} if event.name == WAITS and self.details else {})}

    def chunk(self, number: int) -> dict[str, Any]:
        """The records and the envelope's fields, as chunks.Stream.send takes them."""
        files = self.lay_out()
        recording = self.head(files)
        samples = [sample for sample in self.samples if self.chunk_of(sample.time) == number]
        sidebands = [entry for entry in self.sidebands if self.chunk_of(entry[0]) == number]
        entries = [(sample.time, "sample", sample) for sample in samples] + sidebands
        for time, kind, what in sorted(entries, key=lambda entry: entry[0]):
            recording.time = crafted.START_NS + time
            if kind == "sample":
                self.add_sample(recording, files, what)
            else:
                self.add_sideband(recording, kind, what)
        start = min([number * self.chunk_ns, *(
            sample.time - (sample.elapsed if sample.misc & SUMMED else sample.period)
            for sample in samples if sample.event == WAITS and self.details)])
        end = min((number + 1) * self.chunk_ns, self.end)
        return {
            "records": b"".join(recording.parts),
            "events": [self.describe(event, samples, sidebands) for event in self.events],
            "anchor": self.anchor(end), "start_ns": crafted.START_NS + start,
            "end_ns": crafted.START_NS + end, "last": number == self.count - 1}

    def send_chunk(self, collector: Collector, number: int, **fields: Any) -> None:
        """With dropped=True, a tombstone. The symbols are not sent."""
        self.stream.send(collector, number, **{**self.chunk(number), **fields})

    def send(self, collector: Collector, numbers: Iterable[int] | None = None) -> None:
        """The symbols, and all chunks or those with these numbers."""
        for _, module, functions in self.lay_out().values():
            names = {offset: name for name, offset in functions.items()}
            collector.put(f"symbols/{module.hex()}", crafted.symbol_file(module, names), status=200)
        for number in range(self.count) if numbers is None else numbers:
            self.send_chunk(collector, number)
