"""Many hosts that run at the same time, with the same pids, counter ids, paths and addresses."""

import random
import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import lz4.frame

from . import chunks, crafted
from .chunks import ORIGIN_WALL_NS, SECOND
from .collector import Collector
from .crafted import Event, Recording, build_id
from .downloads import put_symbols

CHUNK_NS = 30 * SECOND
CODE, TEXT = 0x7f0000000000, 0xffffffff81000000
BUILDS, FUNCTIONS, LIBRARIES = 3, 16, 20


@dataclass(frozen=True)
class WideFleet:
    """Host N runs build N % BUILDS of the kernel and of each library."""

    hosts: int
    chunks: int = 3
    samples: int = 3000  # in a chunk
    depth: int = 40
    processes: int = 15  # each maps every library
    cpus: int = 8
    apart_ns: int = 9973  # between the starts of two hosts
    overlap_ns: int = 0  # between a chunk and the next one

    @cache
    def frame(self, build: int, number: int) -> bytes:
        """The compressed records of a chunk."""
        rng = random.Random(build)
        recording = Recording(Event(fields=crafted.CALLCHAIN | crafted.PERIOD | crafted.CGROUP),
                              step_ns=0)
        ids = struct.pack(f"<{self.cpus}Q", *range(1, self.cpus + 1))
        recording.parts[1] = crafted.record(64, recording.events[0].attr() + ids)
        recording.time = 0
        recording.kernel(TEXT + build * 0x200000, build_id(f"kernel{build}"))
        recording.cgroup(7, f"/build{build}")
        for process in range(self.processes):
            recording.comm(100 + 37 * process, f"service{process % 4}")
            for library in range(LIBRARIES):
                recording.mmap(100 + 37 * process, self.base(build, process, library),
                               f"/lib/lib{library}.so", build_id(f"lib{library}b{build}"), 0x20000)
        recording.parts.append(crafted.record(chunks.RECORD_FINISHED_INIT, b""))

        def frame() -> tuple[int, int]:
            return rng.randrange(LIBRARIES), 0x1010 + 0x1000 * rng.randrange(FUNCTIONS)

        roots = [[frame() for _ in range(self.depth - 2)] for _ in range(50)]
        rng.seed(f"{build} {number}")
        recording.time = number * CHUNK_NS
        recording.step_ns = (CHUNK_NS + self.overlap_ns - 1) // self.samples
        for _ in range(self.samples):
            process = rng.randrange(self.processes)
            user = [self.base(build, process, library) + offset
                    for library, offset in [frame(), frame(), *rng.choice(roots)]]
            kernel = [TEXT + build * 0x200000 + frame()[1]] * (rng.randrange(4) == 0)
            recording.sample(100 + 37 * process, user, kernel, cgroup=7)
        return lz4.frame.compress(b"".join(recording.parts), content_checksum=True)

    @staticmethod
    def base(build: int, process: int, library: int) -> int:
        return CODE + ((build * 97 + process) << 28) + (library << 20)

    def send_host(self, collector: Collector, host: int) -> None:
        stream = chunks.Stream(f"host{host:06}", cut_bytes=4 << 20, cut_ns=CHUNK_NS,
                               origin=chunks.anchor(ORIGIN_WALL_NS + host * self.apart_ns))
        stream.id = stream.fields["stream"] = f"{host + 1:032x}"
        for number in range(self.chunks):
            envelope = stream.chunk(number, self.samples, b"", start_ns=number * CHUNK_NS,
                                    end_ns=(number + 1) * CHUNK_NS + self.overlap_ns - 1,
                                    last=number == self.chunks - 1)
            size = 8 + struct.unpack_from("<I", envelope, 4)[0]
            body = envelope[:size] + self.frame(host % BUILDS, number)
            while (status := collector.put(stream.path(number), body, status=None).status) == 429:
                collector.compact()
            assert status == 200

    def send(self, collector: Collector) -> None:
        for build in range(BUILDS):
            for name in [f"kernel{build}", *(f"lib{i}b{build}" for i in range(LIBRARIES))]:
                functions = {0x1000 * (i + 1): f"{name}_{i}" for i in range(FUNCTIONS)}
                put_symbols(collector, build_id(name).hex(),
                            crafted.symbol_file(build_id(name), functions))
            for number in range(self.chunks):
                self.frame(build, number)
        with ThreadPoolExecutor(32) as senders:
            list(senders.map(lambda host: self.send_host(collector, host), range(self.hosts)))
