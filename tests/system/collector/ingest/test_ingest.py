"""Ingest and the hosts route, with chunks that the product did not write."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException

import pytest
import xxhash

from harness import wait_until
from harness.chunks import ORIGIN_WALL_NS, SECOND, Stream, anchor, perf_stream, send_noise


def counts(collector, host="alpha"):
    found = collector.hosts()[host]
    return found["chunks"], found["missing_chunks"], found["dropped_chunks"]


def test_a_chunk_is_acknowledged_and_listed(collector):
    stream = Stream(labels={"env": "prod"})
    chunk = stream.chunk(0, status={"spool_bytes": 5})
    assert collector.put(stream.path(0), chunk, status=200).json() == {
        "stream": stream.id, "sequence": 0, "digest": xxhash.xxh3_64_hexdigest(chunk),
        "duplicate": False}

    host = collector.hosts()["alpha"]
    assert host.pop("last_seen").endswith("Z")
    assert host == {
        "name": "alpha", "labels": {"env": "prod"}, "chunks": 1, "missing_chunks": 0,
        "dropped_chunks": 0, "streams": 1, "open_streams": 1, "status": {"spool_bytes": 5},
        "clock": {"offset_ns": None, "error_ns": None}}


def test_curl_uploads_a_chunk_of_known_and_unknown_size(collector, processes, tmp_path):
    stream = Stream()
    file = tmp_path / "chunk.lz4"
    file.write_bytes(stream.chunk(0, samples=200_000))
    curl = ["curl", "-sS", "--fail-with-body", collector.url + stream.path(0), "-T"]
    assert '"duplicate":false' in processes.run([*curl, file]).stdout
    with open(file, "rb") as content:
        assert '"duplicate":true' in processes.run([*curl, "-"], stdin=content).stdout


def test_gaps_show_until_they_are_filled(collector):
    stream = Stream()
    collector.get(f"streams/{stream.id}", status=404)
    stream.send(collector, 3, last=True)
    stream.send(collector, 0)
    assert counts(collector) == (2, 2, 0)
    assert collector.hosts()["alpha"]["open_streams"] == 0
    assert not collector.get(f"streams/{stream.id}").json()["complete"]

    stream.send(collector, 2)
    stream.send(collector, 1)
    assert counts(collector) == (4, 0, 0)
    assert collector.get(f"streams/{stream.id}").json() == {
        "host": "alpha", "labels": {}, "complete": True, "chunks": 4, "cut_bytes": 1 << 20,
        "whole_heads": True,
        "cut_ns": SECOND, "origin": {"perf_ns": 0, "wall_ns": ORIGIN_WALL_NS}}


@pytest.mark.parametrize("seed", range(3))
def test_any_order_with_repeats_and_compaction_counts_each_sample_once(collector, seed):
    chance = random.Random(seed)
    stream = Stream()
    stored, buried = set(), set()
    for _ in range(100):
        number, dropped = chance.randrange(40), chance.random() < 0.3
        known = number in stored or (dropped and number in buried)
        answer = stream.send(collector, number, dropped=dropped, samples=number + 1)
        assert answer.json()["duplicate"] == known
        (buried if dropped else stored).add(number)
        if chance.random() < 0.05:
            collector.compact()

    buried -= stored
    missing = max(stored | buried) + 1 - len(stored | buried)
    assert counts(collector) == (len(stored), missing, len(buried))
    loss = collector.stats()["loss"]
    assert collector.samples() == sum(number + 1 for number in stored)
    assert loss["dropped_samples"] == sum(number + 1 for number in buried)
    assert loss["missing_chunks"] == missing


def test_after_retention_a_late_chunk_is_stored_and_a_repeat_is_not(lab):
    collector = lab.collector("--retain", "1s")
    stream = Stream()
    stream.send(collector, 5)
    wait_until(lambda: collector.samples() == 0, "retention")
    collector.args = []
    collector.restart()
    assert stream.send(collector, 5).json()["duplicate"]
    assert not stream.send(collector, 2).json()["duplicate"]
    assert collector.samples() == 10


def test_a_repeat_changes_nothing(collector):
    stream = Stream()
    stream.send(collector, 0)
    before = collector.hosts()
    assert stream.send(collector, 0).json()["duplicate"]
    assert collector.hosts() == before


@pytest.mark.parametrize("order", [(True, False), (False, True), (True, True, False, True)])
def test_a_chunk_wins_over_its_tombstone(collector, order):
    stream = Stream()
    stream.send(collector, 1, dropped=True)
    for dropped in order:
        stream.send(collector, 0, dropped=dropped)
    assert counts(collector) == (1, 0, 1)


def test_contradictions_are_refused_and_change_nothing(collector):
    stream = Stream()
    stream.send(collector, 0)
    stream.send(collector, 1, dropped=True)
    stream.send(collector, 5, last=True)
    before = collector.hosts()
    other_events = Stream(event="cycles").events(10)
    for number, change, cause in [
        (0, {"samples": 11}, "other content"),
        (1, {"samples": 11, "dropped": True}, "other counts"),
        (0, {"host": "beta"}, "another host"),
        (2, {"host": "beta"}, "another host"),
        (2, {"labels": {"a": "b"}}, "other labels"),
        (2, {"events": other_events}, "other events"),
        (2, {"boot_id": "b"}, "another boot"),
        (2, {"cut_bytes": 1}, "cut at another"),
        (2, {"origin": anchor(1)}, "starts at another"),
        (2, {"last": True}, "has a later one"),
        (6, {}, "ended with an earlier"),
    ]:
        assert cause in stream.send(collector, number, expect=409, **change).error
    assert collector.hosts() == before


def test_bad_chunks_are_refused_with_their_cause(collector):
    stream = Stream()
    good = stream.chunk(0)
    for path, body, status, cause in [
        (stream.path(0), b"", 400, "empty"),
        (stream.path(0), b"<html>", 400, "not a perfleet chunk"),
        (stream.path(0), good.replace(b"alpha", b"alphb"), 400, "checksum"),
        (stream.path(0), good[:-1] + bytes([good[-1] ^ 1]), 400, "hecksum"),
        (stream.path(0), good + b"x", 400, "stray"),
        (stream.path(0), stream.chunk(0, records=perf_stream(0, 9)), 400, "counts"),
        (stream.path(0), stream.chunk(0, records=bytes(65 << 20)), 413, "decompress"),
        (stream.path(0), stream.chunk(0, labels={f"k{i}": "" for i in range(65)}), 413, "labels"),
        (stream.path(1), good, 400, "URL"),
        (stream.path(-1), good, 400, "sequence"),
        (Stream().path(0), good, 400, "URL"),
    ]:
        assert cause in collector.put(path, body, status=status).error
    for size in range(1, len(good), 7):
        collector.put(stream.path(0), good[:size], status=400)
    assert collector.hosts() == {}
    assert not collector.objects("packs")


def test_racing_uploads_store_each_number_once(collector):
    streams = [Stream(f"host{i}") for i in range(4)]
    uploads = [(stream, number, samples)
               for stream in streams for number in range(10) for samples in (10, 10, 11)]

    def send(upload):
        answer = upload[0].send(collector, upload[1], expect=None, samples=upload[2])
        return "conflict" if answer.status == 409 else answer.json()["duplicate"]

    with ThreadPoolExecutor(24) as pool:
        outcomes = list(pool.map(send, uploads))
    for first in range(0, len(outcomes), 3):
        assert outcomes[first:first + 3] in (
            [False, True, "conflict"], [True, False, "conflict"], ["conflict", "conflict", False])
    assert [counts(collector, f"host{i}") for i in range(4)] == [(10, 0, 0)] * 4


def test_a_killed_collector_keeps_what_it_acknowledged(collector):
    chance = random.Random(1)
    streams = [Stream() for _ in range(4)]
    acknowledged = {stream: 0 for stream in streams}

    def upload(stream):
        try:
            while True:
                stream.send(collector, acknowledged[stream])
                acknowledged[stream] += 1
        except (OSError, HTTPException):
            pass

    for _ in range(5):
        goal = sum(acknowledged.values()) + chance.randrange(1, 40)
        threads = [threading.Thread(target=upload, args=(stream,)) for stream in streams]
        for thread in threads:
            thread.start()
        wait_until(lambda: sum(acknowledged.values()) >= goal, "acknowledgements")
        collector.kill()
        for thread in threads:
            thread.join()
        collector.start()

    for stream, count in acknowledged.items():
        assert all(stream.send(collector, number).json()["duplicate"] for number in range(count))
        stream.send(collector, count)
    chunks = sum(acknowledged.values()) + len(streams)
    assert counts(collector) == (chunks, 0, 0)
    assert collector.samples() == 10 * chunks


@pytest.fixture
def small_disk(lab):
    return lab.small_disk("4m")


def fill(disk):
    with open(disk / "ballast", "ab", buffering=0) as ballast, pytest.raises(OSError):
        while True:
            ballast.write(os.urandom(4096))


def test_a_full_disk_stops_only_ingest_and_only_for_a_while(lab, small_disk):
    collector = lab.collector(data=small_disk / "data")
    stream = Stream()
    stream.send(collector, 0)
    for interrupt in (lambda: None, collector.stop, collector.kill):
        interrupt()
        fill(small_disk)
        if not collector.running:
            collector.start()
        refusal = stream.send(collector, 1, expect=507, samples=100_000)
        assert refusal.headers["Retry-After"]
        assert stream.send(collector, 0).json()["duplicate"]
        assert counts(collector) == (1, 0, 0)
        assert collector.report()["samples"] == 10

    (small_disk / "ballast").unlink()
    stream.send(collector, 1, samples=100_000)
    assert counts(collector) == (2, 0, 0)


def test_retention_frees_a_disk_that_has_no_room_for_its_commit(lab, small_disk, data_directory):
    collector = lab.collector(data=small_disk / "data")
    stream = Stream()
    # Even when compacted, they take more than the reserve that ingest needs to see free.
    for number in range(6):
        send_noise(collector, stream, number, 40000)
    collector.stop()
    fill(small_disk)
    collector.args += ["--retain", "1s"]
    collector.start()
    wait_until(lambda: not collector.samples(), "the removal")
    wait_until(lambda: not collector.objects("packs") + collector.objects("segments"))
    assert "damaged" not in collector.report()
    stream.send(collector, 6)


def test_hosts_show_their_newest_labels_and_status(collector):
    Stream(labels={"v": "2"}).send(collector, 9, status={"n": 2})
    Stream(labels={"v": "1"}).send(collector, 0, status={"n": 1}, last=True)
    host = collector.hosts()["alpha"]
    assert (host["labels"], host["status"]) == ({"v": "2"}, {"n": 2})
    assert (host["streams"], host["open_streams"], host["missing_chunks"]) == (2, 1, 9)


def test_hosts_take_the_selection(collector):
    odd = "<b>'; DROP TABLE hosts; \"é"
    Stream("web-1", labels={"env": "prod"}).send(collector, 0)
    Stream("web-2", labels={"env": "test"}).send(collector, 10)
    Stream(odd, event="cycles").send(collector, 20)
    origin = ORIGIN_WALL_NS // SECOND
    for query, expected in [
        ({}, [odd, "web-1", "web-2"]),
        ({"host": "web-*"}, ["web-1", "web-2"]),
        ({"host": ["*2", odd]}, [odd, "web-2"]),
        ({"host": "web"}, []),
        ({"match": '{env="prod"}'}, ["web-1"]),
        ({"match": 'env=""'}, [odd]),
        ({"match": ['env!="prod"', 'host=~"web-."']}, ["web-2"]),
        ({"event": "cycles"}, [odd]),
        ({"from_": origin + 1, "to": origin + 20}, ["web-2"]),
        ({"from_": "now-1h"}, []),
        ({"from_": "", "match": "", "host": ""}, [odd, "web-1", "web-2"]),
    ]:
        assert list(collector.hosts(**query)) == expected, query


@pytest.mark.parametrize("route", ["report", "export/folded"])
def test_a_runaway_pattern_fails_a_query_instead_of_thinning_it(collector, route):
    Stream(labels={"note": "a" * 100 + "!"}).send(collector, 0)
    assert "backtracking" in collector.get(route, status=422, match='note!~"(a+)+"').error


def test_bad_selections_name_their_parameter(collector):
    Stream("a" * 100 + "!").send(collector, 0)
    for query, status, cause in [
        ({"from_": "yesterday-ish"}, 400, "from: "),
        ({"from_": 2, "to": 1}, 400, "later than"),
        ({"from_": [1, 2]}, 400, "twice"),
        ({"match": "{env=prod}"}, 400, "match: expected a value in quotes at offset 5"),
        ({"match": 'env=~"("'}, 400, "match: "),
        ({"focus": "["}, 400, "focus: "),
        ({"focus": "a" * 5000}, 422, "4096"),
        ({"match": 'host=~"(a+)+"'}, 422, "backtracking"),
        ({"host": "a\0b"}, 400, "NUL"),
        ({"hots": "a"}, 400, "did you mean 'host'"),
    ]:
        assert cause in collector.get("hosts", status=status, **query).error
