"""Past each limit comes a 4xx that names it, while the collector has little memory and time."""

import re
import resource
import struct
from pathlib import Path

import lz4.frame
import pytest

from harness.chunks import (COUNTER_ID, PERIOD, RECORD_ATTR, RECORD_FINISHED_INIT, RECORD_SAMPLE,
                            SAMPLE_ID_ALL, SAMPLE_TYPE, Stream, envelope_frame, perf_stream, record)

CPU_SECONDS = 60  # far above what refusals need, and far below what the work would take
GROWTH_MB = 700
TRAILER = bytes(24) + struct.pack("<Q", COUNTER_ID)
FORK, MMAP2, CALLCHAIN = 7, 10, 1 << 5


@pytest.fixture(scope="module")
def capped(module_lab):
    """ASan needs terabytes of addresses, so memory is held to its bound by what it has touched."""
    collector = module_lab.collector()
    resource.prlimit(collector.process.pid, resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))

    def peak_megabytes():
        status = Path(f"/proc/{collector.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) >> 10

    before = peak_megabytes()
    yield collector
    assert peak_megabytes() - before < GROWTH_MB


def deep_stack(depth):
    attr = struct.pack("<IIQQQQQ", 1, 128, 0, PERIOD, SAMPLE_TYPE | CALLCHAIN, 0, SAMPLE_ID_ALL)
    sample = struct.pack(f"<QQIIQQQQ{depth}Q", COUNTER_ID, 1, 7, 7, 0, 0, PERIOD, depth,
                         *range(1, depth + 1))
    return b"".join([b"PERFILE2", struct.pack("<Q", 16),
                     record(RECORD_ATTR, attr.ljust(128, b"\0") + struct.pack("<Q", COUNTER_ID)),
                     record(RECORD_FINISHED_INIT), record(RECORD_SAMPLE, sample, misc=2)])


def forking_mappings():
    """Each of 320,000 children copies a path of its parent's tree of 30,000 mappings."""
    def mapping(pid, page):
        return record(MMAP2, struct.pack("<IIQQQ24xII8s", pid, pid, page << 12, 4096, 0, 5, 2, b"x")
                      + TRAILER, misc=2)

    return perf_stream(0, 0) + b"".join(mapping(1, page) for page in range(30000)) + b"".join(
        record(FORK, struct.pack("<IIIIQ", pid, 1, pid, 1, 0) + TRAILER) + mapping(pid, 0)
        for pid in range(2, 320000))


@pytest.mark.parametrize("words, make", [
    ("stack depth", lambda stream: stream.chunk(0, samples=1, records=deep_stack(8001))),
    ("copied mappings", lambda stream: stream.chunk(0, samples=0, records=forking_mappings())),
    ("64 labels", lambda stream: stream.chunk(0, labels={f"l{i}": "" for i in range(65)})),
    ("4096 events", lambda stream: stream.chunk(0, events=stream.events(0) * 4097)),
    ("host", lambda stream: stream.chunk(0, host="h" * 256)),
    ("decompressed", lambda stream: envelope_frame(
        {**stream.fields, "sequence": 0, "start_ns": 0, "end_ns": 0, "events": stream.events(0)})
        + lz4.frame.compress(bytes(1 << 30), content_checksum=True))])
def test_a_chunk_past_a_limit(capped, words, make):
    stream = Stream()
    assert words in capped.put(stream.path(0), make(stream), status=413).error
    capped.get(f"streams/{stream.id}", status=404)


def test_the_deepest_stack_is_answered(capped):
    Stream("deep").send(capped, 0, samples=1, records=deep_stack(8000))
    capped.compact()
    assert capped.get("export/folded", host="deep").text.count(";") == 8000
    assert capped.report(host="deep")["rows"][0]["total"] == PERIOD


@pytest.mark.parametrize("path, query, words", [
    ("timeline", {"step": "1ms", "from_": "0", "to": "now"}, "points"),
    ("report", {"focus": "a" * 4097}, "4096"),
    ("report", {"by": ",".join(["comm"] * 17)}, "16 keys"),
    ("stats", {"match": ",".join(['a="b"'] * 65)}, "64")])
def test_a_query_past_a_limit(capped, path, query, words):
    assert words in capped.get(path, status=422, **query).error
