"""Random recordings give the true answers however they are cut, and however the chunks arrive."""

import json
import random
import struct
from collections import Counter
from pathlib import PurePath

import pytest

from harness.random_recording import EVENTS, RandomRecording

STEPS = 1500
AT_SECONDS = 1_700_000_000


def chunk_route(chunk):
    """From the envelope, whose JSON lies between a head of 20 bytes and a checksum."""
    size, = struct.unpack_from("<I", chunk, 4)
    envelope = json.loads(chunk[20:size])
    return f"streams/{envelope['stream']}/chunks/{envelope['sequence']}"


def true_rows(recording, event):
    samples, own, total = Counter(), Counter(), Counter()
    for sample in recording.samples:
        if sample.event == event:
            thread = (sample.comm, sample.pid, sample.tid)
            samples[(*thread, sample.files[0])] += 1
            own[(*thread, sample.files[0])] += sample.period
            total.update({(*thread, file): sample.period for file in sample.files})
    return {key: (samples[key], own[key], total[key]) for key in total}


def check_reports(collector, host, recording):
    stats = collector.stats(host=host)
    assert stats["loss"]["lost_events"] == recording.lost_events
    assert stats["loss"]["missing_chunks"] == 0
    for event in EVENTS:
        rows = collector.report(host=host, event=event, by="comm,pid,tid,dso")["rows"]
        assert {(row["comm"], int(row["pid"]), int(row["tid"]), PurePath(row["dso"]).name):
                (row["samples"], row["self"], row["total"])
                for row in rows} == true_rows(recording, event)


def check_download(collector, host, recording, perf, file):
    shift_ns = AT_SECONDS * 10**9 - recording.samples[0].time_ns
    samples = perf.script(collector.download(file, host=host), quiet=False)
    first_ns = min(sample.time_ns for sample in samples)
    assert sorted((s.time_ns - first_ns + AT_SECONDS * 10**9, s.event, s.comm, s.period)
                  for s in samples) == sorted((s.time_ns + shift_ns, s.event, s.comm, s.period)
                                              for s in recording.samples)
    assert perf.samples_by(file, "comm,dso", quiet=False) == Counter(
        (sample.comm, sample.files[0]) for sample in recording.samples)


def answers(collector, host):
    return ([collector.stats(host=host)["records"]]
            + [collector.get("timeline", host=host, event=event, step="1s").json()
               for event in EVENTS]
            + [sorted(collector.get("export/folded", host=host, event=event).text.splitlines())
               for event in EVENTS])


@pytest.mark.parametrize("seed", range(3))
def test_any_cut_in_any_order_gives_the_truth(lab, collector, perf, seed):
    recording = RandomRecording(seed, STEPS)
    file = lab.directory / "random.data"
    file.write_bytes(recording.data)
    chance = random.Random(seed)
    cuts = {"whole": ["--chunk-bytes", "16M", "--chunk-seconds", 3600],
            "cut": ["--chunk-bytes", chance.randint(1500, 20000),
                    "--chunk-seconds", chance.choice([0.3, 1, 10])]}
    for host, options in cuts.items():
        agent = lab.agent(host)
        agent.import_file(file, "--at", AT_SECONDS, *options)
        chunks = [path.read_bytes() for path in agent.chunks()]
        chunks += chance.choices(chunks, k=len(chunks) // 3 + 1)
        chance.shuffle(chunks)
        for chunk in chunks:
            collector.put(chunk_route(chunk), chunk, status=200)

    uncut = answers(collector, "whole")
    for _ in "before", "after":
        for host in cuts:
            assert answers(collector, host) == uncut
            check_reports(collector, host, recording)
            check_download(collector, host, recording, perf, lab.directory / "download.data")
        collector.compact()


def test_stock_perf_reads_each_chunk_alone(lab, agent, perf):
    recording = RandomRecording(100, 600)
    file = lab.directory / "random.data"
    file.write_bytes(recording.data)
    agent.import_file(file, "--chunk-bytes", "8K")

    samples, files = [], Counter()
    for chunk in agent.chunks():
        samples += perf.script(chunk, quiet=False)
        files += perf.samples_by(chunk, "comm,dso", quiet=False)
    assert len(agent.chunks()) > 5
    assert sorted((s.time_ns, s.event, s.comm, s.pid, s.tid, s.period) for s in samples) == [
        (s.time_ns, s.event, s.comm, s.pid, s.tid, s.period) for s in sorted(recording.samples)]
    assert files == Counter((sample.comm, sample.files[0]) for sample in recording.samples)
