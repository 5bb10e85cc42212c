"""Three collectors behind nginx, while each part of the fleet fails in turn."""

import time

import pytest

from harness import SYSCALL_EVENT, wait_until
from harness.balancer import start_nginx
from harness.chunks import Stream
from harness.fleet import own_servers
from harness.postgres import PASSWORD

pytestmark = pytest.mark.slow

STORE_OUTAGE_SECONDS = 30


def test_every_sample_is_there_once(lab, ticker):
    servers = lab.enter_context(own_servers(lab.new_directory("servers")))
    fleet = servers.fleet()
    collectors = [lab.collector(fleet=fleet) for _ in range(3)]
    victim, *survivors = collectors
    front = start_nginx(lab, collectors)
    addresses = [word for collector in collectors for word in ("--collector", collector.url)]
    agents = {lab.agent("behind-1"): ["--collector", front.url],
              lab.agent("behind-2"): ["--collector", front.url], lab.agent("direct"): addresses}
    recorders = [agent.start_recording("-e", SYSCALL_EVENT, "-p", ticker.process.pid,
                                       "--chunk-seconds", 1, *where)
                 for agent, where in agents.items()]
    probe = Stream("probe")
    probe.send(front, 0)

    def readiness():
        return {collector.get("/readyz", status=None).status for collector in survivors}

    def all_arrive():
        def arrived():
            answer = front.get("report", status=None, by="host", event=SYSCALL_EVENT)
            rows = answer.json()["rows"] if answer.status == 200 else []
            return [row["samples"] for row in rows] == [len(ticker.ticks)] * len(agents)

        wait_until(lambda: readiness() == {200}, "the collectors to be ready")
        ticker.tick(5)
        wait_until(lambda: time.sleep(0.5) or arrived(), "all samples")

    def all_are_refused(number, cause):
        ticker.tick(5)
        wait_until(lambda: readiness() == {503}, "/readyz to tell")
        for collector in (front, *survivors):
            refusal = probe.send(collector, number, expect=503)
            assert cause in refusal.error and refusal.headers["Retry-After"]
            collector.get("/healthz")
        wait_until(lambda: all(len(agent.chunks()) >= 2 for agent in agents), "the spools")

    all_arrive()
    victim.kill()
    all_arrive()

    with servers.postgres.stopped(crash=True):
        all_are_refused(1, "catalog")
    all_arrive()
    probe.send(front, 1)

    with servers.s3.stopped():
        until = time.monotonic() + STORE_OUTAGE_SECONDS
        all_are_refused(2, "object store")
        while time.monotonic() < until:
            ticker.tick(1)
            time.sleep(1)
        assert readiness() == {503}
    all_arrive()
    probe.send(front, 2)

    for recorder in recorders:
        recorder.stop()
    victim.start()
    front.compact()
    for collector in (front, *collectors):
        assert collector.samples(host="probe") == 30
        for agent in agents:
            stats = collector.stats(host=agent.host)
            assert [event["samples"] for event in stats["events"]] == [len(ticker.ticks)]
            assert not any(stats["loss"].values()) and not stats["unknown_tails"]
            assert "damaged" not in stats and not agent.chunks()
    victim.command("--verify").wait()
    assert not any(PASSWORD in collector.process.stderr for collector in collectors)
