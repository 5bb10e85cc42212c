"""A wait that is stored in pieces is one wait: for its waker, in a diff, and in a download."""

import pytest

from harness.downloads import Download
from harness.pyroscope import Querier, compile_messages, stacks_of
from harness.waits import DISK, LOCK, MS, SECOND, START, WAITS, WaitStream, at


class DriftingStream(WaitStream):
    """Its other clocks gain on the perf clock, more in each chunk."""

    @staticmethod
    def anchor(time):
        return {**WaitStream.anchor(time + 7001 * (time // SECOND)**2),
                "perf_ns": WaitStream.anchor(time)["perf_ns"]}


def send_stall(collector, kind=WaitStream):
    stream = kind(seconds=8)
    worker, flusher = stream.thread("worker", 10), stream.thread("flusher", 20)
    stream.wait(worker, 400 * MS, 6400 * MS, "main;handle;" + LOCK, waker=flusher)
    stream.wait(worker, 6500 * MS, 7500 * MS, "main;save;" + DISK)
    stream.summed(flusher, 1100 * MS, 1900 * MS, 400 * MS, 400, "main;" + LOCK)
    stream.send(collector)


@pytest.fixture(scope="module", params=["packs", "segments"])
def stall(module_lab, request):
    collector = module_lab.collector()
    send_stall(collector)
    if request.param == "segments":
        collector.compact()
    return collector


def milliseconds(collector, by, **query):
    return {row[by]: row["self"] / MS for row in collector.report(by=by, **query)["rows"]}


def test_every_part_of_a_wait_has_its_waker(stall, module_lab):
    inside = {"from_": at(2500 * MS), "to": at(3500 * MS), "match": 'waker="flusher"'}
    assert milliseconds(stall, "waker", event=WAITS) == {"flusher": 6000, "": 1400}
    assert milliseconds(stall, "comm", **inside) == {"worker": 1000}
    assert stall.get("histogram", **inside).json()["max"] == 6 * SECOND
    assert [one["period"] for one in stall.get("threads", **inside).json()["threads"]] == [SECOND]
    download = Download(module_lab, stall, symbols=False, **inside)
    assert download.read("script", "-G", "-F", "period", quiet=False).split() == [str(500 * MS)] * 2


def test_grafana_selects_and_groups_by_the_waker(stall, module_lab):
    querier = Querier(stall, compile_messages(module_lab))
    scope = {"profile_typeID": "wall-time:wall:nanoseconds:wall:nanoseconds",
             "start": START // MS + 2000, "end": START // MS + 4000}
    [series] = querier.call("SelectSeries", **scope, group_by=["waker", "wait"], step=1).series
    assert [label.value for label in series.labels] == ["flusher", "lock"]
    assert [point.value for point in series.points] == [SECOND] * 2
    graph = querier.call("SelectMergeStacktraces", **scope, label_selector='{waker="flusher"}')
    assert sum(stacks_of(graph.flamegraph).values()) == 2 * SECOND
    assert querier.call("LabelValues", name="waker").names == ["flusher"]


def test_grouping_by_a_key_of_waits_means_waits(collector):
    stream = WaitStream()
    thread = stream.thread("worker", 10)
    stream.run(thread, 0, SECOND, "main")
    stream.wait(thread, SECOND, 3 * SECOND, "main;" + DISK)
    stream.send(collector)
    assert milliseconds(collector, "wait") == {"disk": 2000}
    assert collector.report(by="comm")["event"] == "cpu-clock"


@pytest.mark.parametrize("start, end, length, short_waits", [
    (0, 8000, 6000, 400), (1500, 4500, 3000, 200), (0, 1300, 900, 100)])
def test_an_imported_download_has_each_wait_once(lab, collector, start, end, length, short_waits):
    send_stall(collector, DriftingStream)
    file = collector.download(lab.directory / "perf.data", from_=at(start * MS), to=at(end * MS))
    lab.agent("copy").import_file(file, "--chunk-seconds", 1, to=collector)
    query = {"host": "copy", "event": WAITS}
    histogram = collector.get("histogram", by="comm", **query).json()
    rows = {row["comm"]: row for row in histogram["rows"]}
    assert rows["flusher"]["count"] == short_waits
    assert rows["worker"]["count"] == 1 + (end > 6500)
    assert rows["worker"]["max"] == pytest.approx(length * MS, rel=1e-3)
    [thread] = collector.get("threads", host="copy", match='comm="worker"').json()["threads"]
    assert len(thread["longest"]) == rows["worker"]["count"]
    assert thread["longest"][0]["wait"]["goes_on"] == (end < 6400)
    for bounds in {}, {"max_period": "7s"}:
        assert collector.report(min_period=(length - 1) * MS, **bounds, **query)["period"] \
            == pytest.approx(length * MS, rel=1e-3)


def test_a_diff_takes_the_pieces_of_a_wait_for_one_observation(collector):
    for host, turn in ("before", 1), ("after", 4):
        for name, step in (host, 5 * SECOND), (f"{host}-many", 25 * MS):
            stream = WaitStream(name, seconds=5, chunk_ns=SECOND // 5)
            for tid in range(5):
                thread = stream.thread("worker", 10, 10 + tid)
                for time in range(0, stream.end, step):
                    stream.wait(thread, time, time + step, "main;" + (LOCK if tid < turn else DISK))
            stream.send(collector)

    def significant(suffix):
        return collector.get("diff", event=WAITS, by="wait", host="after" + suffix,
                             base_host="before" + suffix).json()["significant_count"]

    assert (significant(""), significant("-many")) == (0, 2)
