"""Compaction, retention, damage and the memory budget."""

import io
import os
import random
import re
import struct
import tarfile
import threading
from pathlib import Path

import pytest

from harness import wait_until, workload
from harness.chunks import (COUNTER_ID, ORIGIN_WALL_NS, PERIOD, RECORD_SAMPLE, SAMPLE_TYPE, SECOND,
                            Stream, perf_stream, record, send_noise)
from harness.crafted import Event, Recording, build_id, symbol_file
from harness.random_recording import SAMPLE_CALLCHAIN, RandomRecording

pytestmark = pytest.mark.slow

ANSWERS = ["stats", "report?limit=0", "report?by=pid,tid,cpu,symbol&limit=0&event=offcpu-time",
           "timeline?step=10ms", "export/folded", "export/perf.data"]


def file_bytes(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def disk_use(collector):
    """At one instant, or a slow walk would add up files that never were there together."""
    with collector.process.frozen():
        return file_bytes(collector.data)


def test_answers_are_identical_before_during_and_after(lab, collector):
    for seed in range(4):
        path = lab.directory / f"{seed}.data"
        path.write_bytes(RandomRecording(seed, 2500).data)
        lab.agent(f"host-{seed}").import_file(path, "--at", "1800000000", "--chunk-bytes", "8K",
                                              to=collector)
        if seed == 1:
            collector.compact()

    def answers():
        return [collector.get(path).body for path in ANSWERS]

    before = answers()
    assert collector.objects("packs")
    compaction = threading.Thread(target=collector.compact)
    compaction.start()
    while compaction.is_alive():
        assert answers() == before
    compaction.join()
    assert answers() == before
    wait_until(lambda: not collector.objects("packs") and len(collector.objects("segments")) == 1)
    collector.restart()
    assert answers() == before


def test_hosts_with_a_common_rollup_can_still_be_told_apart(lab, collector):
    path = lab.directory / "perf.data"
    path.write_bytes(RandomRecording(1, 1500).data)
    for number in range(8):
        lab.agent(f"host-{number}").import_file(path, "--at", 1800000000 + number, "--label",
                                                f"half={number % 2}", to=collector)
    selections = [{}, {"match": 'half="1"'}, {"match": 'host!="host-2"'}, {"host": "host-0"},
                  {"match": 'host!="host-7"'}, {"from_": "1800000000.5"}, {"focus": "1"}]

    def answers():
        return [collector.get(route, **selection, **query).body for selection in selections
                for route, query in (("stats", {}), ("timeline", {"step": "1h"}),
                                     ("report", {"by": "half,comm,symbol"}),
                                     ("report", {"by": "host,dso"}))]

    before = answers()
    collector.compact()
    assert answers() == before


def test_a_compacted_chunk_is_still_known_and_a_gap_still_fills(collector):
    stream = Stream()
    for number in (0, 1, 3):
        stream.send(collector, number)
    collector.compact()
    assert stream.send(collector, 1).json()["duplicate"]
    stream.send(collector, 1, samples=11, expect=409)
    assert not stream.send(collector, 2).json()["duplicate"]
    collector.compact()
    assert [stream.send(collector, n).json()["duplicate"] for n in range(4)] == [True] * 4
    assert (collector.samples(), collector.stats()["loss"]["missing_chunks"]) == (40, 0)


def test_packs_are_compacted_unasked(lab):
    collector = lab.collector("--memory", "32M")
    stream = Stream()
    for number in range(12):
        send_noise(collector, stream, number, 20000)
    wait_until(lambda: collector.objects("segments"))
    assert collector.samples() == 12 * 20000


def test_retain_removes_samples_then_their_symbols(lab, agent):
    collector = lab.collector()
    agent.record("-F", 999, to=collector, command=workload("split", 0.1))
    assert collector.samples() and collector.objects("symbols")
    collector.args += ["--retain", "1s"]
    collector.restart()
    collector.process.wait_for(r"--retain: removed \d+ samples")
    collector.process.wait_for(r"removed \d+ symbol files")
    wait_until(lambda: not collector.hosts())
    assert collector.samples() == 0
    wait_until(lambda: not any(map(collector.objects, ("packs", "segments", "symbols"))))


def test_max_disk_keeps_the_newest_and_counts_every_byte(lab, data_directory):
    limit = 3 << 20
    collector = lab.collector("--max-disk", limit)
    (collector.data / "notes.txt").write_bytes(bytes(1 << 20))
    collector.restart()
    stream = Stream()
    for number in range(150):
        send_noise(collector, stream, number)
        assert disk_use(collector) <= limit
    collector.process.wait_for(r"--max-disk: kept only sums of \d+ samples")
    assert collector.samples() == 150 * 2000
    points = collector.get("timeline", match='pid="7"').json()["points"]
    assert 20 < len(points) < 150 and {point["samples"] for point in points} == {2000}
    assert collector.samples(from_=ORIGIN_WALL_NS // SECOND + 149) == 2000
    assert collector.stats()["loss"]["missing_chunks"] == 0


def test_nothing_is_removed_where_that_would_not_make_room(lab, data_directory):
    collector = lab.collector("--max-disk", "2M")
    stream = Stream()
    stream.send(collector, 0)
    (collector.data / "core").write_bytes(bytes(3 << 20))
    collector.restart()
    assert "--max-disk" in stream.send(collector, 1, expect=507).error
    assert collector.samples() == 10
    (collector.data / "core").unlink()
    stream.send(collector, 1)


def test_no_sample_is_removed_for_room_that_symbols_keep(lab, data_directory):
    collector = lab.collector("--max-disk", "2M")
    stream = Stream(cut_ns=3600 * SECOND)  # so it counts as recording throughout
    stream.send(collector, 0)
    program = Path(workload("split")[0])
    module = re.search(r"Build ID: (\w+)", lab.processes.run(["readelf", "-n", program]).stdout)
    collector.put(f"symbols/{module[1]}", program.read_bytes().ljust(1 << 20, b"\0"))
    assert collector.objects("symbols")
    (collector.data / "core").write_bytes(bytes(1 << 20))
    collector.restart()
    stream.send(collector, 1, expect=507)
    assert collector.samples() == 10


def test_samples_go_in_small_parts_of_the_room_that_other_files_leave(lab, data_directory):
    limit = 128 << 20
    collector = lab.collector("--max-disk", limit)
    other = collector.data / "core"
    other.touch()
    os.truncate(other, limit - (4 << 20))
    collector.restart()
    collector.compact()
    stream = Stream()
    for number in range(25):
        send_noise(collector, stream, number, 8000)
    collector.compact()
    collector.stop()
    os.truncate(other, other.stat().st_size + limit - file_bytes(collector.data))
    collector.start()
    collector.process.wait_for(r"--max-disk: (kept only sums of|removed) \d+ samples")
    assert collector.single_samples() >= 10 * 8000


def test_deep_recursion_is_compacted_within_the_memory(lab):
    """Each sample brings 500 new stacks, which take 4 KB in memory and few bytes in a pack."""
    collector = lab.collector("--memory", "16M")
    stream, noise = Stream(), random.Random(1)
    preamble = perf_stream(0, 0).replace(struct.pack("<Q", SAMPLE_TYPE),
                                         struct.pack("<Q", SAMPLE_TYPE | SAMPLE_CALLCHAIN))
    for number in range(8):
        # A context marker that no kernel knows is a frame, and here tells the roots apart.
        records = preamble + b"".join(
            record(RECORD_SAMPLE, struct.pack(
                "<QQIIQQQQ500Q", COUNTER_ID, 1, 7, 7, number * SECOND + i, 0, PERIOD, 500,
                *[1] * 498, *(2**64 - 4000 + noise.getrandbits(10) for _ in range(2))), misc=2)
            for i in range(200))
        stream.send(collector, number, samples=200, records=records)
    collector.compact()
    assert collector.samples() == 1600
    wait_until(lambda: not collector.objects("packs"))
    assert len(collector.objects("segments")) > 1


def test_what_a_crash_left_is_removed(collector, data_directory):
    Stream().send(collector, 0)
    collector.compact()
    collector.kill()
    strays = [collector.data / "objects" / name for name in ("packs/1.tmp", "segments/2-stray")]
    strays.append(collector.data / "perfleet-scratch-abcdef")
    for stray in strays:
        stray.write_bytes(b"half")
    collector.start()
    collector.process.wait_for("removed 2 files")
    assert not any(stray.exists() for stray in strays) and collector.samples() == 10


def test_a_download_keeps_what_retention_removes(lab):
    collector = lab.collector("--max-disk", "16M")
    stream = Stream()
    for number in range(20):
        send_noise(collector, stream, number, 20000)
    whole = collector.get("export/perf.data").body
    connection = collector.connect()
    connection.request("GET", "/api/v1/export/perf.data")
    download = connection.getresponse()
    start = download.read(100)

    other, size = Stream("beta"), 20000
    for number in range(200):
        if collector.fleet and number % 20 == 0:
            collector.compact()  # there the limit is applied now and then, not at each write
        status = send_noise(collector, other, number, size, expect=None).status
        if collector.single_samples(host="alpha") < 20 * 20000:
            break
        # Packs that only the download keeps count as gone, so it takes more than their size.
        if status == 507:
            size = min(2 * size, 640000)
    assert collector.single_samples(host="alpha") < 20 * 20000
    assert start + download.read() == whole
    connection.close()
    wait_until(lambda: send_noise(collector, other, 999, 20000, expect=None).status == 200)


def test_a_download_keeps_the_symbols_of_what_retention_removes(lab):
    """The first file is more than a socket holds, so the second is not read before the removal."""
    recording = Recording(Event("cycles"))
    files = {}
    for pid, (name, functions) in enumerate([("large", 4000), ("small", 1)], 1):
        files[name] = symbol_file(build_id(name), {0x1000 + 0x100 * i: f"{name}{i}".ljust(4000, "x")
                                                   for i in range(functions)})
        recording.mmap(pid, 0x400000, f"/bin/{name}", build_id(name))
        recording.sample(pid, [0x401010])
    collector = lab.collector()
    for name, file in files.items():
        collector.put(f"symbols/{build_id(name).hex()}", file, status=200)
    lab.agent("alpha").import_file(recording.write(lab.directory / "perf.data"), to=collector)
    collector.args += ["--retain", "8s"]
    collector.restart()
    connection = collector.connect()
    connection.request("GET", "/api/v1/export/symbols.tar")
    download = connection.getresponse()

    collector.process.wait_for(r"--retain: removed 2 samples")
    collector.compact()
    assert len(collector.objects("symbols")) == 2
    with tarfile.open(fileobj=io.BytesIO(download.read())) as archive:
        assert sum(member.isfile() for member in archive) == 2
    connection.close()
    wait_until(lambda: not collector.objects("symbols"))


@pytest.mark.parametrize("folder", ["packs", "segments"])
@pytest.mark.parametrize("harm", ["flip", "truncate", "remove"])
def test_damage_is_named_and_the_rest_is_answered(lab, folder, harm):
    collector = lab.collector()
    send_noise(collector, Stream("alpha"), 0)
    if folder == "segments":
        collector.compact()
    [victim] = collector.objects(folder)
    data = bytearray(victim.read_bytes())
    if harm == "flip":
        data[-20] ^= 1
    victim.write_bytes(data[:100] if harm == "truncate" else data)
    if harm == "remove":
        victim.unlink()
    collector.restart()  # its cache has a sound copy
    name = f"{folder}/{victim.name}"
    Stream("beta").send(collector, 0)

    for _ in range(2):
        report = collector.report()
        assert (report["samples"], report["damaged"]) == (10, [name])
        assert name in collector.get("report", format="text").text
        assert name in collector.get("export/folded").headers["Perfleet-Warning"]
        assert "damaged" not in collector.report(host="beta")
        collector.compact()
    collector.stop()
    assert name in collector.command("--verify").wait(1).stdout


def test_a_query_past_its_budget_fails_alone(lab):
    collector = lab.collector("--memory", "32M")
    Stream("small").send(collector, 0)
    many = Stream("many")
    records = perf_stream(0, 0) + b"".join(
        record(RECORD_SAMPLE, struct.pack("<QQIIQQQ", COUNTER_ID, 1, i, i, i, 0, PERIOD), misc=2)
        for i in range(200000))
    many.send(collector, 0, samples=200000, records=records)
    answer = collector.get("report", status=None, by="tid,symbol")
    assert 400 <= answer.status < 500 and "--memory" in answer.error
    assert collector.report(host="small")["samples"] == 10
