"""The hosts, their streams, and when each chunk is recorded and sent.

Compressing a chunk's records costs a third of what the collector spends on them. So for each
stretch of time a service has a few contents, and each of its hosts picks one. All hosts count the
same perf times for that, also across a reboot, and their boot times put each on its own phase.
"""

import math
import random
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from .programs import SERVICES

SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR
RESTART_NS = SECOND  # between two streams of a host
REGIONS = ["eu-west", "eu-north", "us-east", "ap-south"]

# Shares of the streams.
IMPORTED, UNFINISHED, AFTER_REBOOT = 0.03, 0.05, 0.05
LATE_CHUNKS = 0.001

LOADS = [0.4, 1.0, 0.7, 1.6, 1.3]
VARIANTS = 4  # contents of a stretch, for each service and load


@dataclass(frozen=True)
class Shape:
    start_ns: int  # a midnight in UTC
    hosts: int
    days: int
    host_day_samples: float  # on average
    host_day_streams: float
    host_day_chunks: int
    pods: bool  # whether each host's service has a new cgroup in each build

    @property
    def end_ns(self) -> int:
        return self.start_ns + self.days * DAY

    @property
    def chunk_ns(self) -> int:
        return DAY // self.host_day_chunks


@dataclass(frozen=True, eq=False)
class Host:
    number: int
    name: str
    service: int
    labels: dict[str, str]
    boot_wall_ns: int  # the fleet time of perf time 0


@dataclass(slots=True)
class Stream:
    host: Host
    id: str
    boot_id: str  # "" for an import
    start_ns: int


class Content(NamedTuple):
    """All that a chunk's records depend on. Its times are perf times."""
    service: int
    build: int
    variant: int
    start_ns: int
    end_ns: int
    samples: int
    pod: int  # 0 for none


@dataclass(slots=True)
class Chunk:
    """Its times are fleet times."""
    stream: Stream
    sequence: int
    last: bool
    start_ns: int
    end_ns: int  # excluded
    sent_ns: int
    content: Content
    stream_samples: int  # with those of the earlier chunks


def host_name(number: int) -> str:
    return f"{SERVICES[number % len(SERVICES)]}-{number:05}"


def make_host(shape: Shape, number: int, chance: random.Random) -> Host:
    service = number % len(SERVICES)
    labels = {"env": "staging" if chance.random() < 0.2 else "prod",
              "region": chance.choice(REGIONS), "service": SERVICES[service],
              "instance": f"i-{chance.getrandbits(64):016x}"}
    phase = chance.randrange(shape.chunk_ns // 20, shape.chunk_ns - shape.chunk_ns // 20)
    return Host(number, host_name(number), service, labels, shape.start_ns - phase)


@cache
def activity(shape: Shape, service: int) -> list[float]:
    """By stretch, and 1 on average. It follows the time of day."""
    chance = random.Random(service)
    levels = [chance.uniform(0.7, 1.3) * (2 + math.sin(stretch / shape.host_day_chunks * math.tau))
              for stretch in range(shape.days * shape.host_day_chunks)]
    levels = [level * len(levels) / math.fsum(levels) for level in levels]
    # A host's first and last stretch are together as long as one.
    return [*levels, levels[0]]


def contents_of(shape: Shape, host: Host, chance: random.Random) -> Iterator[Content]:
    load = host.number % len(LOADS)
    usual = chance.randrange(VARIANTS)
    first_ns, last_ns = shape.start_ns - host.boot_wall_ns, shape.end_ns - host.boot_wall_ns
    for stretch, level in enumerate(activity(shape, host.service)):
        start_ns = max(first_ns, stretch * shape.chunk_ns)
        end_ns = min(last_ns, (stretch + 1) * shape.chunk_ns)
        samples = shape.host_day_samples * LOADS[load] * level * (end_ns - start_ns) / DAY
        variant = usual if chance.random() < 0.5 else chance.randrange(VARIANTS)
        yield Content(host.service, min(stretch // shape.host_day_chunks, shape.days - 1),
                      load * VARIANTS + variant, start_ns, end_ns, math.ceil(samples),
                      (host.number + 1) * shape.pods)


def chunks_of(shape: Shape, number: int) -> Iterator[Chunk]:
    """They do not depend on how many hosts there are."""
    chance = random.Random(number)
    host = make_host(shape, number, chance)
    contents = list(contents_of(shape, host, chance))
    streams = min(math.ceil(round(shape.host_day_streams * shape.days, 6)), len(contents))
    restarts = [0, *sorted(chance.sample(range(1, len(contents)), streams - 1)), len(contents)]
    for first, end in zip(restarts, restarts[1:]):
        if first == 0 or chance.random() < AFTER_REBOOT:
            boot_id = str(uuid.UUID(int=chance.getrandbits(128)))
        imported = chance.random() < IMPORTED
        finished = imported or chance.random() >= UNFINISHED
        stream = Stream(host, f"{chance.getrandbits(128):032x}", "" if imported else boot_id,
                        host.boot_wall_ns + contents[first].start_ns)
        samples = 0
        for sequence, content in enumerate(contents[first:end]):
            last = first + sequence == end - 1
            end_ns = host.boot_wall_ns + content.end_ns - RESTART_NS * last
            delay = chance.randrange(14 * DAY, 21 * DAY) if chance.random() < LATE_CHUNKS else 0
            samples += content.samples
            yield Chunk(stream, sequence, finished and last, host.boot_wall_ns + content.start_ns,
                        end_ns, end_ns + delay, content, samples)


def schedule(shape: Shape) -> list[Chunk]:
    """All chunks, in the order in which they are sent."""
    return sorted((chunk for number in range(shape.hosts) for chunk in chunks_of(shape, number)),
                  key=lambda chunk: chunk.sent_ns)
