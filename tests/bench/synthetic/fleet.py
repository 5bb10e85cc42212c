"""The hosts, their streams, and when each chunk is recorded and sent."""

import math
import random
import uuid
from collections.abc import Iterator
from dataclasses import dataclass

from .programs import SERVICES

SECOND = 10**9
HOUR = 3600 * SECOND
DAY = 24 * HOUR
REGIONS = ["eu-west", "eu-north", "us-east", "ap-south"]

# Shares of the streams.
IMPORTED, UNFINISHED, AFTER_REBOOT = 0.03, 0.05, 0.05
LATE_CHUNKS = 0.001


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


@dataclass(frozen=True, eq=False)
class Host:
    number: int
    name: str
    service: int
    labels: dict[str, str]


@dataclass
class Stream:
    host: Host
    id: str
    boot_id: str  # "" for an import
    boot_wall_ns: int
    start_ns: int
    seed: int


@dataclass
class Chunk:
    """Its times are fleet times."""
    stream: Stream
    sequence: int
    last: bool
    start_ns: int
    end_ns: int  # excluded
    sent_ns: int
    build: int
    samples: int
    stream_samples: int  # with those of the earlier chunks


def host_name(number: int) -> str:
    return f"{SERVICES[number % len(SERVICES)]}-{number:05}"


def make_host(number: int, chance: random.Random) -> Host:
    service = number % len(SERVICES)
    return Host(number, host_name(number), service, {
        "env": "staging" if number % 5 == 4 else "prod", "region": chance.choice(REGIONS),
        "service": SERVICES[service], "instance": f"i-{chance.getrandbits(64):016x}"})


def load_of(number: int) -> float:
    """From 0.4 to 1.6, and 1 on average over any five hosts from a multiple of five. Which of them
    is the busiest changes."""
    return 0.4 + 0.3 * ((number + number // 5) % 5)


def cuts_of(shape: Shape, chance: random.Random) -> list[int]:
    """Each host cuts at times of its own, so chunks lie across hours and midnights."""
    length = DAY // shape.host_day_chunks
    phase = chance.randrange(length // 20, length - length // 20)
    return [shape.start_ns, *range(shape.start_ns + phase, shape.end_ns, length), shape.end_ns]


def samples_between(cuts: list[int], total: float, chance: random.Random) -> list[int]:
    """The load follows the time of day."""
    weights = [(end - start) * chance.uniform(0.7, 1.3) * (2 + math.sin(start / DAY * math.tau))
               for start, end in zip(cuts, cuts[1:])]
    scale = total / sum(weights)
    return [math.ceil(weight * scale) for weight in weights]


def chunks_of(shape: Shape, number: int) -> Iterator[Chunk]:
    """They do not depend on how many hosts there are."""
    chance = random.Random(number)
    host = make_host(number, chance)
    cuts = cuts_of(shape, chance)
    samples = samples_between(cuts, shape.host_day_samples * shape.days * load_of(number), chance)
    streams = min(math.ceil(round(shape.host_day_streams * shape.days, 6)), len(samples))
    restarts = [0, *sorted(chance.sample(range(1, len(samples)), streams - 1)), len(samples)]
    for first, end in zip(restarts, restarts[1:]):
        if first == 0 or chance.random() < AFTER_REBOOT:
            boot_id = str(uuid.UUID(int=chance.getrandbits(128)))
            boot_wall_ns = cuts[first] - chance.randrange(10 * SECOND, 60 * SECOND)
        imported = chance.random() < IMPORTED
        finished = imported or chance.random() >= UNFINISHED
        stream = Stream(host, f"{chance.getrandbits(128):032x}", "" if imported else boot_id,
                        boot_wall_ns, cuts[first], chance.getrandbits(60))
        for at in range(first, end):
            delay = chance.randrange(14 * DAY, 21 * DAY) if chance.random() < LATE_CHUNKS else 0
            # An agent takes a moment to start again.
            stop_ns = cuts[at + 1] - (SECOND if at == end - 1 else 0)
            yield Chunk(stream, at - first, finished and at == end - 1, cuts[at], stop_ns,
                        stop_ns + delay, (cuts[at] - shape.start_ns) // DAY, samples[at],
                        sum(samples[first:at + 1]))


def schedule(shape: Shape) -> list[Chunk]:
    """All chunks, in the order in which they are sent."""
    return sorted((chunk for number in range(shape.hosts) for chunk in chunks_of(shape, number)),
                  key=lambda chunk: chunk.sent_ns)
