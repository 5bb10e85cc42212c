"""What compaction chooses: jobs side by side, shards, and segments with dead data."""

import contextlib
import fcntl
import io
import os
import random
import signal
import struct
import subprocess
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
    """Each round becomes a segment. If all run the same program, the first host fills it."""
    def send(stream, number):
        overfills = program is build_of_round and stream is streams[0]
        send_stacks(collector, stream, number, program(stream, number),
                    384 if overfills else samples, 480)

    with ThreadPoolExecutor(16) as pool:
        for number in range(rounds):
            list(pool.map(send, streams, [number] * len(streams)))
            collector.compact()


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
    """In so little memory, one chunk of each host has as many stacks as a segment holds."""
    tight, roomy = lab.collector("--memory", "16M"), lab.collector()
    streams = [Stream(f"host-{number}") for number in range(64)]
    for collector in tight, roomy:
        send_rounds(collector, streams, 4, own_program, 6)
    assert (shards(roomy), rows(roomy)) == ({0}, len(streams))
    assert len(shards(tight)) > 1 and rows(tight) == len(streams)
    tight.args += ["--memory", "384M"]
    tight.restart()
    assert answers(tight) == answers(roomy)


def build_of_round(stream, number):
    return f"build-{number}"


@pytest.mark.parametrize("hosts, program, samples", [(8, own_program, 48), (64, build_of_round, 1)])
def test_no_shards_where_they_would_not_help(lab, hosts, program, samples):
    """Few hosts have few rows, and every shard would need the code that all hosts run."""
    collector = lab.collector("--memory", "16M")
    streams = [Stream(f"host-{number}") for number in range(hosts)]
    send_rounds(collector, streams, 2, program, samples)
    assert shards(collector) == {0}
    assert catalog.run(collector, "SELECT 1 FROM objects WHERE level = 2"), "it must overfill one"


def dictionary_strings(segment):
    """The first part of the dictionary: two sizes as varints, then maybe a zstd frame."""
    data = segment.read_bytes()
    section = io.BytesIO(data[-16 - struct.unpack("<Q", data[-8:])[0]:])
    size, stored_size = read_varint(section), read_varint(section)
    stored = section.read(stored_size)
    if stored_size == size:
        return stored
    return subprocess.check_output(["zstd", "-d"], input=stored)


def read_varint(file):
    [byte] = file.read(1)
    return byte if byte < 128 else byte - 128 + 128 * read_varint(file)


@pytest.mark.parametrize("level", [1, 2])
def test_a_deleted_host_leaves_nothing_in_its_segment(lab, data_directory, level):
    collector, model = lab.collector(), lab.collector()
    send_stacks(collector, Stream("gone"), 0, "secret", 50, 20)
    for each in collector, model:
        send_stacks(each, Stream("kept"), 0, "public", 30, 20)
        each.compact()
    [before] = collector.objects("segments")
    assert b"secret" in dictionary_strings(before)
    catalog.run(collector, f"UPDATE objects SET level = {level}")

    collector.delete("hosts/gone")
    collector.restart()  # which starts a round
    wait_until(lambda: not before.exists(), "the segment to be written anew")
    [after], [expected] = collector.objects("segments"), model.objects("segments")
    assert b"secret" not in dictionary_strings(after) and b"public" in dictionary_strings(after)
    assert abs(after.stat().st_size - expected.stat().st_size) < 32
    assert catalog.run(collector, "SELECT samples, has_dead_data FROM objects") == [(30, 0)]

    collector.delete("hosts/kept")
    collector.compact()
    assert not collector.objects("segments")


def test_segments_that_are_rolled_up_merge_among_themselves(collector):
    def segments():
        return catalog.run(collector, "SELECT rolled_up FROM segment_days ORDER BY rolled_up")

    streams = [Stream(f"host-{number}") for number in range(4)]
    for first in 0, 1000:
        # Gaps keep the chunks in runs of their own, of which a rollup file needs 256.
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda stream: [stream.send(collector, first + 2 * number)
                                          for number in range(64)], streams))
        collector.compact()
        assert segments() == [(1,)]
    streams[0].send(collector, 1)
    collector.compact()
    assert segments() == [(0,), (1,)]
    assert collector.samples() == 5130


def fleet_rollup_count(segment):
    data = segment.read_bytes()
    return data[-16 - sum(struct.unpack("<QQ", data[-16:]))]


def test_a_label_of_each_host_keeps_the_fleet_rollups(lab, data_directory):
    collector = lab.collector()
    for number in range(16):
        labels = {"serial": str(number), "zone": "ab"[number % 2]}
        send_stacks(collector, Stream(f"host-{number}", labels=labels), 0, "app", 10 + number)
    queries = ["report?by=serial", "report?by=zone,dso", 'report?match=serial!="3"', "report"]
    before = [collector.get(query).body for query in queries]
    collector.compact()
    assert list(map(fleet_rollup_count, collector.objects("segments"))) == [2]
    assert [collector.get(query).body for query in queries] == before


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
