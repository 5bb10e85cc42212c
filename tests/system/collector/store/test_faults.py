"""A collector that is killed again and again, on a disk that fails, behind a bad network.

PERFLEET_FAULT_KILLS (for each test) and PERFLEET_FAULT_SEED make a long run; -s prints what struck.
"""

import contextlib
import http.client
import itertools
import os
import random
import re
import signal
import threading
from collections import Counter
from datetime import datetime

import pytest

from harness import COLLECTOR, SYSCALL_EVENT, workload
from harness.chunks import ORIGIN_WALL_NS, SECOND, Stream, send_noise
from harness.proxy import Answer, Reset

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("PERFLEET_FAULT_KILLS", 8))
SEED = int(os.environ.get("PERFLEET_FAULT_SEED", 1))
SAMPLES = 1000  # in a scripted chunk
ROUND_CHUNKS = 400

# Where to kill: a pattern for the faults library, and among how many of its first matches.
INGEST_AND_COMPACTION = {
    "writing a pack": ("ingest [wsr]* /objects/packs*", 12),
    "committing a pack": ("ingest * /catalog.db*", 80),
    "writing a segment": ("* [wsr]* /objects/segments*", 8),
    "committing a segment": ("[!i]* * /catalog.db*", 80),
    "removing packs": ("* unlink /objects/packs/*", 5),
    "any moment": ("", 0),
}
RETENTION = {
    "removing old data": ("ingest unlink /objects/*", 3),
    "committing in retention or ingest": ("ingest * /catalog.db*", 400),
    "writing a segment": INGEST_AND_COMPACTION["writing a segment"],
    "any moment": ("", 0),
}
GONE = (OSError, http.client.HTTPException)


class Ordeal:
    """Sends numbered chunks, one second each, and knows which were acknowledged."""

    def __init__(self, lab, *args):
        self.random = random.Random(SEED)
        self.lab = lab
        self.collector = lab.collector(*args)
        self.stream = Stream("scripted")
        self.acknowledged = 0
        self.struck = Counter()

    def stored(self):
        """The numbers of the chunks that have their samples. Each must be there whole, once."""
        answer = self.collector.get("timeline", host="scripted", match='pid="7"').json()
        assert "damaged" not in answer
        assert {point["samples"] for point in answer["points"]} <= {SAMPLES}
        return [int(datetime.fromisoformat(point["time"][:19] + "+00:00").timestamp())
                - ORIGIN_WALL_NS // SECOND for point in answer["points"]]

    def send_until_killed(self):
        with contextlib.suppress(*GONE):
            for _ in range(ROUND_CHUNKS):
                status = send_noise(self.collector, self.stream, self.acknowledged, SAMPLES,
                                    expect=None).status
                assert status in (200, 429, 503, 507)
                self.acknowledged += status == 200
                if self.random.random() < 0.2:
                    self.collector.post("compact")
            raise AssertionError(f"no kill came: {self.collector.process}")

    def strike(self, moment, pattern, turns):
        self.collector.kill()
        self.collector.options = {"env": {
            "LD_PRELOAD": workload("faults.so")[0], "FAULT_DIRECTORY": self.collector.data,
            "FAULT_SEED": self.random.getrandbits(31),
            "FAULT_RATE": self.random.choice([0, 60, 300]),
            "FAULT_KILL": pattern, "FAULT_TURN": self.random.randint(1, turns or 1)}}
        process = self.collector.start().process
        timer = threading.Timer(self.random.uniform(0.02, 0.3), process.signal, [signal.SIGKILL])
        if not pattern:
            timer.start()
        self.send_until_killed()
        process.wait(-signal.SIGKILL)
        self.struck[f"killed: {moment}"] += 1
        self.struck.update(" ".join(fault) for fault in
                           re.findall(r"^fault: (failed|short) \S+ (\w+)", process.stderr, re.M))

    def run(self, moments, check):
        for moment in itertools.islice(itertools.cycle(moments), KILLS):
            self.strike(moment, *moments[moment])
            self.collector.options = {}
            self.collector.start()
            check(self.stored())
        print(f"{self.acknowledged} chunks acknowledged;", dict(sorted(self.struck.items())))

    def check_directory(self):
        self.collector.compact()
        self.collector.stop()
        self.lab.processes.run([COLLECTOR, "--data", self.collector.data, "--verify"])
        assert not list(self.collector.data.rglob("*.tmp"))
        assert not list(self.collector.data.glob("objects/packs/*"))


def test_nothing_is_lost_or_doubled(lab, agent, tracefs, data_directory):
    ordeal = Ordeal(lab)
    network = random.Random(SEED)
    faults = [None] * 12 + [Reset(), Reset(delivered=True), Answer(502, b"<html>Bad Gateway"),
                            Answer(200, b"<html>Welcome"), Answer(503, b"", {"Retry-After": "0"})]
    proxy = lab.proxy(ordeal.collector, lambda request: network.choice(faults))
    calls = 600 * KILLS
    recorder = agent.start_recording("-e", SYSCALL_EVENT, "-m", 1, "--chunk-bytes", "8K",
                                     to=proxy.url, command=workload("syscalls", calls, 1, 0.0005))

    def check(stored):
        # A chunk may be stored though its acknowledgement was never sent.
        assert stored in (list(range(ordeal.acknowledged)), list(range(ordeal.acknowledged + 1)))

    ordeal.run(INGEST_AND_COMPACTION, check)
    proxy.rule = lambda request: None
    # Its backlog grows with the length of the run.
    assert recorder.wait(None, timeout=90 + 3 * KILLS).returncode in (0, 1)
    agent.flush(ordeal.collector)
    stats = ordeal.collector.stats(host=agent.host)
    assert stats["events"][0]["samples"] + stats["loss"]["lost_events"] == calls
    assert (stats["loss"]["missing_chunks"], stats["unknown_tails"]) == (0, 0)
    ordeal.check_directory()


def test_retention_takes_only_the_oldest_and_keeps_their_sums(lab, data_directory):
    ordeal = Ordeal(lab, "--max-disk", "600K")
    oldest = [0]
    while "--max-disk: kept only sums" not in ordeal.collector.process.stderr:
        status = send_noise(ordeal.collector, ordeal.stream, ordeal.acknowledged, SAMPLES,
                            expect=None).status
        assert status in (200, 429) and ordeal.acknowledged < ROUND_CHUNKS
        ordeal.acknowledged += status == 200
    at_first = ordeal.stored()[0]

    def check(stored):
        assert stored[-1] in (ordeal.acknowledged - 1, ordeal.acknowledged)
        assert stored[0] >= oldest[-1] and (stored[0] == 0 or len(stored) >= 10)
        assert ordeal.collector.samples() == (stored[-1] + 1) * SAMPLES
        oldest.append(stored[0])

    ordeal.run(RETENTION, check)
    assert oldest[-1] > at_first
    ordeal.check_directory()


def test_a_fleet_that_reconnects_sends_its_newest_data_first(lab, collector):
    agents = [lab.agent(f"host-{number}") for number in range(12)]
    streams = [Stream(agent.host) for agent in agents]
    for agent, stream in zip(agents, streams):
        for number in range(8):
            (agent.spool / f"{stream.id}-{number:010}.lz4").write_bytes(stream.chunk(number))
    proxy = lab.proxy(collector)
    flushes = [agent.start("flush", to=proxy.url) for agent in agents]
    while any(flush.returncode is None for flush in flushes):
        collector.stats()
    for flush, stream in zip(flushes, streams):
        flush.wait()
        own = [request for request in proxy.uploads() if stream.id in request.path]
        assert [request.sequence for request in own] == list(range(8))[::-1]
        assert len({request.client_port for request in own}) == 1
    assert collector.samples() == 12 * 8 * 10
