"""A few days of a small fleet, made up sample by sample, so that every answer is known."""

import random
import struct
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from . import chunks, crafted
from .collector import Collector
from .downloads import put_symbols

MINUTE = 60 * chunks.SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MIDNIGHT = 20_000 * DAY  # times below count from here, and so does each stream's perf clock
DAYS = 3
TEXT, KERNEL_TEXT = 0x400000, 0xffffffff81000000
FUNCTIONS = ["main", "serve", "parse", "hash", "write"]
KERNEL_FUNCTIONS = ["do_idle", "default_idle", "handle_softirqs"]
EVENTS = [crafted.Event("cpu-clock", 1, fields=crafted.CALLCHAIN | crafted.PERIOD | crafted.CGROUP),
          crafted.Event("faults", 2, fields=crafted.CALLCHAIN | crafted.PERIOD | crafted.CGROUP)]
PIDS = {"swapper": 0, "web": 10, "db": 20}


@dataclass(frozen=True)
class Sample:
    time: int
    host: str
    zone: str
    event: str
    comm: str
    cgroup: str
    stack: tuple[str, ...]  # root first
    period: int
    cut: bool

    @property
    def pid(self) -> int:
        return PIDS[self.comm]

    @property
    def rack(self) -> str:
        return f"rack-of-{self.host}"

    @property
    def is_idle(self) -> bool:
        return self.event == "cpu-clock" and self.stack[-1] == "default_idle"


def time_text(ns: int) -> str:
    return f"{(MIDNIGHT + ns) // chunks.SECOND}.{ns % chunks.SECOND:09}"


def build_of(start: int) -> bytes:
    return crafted.build_id(f"app of day {start // DAY}")


def offset_of(function: str, start: int) -> int:
    """Each day's build has its functions elsewhere."""
    return 0x1000 + 0x100 * (FUNCTIONS.index(function) + start // DAY)


def send_symbols(collector: Collector, days: Iterable[int] = range(DAYS)) -> None:
    kernel = crafted.build_id("kernel")
    put_symbols(collector, kernel.hex(), crafted.symbol_file(
        kernel, {0x1000 + 0x100 * i: name for i, name in enumerate(KERNEL_FUNCTIONS)}))
    for start in (day * DAY for day in days):
        put_symbols(collector, build_of(start).hex(), crafted.symbol_file(
            build_of(start), {offset_of(name, start): name for name in FUNCTIONS}))


class KnownStream:
    """An agent's stream, with a label that it shares and one that is its host's own."""

    def __init__(self, rng: random.Random, host: str, zone: str, start: int, chunk_ns: int,
                 count: int = 1, samples: int = 12, cgroups: int = 2) -> None:
        self.host, self.start, self.chunk_ns = host, start, chunk_ns
        self.stream = chunks.Stream(
            host, labels={"zone": zone, "rack": f"rack-of-{host}"}, imported=False,
            boot_id=f"{rng.getrandbits(64):x}", origin=self.anchor(start))
        self.id = self.stream.id
        self.cgroups = ["/web", *(f"/{host}/{number}" for number in range(1, cgroups))]
        self.chunks = [
            [self.any_sample(rng, host, zone, first + time)
             for time in sorted(rng.sample(range(chunk_ns), samples))]
            for first in range(start, start + count * chunk_ns, chunk_ns)]

    @staticmethod
    def anchor(time: int) -> dict[str, int]:
        return {**dict.fromkeys(("perf_ns", "monotonic_ns", "boot_ns"), time),
                "wall_ns": MIDNIGHT + time, "counter": 0}

    def any_sample(self, rng: random.Random, host: str, zone: str, time: int) -> Sample:
        comm = rng.choice(list(PIDS))
        stack = ("do_idle", rng.choice(KERNEL_FUNCTIONS[1:])) if comm == "swapper" \
            else ("main", *rng.choices(FUNCTIONS[1:], k=rng.randrange(3)))
        return Sample(time, host, zone, rng.choice(["cpu-clock"] * 3 + ["faults"]), comm,
                      rng.choice(self.cgroups), stack, rng.randrange(1, 1000), rng.random() < 0.2)

    def add_sample(self, recording: crafted.Recording, sample: Sample) -> None:
        inside = 1 + sample.period % 64
        frames = [KERNEL_TEXT + 0x1000 + 0x100 * KERNEL_FUNCTIONS.index(name) + inside
                  if sample.comm == "swapper" else TEXT + offset_of(name, self.start) + inside
                  for name in reversed(sample.stack)]
        recording.time = sample.time
        recording.sample(sample.pid, **{"kernel" if sample.comm == "swapper" else "user": frames},
                         event=sample.event == "faults", period=sample.period,
                         cgroup=1 + self.cgroups.index(sample.cgroup),
                         misc=crafted.STACK_CUT * sample.cut)
        if sample.period % 16 == 0:
            recording.lost(3)

    def send(self, collector: Collector, number: int, **fields: object) -> list[Sample]:
        recording = crafted.Recording(*EVENTS, step_ns=0)
        recording.parts = [b"PERFILE2" + struct.pack("<Q", 16), *(
            crafted.record(chunks.RECORD_ATTR, event.attr() + struct.pack("<Q", event.id))
            for event in EVENTS)]
        recording.time = 0
        recording.kernel(KERNEL_TEXT, crafted.build_id("kernel"))
        for comm, pid in PIDS.items():
            recording.comm(pid, comm)
            recording.mmap(pid, TEXT, "/bin/app", build_of(self.start))
        for index, path in enumerate(self.cgroups):
            recording.cgroup(1 + index, path)
        recording.parts.append(chunks.record(chunks.RECORD_FINISHED_INIT))
        samples, events = self.chunks[number], []
        for sample in samples:
            self.add_sample(recording, sample)
        for event in EVENTS:
            periods = [sample.period for sample in samples if sample.event == event.name]
            lost = 3 * sum(sample.period % 16 == 0 for sample in samples) * (event is EVENTS[0])
            counts = {"samples": len(periods), "period": sum(periods), "lost_events": lost,
                      "lost_samples": 0}
            events.append({"name": event.name, "internal": False, "by_frequency": True,
                           "speed": 99, "chunk": counts, "stream": counts})
        start = self.start + number * self.chunk_ns
        self.stream.send(collector, number, records=b"".join(recording.parts), events=events,
                         anchor=self.anchor(start), start_ns=start,
                         end_ns=start + self.chunk_ns - 1, **fields)
        return [] if fields.get("dropped") else samples


def sparse_fleet(rng: random.Random, streams: int) -> list[KnownStream]:
    """Chunks of hours, on hosts that restart, across hours and midnights."""
    hosts = 6
    length = DAYS * DAY // (streams // hosts)
    return [KnownStream(rng, f"host-{host}", "east" if host < 4 else "west",
                        start + rng.randrange(length // 4), length // 4, count=2)
            for start in range(0, DAYS * DAY - length + 1, length) for host in range(hosts)]


def dense_fleet(rng: random.Random, streams: int) -> list[KnownStream]:
    """Short chunks with many samples a second, on many hosts that share few cgroups."""
    return [KnownStream(rng, f"host-{number % 40}", "east" if number % 40 < 30 else "west",
                        rng.randrange(1, DAYS * 24) * HOUR - rng.choice([1, 999]) * chunks.SECOND,
                        2 * chunks.SECOND, cgroups=4)
            for number in range(streams)]


def send_all(collector: Collector, streams: Iterable[KnownStream]) -> list[Sample]:
    return [sample for stream in streams for number in range(len(stream.chunks))
            for sample in stream.send(collector, number)]


def sum_by(samples: Iterable[Sample], key: Callable[[Sample], object]) -> Counter[object]:
    periods: Counter[object] = Counter()
    for sample in samples:
        periods[key(sample)] += sample.period
    return periods
