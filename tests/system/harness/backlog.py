"""Chunks that compaction shrinks about five times, as it does those of real programs."""

import functools
import random
import struct
from collections.abc import Iterator

import lz4.frame

from .chunks import (COUNTER_ID, ORIGIN_WALL_NS, PERIOD, RECORD_FINISHED_INIT, RECORD_SAMPLE,
                     SAMPLE_TYPE, SECOND, Stream, anchor, envelope_frame, perf_stream, record)
from .random_recording import SAMPLE_CALLCHAIN

RECORD_MMAP2 = 10
TEXT = 0x400000


@functools.cache
def compressed_records(samples: int, variant: int) -> bytes:
    noise = random.Random(0)
    stacks = [struct.pack("<9Q", 8, *(TEXT + noise.getrandbits(12) for _ in range(8)))
              for _ in range(200)]
    noise.seed(variant)
    preamble = perf_stream(0, 0).removesuffix(record(RECORD_FINISHED_INIT))
    records = [
        preamble.replace(struct.pack("<Q", SAMPLE_TYPE),
                         struct.pack("<Q", SAMPLE_TYPE | SAMPLE_CALLCHAIN)),
        record(RECORD_MMAP2, struct.pack("<IIQQQ24xII8sIIQQQ", 7, 7, TEXT, 1 << 20, 0, 5, 2,
                                         b"/bin/x", 7, 7, 0, 0, COUNTER_ID), misc=2),
        record(RECORD_FINISHED_INIT)]
    for i in range(samples):
        stack = noise.choice(stacks)
        time = 1 + i * (SECOND // samples) + noise.getrandbits(12)
        records.append(record(RECORD_SAMPLE, struct.pack(
            "<Q8sIIQQQ", COUNTER_ID, stack[8:16], 7, 7, time, 0, PERIOD) + stack, misc=2))
    return bytes(lz4.frame.compress(b"".join(records), content_checksum=True))


def chunks(host: str, seconds: range, samples: int) -> Iterator[tuple[Stream, bytes]]:
    """For each second after ORIGIN_WALL_NS, a stream and its only chunk."""
    for second in seconds:
        stream = Stream(host, origin=anchor(ORIGIN_WALL_NS + second * SECOND))
        envelope = {**stream.fields, "sequence": 0, "start_ns": 0, "end_ns": SECOND - 1,
                    "last": True, "events": stream.events(samples)}
        yield stream, envelope_frame(envelope) + compressed_records(samples, second % 4)
