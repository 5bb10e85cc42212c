"""CPU time that an agent states as unsampled reaches every answer, and no download."""

import pytest

from harness.browser import Browser
from harness.chunks import ORIGIN_WALL_NS, SECOND, Stream
from harness.prometheus import Scrape

MS = 10**6


def send(collector, stream, number, unsampled_ns, samples=10, **fields):
    events = stream.events(samples)
    events[0]["chunk"] = {**events[0]["chunk"], "unsampled_ns": unsampled_ns}
    return stream.send(collector, number, samples=samples, events=events, **fields)


def at(seconds):
    return str(ORIGIN_WALL_NS // SECOND + seconds)


def test_every_answer_has_it_at_the_end_of_its_chunk(collector, perf, tmp_path):
    alpha, beta = Stream(), Stream("beta")
    send(collector, alpha, 0, 100 * MS)
    send(collector, alpha, 1, 20 * MS, samples=0)
    send(collector, alpha, 2, 3 * MS, dropped=True)
    send(collector, beta, 0, 4000 * MS)
    downloads = []
    for _ in "packs", "segments":
        for query, expected in [({}, 4123), ({"host": "alpha"}, 123), ({"to": at(0.5)}, 0),
                                ({"from_": at(0.5), "to": at(1.5)}, 4100), ({"from_": at(1)}, 23),
                                ({"match": 'comm="none"'}, 4123)]:
            for route in "stats", "report", "timeline", "timeline/hosts", "tree":
                assert collector.get(route, **query).json()["loss"]["unsampled_ns"] == expected * MS
        stats = collector.stats()
        assert stats["events"][0]["unsampled_ns"] == 4123 * MS
        assert stats["records"] == {"SAMPLE": 20}
        hosts = collector.get("timeline/hosts").json()["hosts"]
        assert [host["loss"]["unsampled_ns"] for host in hosts] == [123 * MS, 4000 * MS]
        diff = collector.get("diff", host="alpha", base_host="beta").json()
        assert diff["loss"]["unsampled_ns"] == 123 * MS
        assert diff["base"]["loss"]["unsampled_ns"] == 4000 * MS
        assert "# Unsampled: 4.123 s" in collector.get("report", format="text").text
        assert collector.report(host="beta")["loss"]["share"] == 0
        downloads.append(collector.download(tmp_path / "perf.data", host="beta").read_bytes())
        collector.compact()
    assert downloads[0] == downloads[1]
    assert len(perf.script(tmp_path / "perf.data")) == 10


def test_a_chunk_replaces_the_time_of_its_tombstone(collector):
    stream = Stream()
    for dropped in True, True, False:
        send(collector, stream, 0, 7 * MS, dropped=dropped)
        assert collector.stats()["loss"]["unsampled_ns"] == 7 * MS


def test_the_page_shows_it_even_without_samples(lab, collector):
    send(collector, Stream(), 0, 750 * MS, samples=0)
    page = Browser(lab)
    page.open(collector)
    assert set(page.texts("main .badge")) == {"750 ms unsampled"}
    assert page.complaints() == []


def test_the_metric_counts_each_chunk_once(collector):
    stream = Stream(boot_id="boot", imported=False)
    for number, dropped in (0, True), (0, False), (1, False), (1, False):
        send(collector, stream, number, 250 * MS, dropped=dropped)
    assert Scrape(collector).agent("alpha")["unsampled_seconds_total"] == 0.5


# The samples are 1,000 ns apart.
@pytest.mark.parametrize("samples, unsampled_ns, warns", [
    (0, 4000, False), (0, 5000, True), (1000, 20_000, False), (1000, 21_000, True)])
def test_a_notable_share_gets_a_warning(collector, samples, unsampled_ns, warns):
    send(collector, Stream(), 0, unsampled_ns, samples=samples)
    for _ in "packs", "segments":
        warnings = collector.report().get("warnings", [])
        assert any("CAP_PERFMON" in warning for warning in warnings) == warns
        collector.compact()
