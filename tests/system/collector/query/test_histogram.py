"""GET histogram, on streams whose every period is known."""

import csv
import math
import random
from collections import Counter

import pytest

from harness.stall import stalled_host
from harness.waits import CLOCK, DISK, LOCK, MS, SECOND, US, WAITS, WaitStream, at


def ask(collector, **query):
    return collector.get("histogram", **{"event": WAITS, **query}).json()


def buckets(row):
    return {(one["min_period"], one["max_period"]): (one["count"], one["sum"])
            for one in row["buckets"]}


def check_figures(row, lengths):
    lengths = sorted(lengths)
    floors = Counter(1 << length.bit_length() - 1 for length in lengths)
    assert buckets(row) == {
        (low, 2 * low): (count, sum(one for one in lengths if low <= one < 2 * low))
        for low, count in floors.items()}
    assert [row[key] for key in ("count", "sum", "min", "max")] == [
        len(lengths), sum(lengths), lengths[0], lengths[-1]]
    assert row["quantiles"] == {
        name: pytest.approx(lengths[math.ceil(len(lengths) * per_mille / 1000) - 1], rel=0.01)
        for name, per_mille in {"p50": 500, "p90": 900, "p99": 990, "p999": 999}.items()}


@pytest.fixture(scope="module", params=[True, False], ids=["pieces", "whole"])
def known(module_lab, request):
    """A collector, and each wait's start, end and reason."""
    chance, truth = random.Random(1), []
    stream = WaitStream(seconds=8, details=request.param)
    for tid in range(1, 9):
        thread, time = stream.thread("app", 1, tid), 0
        while (end := time + round(10 ** chance.uniform(0, 9.4))) < stream.end:
            reason = chance.choice(["lock", "disk"])
            stream.wait(thread, time, end, "main;" + {"lock": LOCK, "disk": DISK}[reason])
            truth.append((time, end, reason))
            time = end + US
    collector = module_lab.collector()
    stream.send(collector)
    return collector, truth


@pytest.mark.parametrize("start, end", [(0, 9 * SECOND), (2100 * MS, 2700 * MS),
                                        (2900 * MS, 5100 * MS)])
def test_a_wait_counts_once_and_whole_and_its_bucket_selects_it(known, start, end):
    collector, truth = known
    time = {"from_": at(start), "to": at(end)}
    answer = ask(collector, by="wait", **time)
    touching = [(last - first, why) for first, last, why in truth if first < end and last > start]
    check_figures(answer, [length for length, _ in touching])
    assert {row["wait"] for row in answer["rows"]} == {why for _, why in touching}
    for row in answer["rows"]:
        check_figures(row, [length for length, why in touching if why == row["wait"]])
    assert answer["period"] == collector.report(event=WAITS, **time)["period"]
    for (low, high), figures in buckets(answer).items():
        assert buckets(ask(collector, min_period=low, max_period=high, **time)) == {
            (low, high): figures}


def test_summed_waits_count_with_their_mean(collector):
    stream = WaitStream(seconds=1)
    stream.summed(stream.thread("app", 1), 0, SECOND, 300 * MS, 1000, "main;" + LOCK)
    stream.send(collector)
    check_figures(ask(collector), [300 * US] * 1000)
    check_figures(ask(collector, to=at(250 * MS)), [300 * US] * 250)


def test_keys_formats_and_other_events(collector):
    stalled_host().send(collector)
    window = {"from_": at(500 * MS), "to": at(600 * MS), "match": 'comm!="pool"'}
    assert [(row["waker"], row["count"], row["sum"])
            for row in ask(collector, by="waker", **window)["rows"]] == [
        ("flusher", 1, 2 * SECOND), ("kworker/0:1", 1, 1900 * MS)]
    check_figures(ask(collector, event=CLOCK), [10 * MS] * 145)

    query = {"event": WAITS, "by": "comm,tid", "limit": 1, **window}
    assert ask(collector, **query)["row_count"] == 2
    lines = collector.get("histogram", format="csv", **query).text.splitlines()
    assert list(csv.reader(lines)) == [
        ["comm", "tid", "min_period", "max_period", "count", "sum"],
        ["worker", "11", str(2**30), str(2**31), "1", str(2 * SECOND)]]
    text = collector.get("histogram", format="text", **query).text
    assert "comm=worker  tid=11\ncount 1, sum 2.00s" in text and "# Rows: 1 of 2" in text
    assert text.splitlines()[-1].split() == ["1.07s", "2.15s", "1", "2.00s", "@" * 40]

    nothing = ask(collector, host="nobody")
    assert (nothing["count"], nothing["quantiles"], nothing["buckets"]) == (0, None, [])
    assert "no key of frames" in collector.get("histogram", by="symbol", status=400).error
