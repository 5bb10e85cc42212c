"""Chunks made from the format's description, without the product's writer."""

import json
import random
import secrets
import struct
from typing import Any

import lz4.frame
import xxhash

from .collector import Collector, Response

SECOND = 10**9
ORIGIN_WALL_NS = 1_700_000_000 * SECOND  # chunk N of a stream covers the second N after this
PERIOD = 1000

ENVELOPE_MAGIC = 0x184D2A50
RECORD_SAMPLE, RECORD_ATTR, RECORD_FINISHED_INIT = 9, 64, 82
# IP, TID, TIME, CPU, PERIOD and IDENTIFIER
SAMPLE_TYPE = 1 << 0 | 1 << 1 | 1 << 2 | 1 << 7 | 1 << 8 | 1 << 16
SAMPLE_ID_ALL = 1 << 18
COUNTER_ID = 1


def record(kind: int, fields: bytes = b"", misc: int = 0) -> bytes:
    return struct.pack("<IHH", kind, misc, 8 + len(fields)) + fields


def perf_stream(start_ns: int, samples: int) -> bytes:
    attr = struct.pack("<IIQQQQQ", 1, 128, 0, PERIOD, SAMPLE_TYPE, 0, SAMPLE_ID_ALL)
    return b"".join([
        b"PERFILE2", struct.pack("<Q", 16),
        record(RECORD_ATTR, attr.ljust(128, b"\0") + struct.pack("<Q", COUNTER_ID)),
        record(RECORD_FINISHED_INIT),
        *(record(RECORD_SAMPLE, struct.pack("<QQIIQQQ", COUNTER_ID, 0x400000 + i % 64, 7, 7,
                                            start_ns + i, 0, PERIOD), misc=2)
          for i in range(samples))])


def envelope_frame(envelope: dict[str, Any]) -> bytes:
    content = b"perfleet" + struct.pack("<I", 1) + json.dumps(envelope).encode()
    content += struct.pack("<Q", xxhash.xxh3_64_intdigest(content))
    return struct.pack("<II", ENVELOPE_MAGIC, len(content)) + content


def anchor(wall_ns: int) -> dict[str, int]:
    return {"perf_ns": 0, "monotonic_ns": 0, "boot_ns": 0, "wall_ns": wall_ns, "counter": 0}


class Stream:
    """An imported stream of one event. Keyword arguments replace fields of the envelope."""

    def __init__(self, host: str = "alpha", event: str = "cpu-clock", **fields: Any) -> None:
        self.id = secrets.token_hex(16)
        self.event = event
        self.fields = {
            "host": host, "labels": {}, "boot_id": "", "arch": "x86_64", "kernel_release": "",
            "stream": self.id, "last": False, "imported": True, "dropped": False,
            "origin": anchor(ORIGIN_WALL_NS), "anchor": anchor(0), "cut_bytes": 1 << 20,
            "cut_ns": SECOND, "foreign_size": 0, **fields}

    def events(self, samples: int) -> list[dict[str, Any]]:
        counts = {"samples": samples, "period": samples * PERIOD, "lost_events": 0,
                  "lost_samples": 0}
        return [{"name": self.event, "internal": False, "by_frequency": False, "speed": PERIOD,
                 "chunk": counts, "stream": counts}]

    def chunk(self, number: int, samples: int = 10, records: bytes | None = None,
              **fields: Any) -> bytes:
        """With dropped=True, a tombstone."""
        start_ns = number * SECOND
        envelope = {**self.fields, "sequence": number, "start_ns": start_ns,
                    "end_ns": start_ns + SECOND - 1, "events": self.events(samples), **fields}
        if envelope["dropped"]:
            return envelope_frame(envelope)
        content = perf_stream(start_ns, samples) if records is None else records
        return envelope_frame(envelope) + lz4.frame.compress(content, content_checksum=True)

    def path(self, number: object) -> str:
        return f"/api/v1/streams/{self.id}/chunks/{number}"

    def send(self, collector: Collector, number: int, expect: int | None = 200,
             **options: Any) -> Response:
        return collector.put(self.path(number), self.chunk(number, **options), status=expect)


def send_noise(collector: Collector, stream: Stream, number: int, samples: int = 2000,
               **options: Any) -> Response:
    """A chunk of random addresses, which no compaction shrinks. It is the same every time."""
    noise = random.Random(f"{stream.id} {number}")
    records = perf_stream(0, 0) + b"".join(
        record(RECORD_SAMPLE, struct.pack("<QQIIQQQ", COUNTER_ID, noise.getrandbits(48), 7, 7,
                                          number * SECOND + i, 0, PERIOD), misc=2)
        for i in range(samples))
    return stream.send(collector, number, samples=samples, records=records, **options)
