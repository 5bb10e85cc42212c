"""What compaction chooses: jobs side by side, shards, and segments with dead data."""

import contextlib
import fcntl
import os
import random
import signal
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import catalog, wait_until
from harness.chunks import (COUNTER_ID, PERIOD, RECORD_FINISHED_INIT, RECORD_SAMPLE, SAMPLE_TYPE,
                            SECOND, Stream, perf_stream, record, send_noise)
from harness.random_recording import SAMPLE_CALLCHAIN

pytestmark = pytest.mark.slow

RECORD_COMM, RECORD_MMAP2 = 3, 10
TEXT = 0x400000
ANSWERS = ["report?by=host,comm,dso&limit=0", "stats", "timeline?step=1s",
           "export/perf.data?host=host-3", "export/folded?host=host-5"]


def send_stacks(collector, stream, number, program, samples=1, depth=1):
    """Each sample has a stack of its own, which only the same program has too."""
    noise = random.Random(program)
    trailer = struct.pack("<IIQQQ", 7, 7, 0, 0, COUNTER_ID)
    records = [
        perf_stream(0, 0).removesuffix(record(RECORD_FINISHED_INIT)).replace(
            struct.pack("<Q", SAMPLE_TYPE), struct.pack("<Q", SAMPLE_TYPE | SAMPLE_CALLCHAIN)),
        record(RECORD_COMM, struct.pack("<II16s", 7, 7, program.encode()) + trailer),
        record(RECORD_MMAP2, struct.pack("<IIQQQ24xII32s", 7, 7, TEXT, 1 << 20, 0, 5, 2,
                                         f"/bin/{program}".encode()) + trailer, misc=2),
        record(RECORD_FINISHED_INIT),
        *(record(RECORD_SAMPLE, struct.pack(
            f"<QQIIQQQQ{depth}Q", COUNTER_ID, TEXT, 7, 7, number * SECOND + i, 0, PERIOD, depth,
            *[TEXT] * (depth - 1), TEXT + noise.getrandbits(20)), misc=2) for i in range(samples))]
    stream.send(collector, number, samples=samples, records=b"".join(records))


def send_rounds(collector, streams, rounds, program, samples):
    with ThreadPoolExecutor(4) as pool:
        for number in range(rounds):
            list(pool.map(lambda stream: send_stacks(collector, stream, number,
                                                     program(stream, number), samples, 500),
                          streams))


def own_program(stream, number):
    return stream.fields["host"]


def shards(collector):
    return {shard for (shard,) in
            catalog.run(collector, "SELECT shard FROM objects WHERE level IN (1, 2)")}


def rows(collector):
    return catalog.run(collector, "SELECT COUNT(*) FROM runs")[0][0]


def answers(collector):
    return [collector.get(path).body for path in ANSWERS]


def test_a_fleet_that_overfills_a_segment_gets_a_row_for_each_host(lab):
    """One chunk of each host has more stacks than a segment holds in so little memory."""
    collector = lab.collector("--memory", "16M")
    streams = [Stream(f"host-{number}") for number in range(150)]
    send_rounds(collector, streams, 4, own_program, 3)
    collector.args += ["--memory", "384M"]
    collector.compact()
    assert shards(collector) - {0}
    assert rows(collector) <= 1.2 * len(streams)

    collector.restart()
    roomy = lab.collector()
    send_rounds(roomy, streams, 4, own_program, 3)
    roomy.compact()
    assert (shards(roomy), rows(roomy)) == ({0}, len(streams))
    assert answers(collector) == answers(roomy)


@pytest.mark.parametrize("hosts, rounds, samples, program", [
    (8, 3, 60, own_program), (64, 4, 0, None)], ids=["few hosts", "the same new code on all"])
def test_no_shards_where_they_would_not_help(lab, hosts, rounds, samples, program):
    collector = lab.collector("--memory", "16M")
    streams = [Stream(f"host-{number}") for number in range(hosts)]
    if program:
        send_rounds(collector, streams, rounds, program, samples)
    else:
        for number in range(rounds):
            for stream in streams:
                send_stacks(collector, stream, number, f"build-{number}", 40, 4000)
    collector.compact()
    assert shards(collector) == {0}
    assert catalog.run(collector, "SELECT 1 FROM objects WHERE level = 2"), "it must overfill one"


@contextlib.contextmanager
def held(path):
    """Blocks whoever opens the file. Gives a function that tells whether anybody is blocked."""
    handler = signal.signal(signal.SIGIO, signal.SIG_IGN)
    file = os.open(path, os.O_RDWR)
    try:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK
    finally:
        os.close(file)
        signal.signal(signal.SIGIO, handler)


def test_packs_are_compacted_while_a_merge_is_stuck(lab, data_directory):
    collector = lab.collector("--memory", "64M")
    stream = Stream()
    stream.send(collector, 0)
    collector.compact()
    [segment] = collector.objects("segments")
    stream.send(collector, 1)
    with ThreadPoolExecutor() as pool:
        with held(segment) as is_blocking:
            request = pool.submit(collector.compact)
            wait_until(is_blocking, "the merge")
            for number in range(2, 14):
                send_noise(collector, stream, number, 20000)
            wait_until(lambda: len(collector.objects("segments")) > 2, "a segment from the packs")
            assert not request.done()
        request.result()
    assert collector.samples() == 20 + 12 * 20000
