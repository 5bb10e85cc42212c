"""Any time range has the part of each wait that lies in it, wherever and however it is stored.

PERFLEET_FUZZ_SEED gives other waits.
"""

import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from harness import catalog, crafted, sums, waits
from harness.downloads import Download
from harness.waits import LOCK, MS, SECOND, START, WaitStream, at

SEED = os.environ.get("PERFLEET_FUZZ_SEED", "1")
MINUTE, HOUR = 60 * SECOND, 3600 * SECOND
LENGTH = 4 * HOUR
FIRST_HOUR = -START % HOUR


@dataclass(frozen=True)
class Wait:
    host: str
    comm: str
    start: int
    end: int

    def part(self, start, end):
        return max(min(self.end, end) - max(self.start, start), 0)


def send_random_waits(collector, host, details):
    chance = random.Random(f"{SEED} {host}")
    stream = WaitStream(host, LENGTH / SECOND, chunk_ns=13 * MINUTE, details=details)
    truth = []
    for number in range(4):
        thread = stream.thread(f"worker{number}", 10, 11 + number)
        time = chance.randrange(MINUTE) * (number > 0)
        while time < LENGTH:
            end = min(time + chance.randrange(1, 10**chance.randrange(9, 14)), LENGTH)
            stream.wait(thread, time, end, "main;handle;" + LOCK)
            truth.append(Wait(host, thread.comm, time, end))
            time = end + chance.randrange(1, 3 * MINUTE)
    stream.send(collector)
    return truth


def parts(truth, start, end):
    found = Counter()
    for wait in truth:
        found[wait.comm] += wait.part(start, end)
    return +found


def reported(collector, by="comm", event="offcpu-time", **query):
    query = {name: value for name, value in query.items() if value is not None}
    rows = collector.report(event=event, by=by, **query)["rows"]
    return {row[by]: row["self"] for row in rows if row["self"]}


def periods(collector, **query):
    return [point["period"] for point in
            collector.get("timeline", event="offcpu-time", **query).json()["points"]]


def random_range(chance):
    start = chance.choice([chance.randrange(LENGTH), FIRST_HOUR, 0])
    return start, start + chance.choice([1, 20 * MS, 7 * MINUTE, HOUR, 2 * HOUR + 1, LENGTH])


@pytest.fixture(scope="module", params=[False, True], ids=["packs", "rollups"])
def fleet(module_lab, request):
    collector = module_lab.collector()
    truth = {host: send_random_waits(collector, host, host == "pieces")
             for host in ("pieces", "whole")}
    if request.param:
        with ThreadPoolExecutor(16) as pool:  # a rollup file needs 256 runs
            list(pool.map(lambda number: WaitStream(f"other{number}", 1).send(collector),
                          range(256)))
        collector.compact()
        assert collector.objects("rollups")
    return collector, truth


@pytest.mark.parametrize("host", ["pieces", "whole"])
def test_a_range_has_the_parts_that_lie_in_it(fleet, host):
    collector, truth = fleet
    chance = random.Random(SEED)
    assert reported(collector, host=host) == parts(truth[host], 0, LENGTH)
    for _ in range(30):
        start, end = random_range(chance)
        query = {"host": host, "from_": at(start), "to": at(end)}
        expected = parts(truth[host], start, end)
        assert reported(collector, **query) == expected, query
        assert sum(event["period"] for event in collector.stats(**query)["events"]) \
            == sum(expected.values())
        # With no CPU samples in the range, waits are the first event that has any.
        assert reported(collector, event="", **query) == expected


@pytest.mark.parametrize("host", ["pieces", "whole"])
@pytest.mark.parametrize("start, step, count", [
    (FIRST_HOUR, HOUR, 3), (FIRST_HOUR + 1, HOUR, 2), (0, 7 * SECOND, 2000), (HOUR, 20 * MS, 500)])
def test_each_step_of_a_timeline_has_its_part(fleet, host, start, step, count):
    collector, truth = fleet
    expected = [sum(parts(truth[host], time, time + step).values())
                for time in range(start, start + count * step, step)]
    assert periods(collector, host=host, from_=at(start), to=at(start + count * step),
                   step=f"{step // MS}ms") == expected
    assert sum(periods(collector, host=host, step=f"{max(step, SECOND) // MS}ms")) \
        == sum(parts(truth[host], 0, LENGTH).values())


@pytest.mark.parametrize("host", ["pieces", "whole"])
def test_periods_pick_waits_by_their_whole_length(fleet, host):
    collector, truth = fleet
    chance = random.Random(SEED)
    for _ in range(30):
        start, end = random_range(chance)
        length = chance.choice([wait.end - wait.start for wait in truth[host]])
        least, most = chance.choice([(length, None), (None, length), (length, 10 * length),
                                     (20 * MINUTE, None)])
        picked = [wait for wait in truth[host]
                  if (least or 0) <= wait.end - wait.start < (most or 2**63)]
        assert reported(collector, host=host, from_=at(start), to=at(end), min_period=least,
                        max_period=most) == parts(picked, start, end), (start, end, least, most)


@pytest.mark.parametrize("host", ["pieces", "whole"])
def test_stock_perf_adds_a_download_up_to_the_same(module_lab, fleet, host):
    collector, truth = fleet
    longest = max(truth[host], key=lambda wait: wait.end - wait.start)
    start, end = longest.start + MINUTE, longest.start + 3 * MINUTE
    download = Download(module_lab, collector, symbols=False, host=host, from_=at(start),
                        to=at(end))
    found = Counter()
    for line in download.read("script", "-G", "-F", "comm,period", quiet=False).splitlines():
        found[line.split()[0]] += int(line.split()[1])
    assert found == parts(truth[host], start, end)
    assert found[longest.comm] == 2 * MINUTE


def test_an_imported_wait_fills_the_gap_in_which_nothing_was_recorded(lab, collector):
    recording = crafted.Recording(crafted.Event("offcpu-time", 1, 1, crafted.PERIOD, config=10),
                                  step_ns=0)
    recording.comm(10, "sleeper")
    for period in 1, 100 * SECOND, 20 * SECOND:
        recording.time += period
        recording.sample(10, [0x1000], period=period)
    lab.agent("old").import_file(recording.write(lab.new_directory("recording") / "perf.data"),
                                 "--at", START // SECOND, to=collector)
    for _ in range(2):
        for second in 5, 50, 99, 110:
            assert reported(collector, from_=at(second * SECOND), to=at((second + 2) * SECOND)) \
                == {"sleeper": 2 * SECOND}
        assert periods(collector, from_=at(50 * SECOND), step="10s")[:7] == [10 * SECOND] * 7
        collector.compact()


def test_a_stream_goes_on_that_an_earlier_collector_began_to_store(collector):
    stream = WaitStream()
    stream.wait(stream.thread("stuck", 10), 0, None, "main;" + LOCK)
    stream.send(collector, [0])
    collector.stop()
    key = ',"within_span":true'
    catalog.run(collector, f"UPDATE streams SET events = REPLACE(events, '{key}', '')")
    collector.start()
    stream.send(collector, [1, 2, 3])
    assert reported(collector, from_=at(500 * MS), to=at(2500 * MS)) == {"stuck": 2 * SECOND}


def test_sums_keep_each_hours_part(lab):
    collector = lab.collector()
    truth = send_random_waits(collector, "pieces", details=True)
    sums.keep_only_sums(collector)
    for start in range(FIRST_HOUR - HOUR, LENGTH, HOUR):
        assert reported(collector, from_=at(start), to=at(start + HOUR)) \
            == parts(truth, start, start + HOUR)


def test_summed_waits_are_spread_over_their_time(collector):
    stream = WaitStream(seconds=HOUR / SECOND, chunk_ns=HOUR)
    stream.summed(stream.thread("busy", 10), FIRST_HOUR - 30 * MS, FIRST_HOUR + 10 * MS,
                  period=20 * MS, count=2000, stack="main;" + LOCK)
    stream.send(collector)
    for _ in range(2):
        assert periods(collector, from_=at(FIRST_HOUR - 40 * MS), to=at(FIRST_HOUR + 20 * MS),
                       step="10ms") == [0, 5 * MS, 5 * MS, 5 * MS, 5 * MS, 0]
        assert reported(collector, to=at(FIRST_HOUR)) == {"busy": 15 * MS}
        assert reported(collector, min_period="1ms") == {}
        assert reported(collector, min_period=10_000, max_period="1ms") == {"busy": 20 * MS}
        collector.compact()


def test_a_wait_that_goes_on_is_as_long_as_it_has_been(collector):
    stream = WaitStream(seconds=6)
    stream.wait(stream.thread("stuck", 10), 900 * MS, None, "main;" + LOCK)
    stream.send(collector, range(4))
    for bounds in {"min_period": "2s"}, {"min_period": "2s", "max_period": "4s"}:
        assert reported(collector, **bounds) == {"stuck": 3100 * MS}
        assert reported(collector, to=at(SECOND), **bounds) == {"stuck": 100 * MS}
    assert reported(collector, max_period="3s") == {}


@pytest.mark.parametrize("bounds, cause", [
    ({"min_period": "soon"}, "min_period"), ({"max_period": "1.5"}, "max_period"),
    ({"min_period": "2s", "max_period": "1s"}, "must be above")])
def test_bad_periods_are_refused(collector, bounds, cause):
    assert cause in collector.get("report", status=400, **bounds).error


def send_running_and_waiting(collector, host, **options):
    stream = WaitStream(host, **options)
    thread = stream.thread("worker", 10)
    stream.run(thread, 0, SECOND, "main;compute")
    if options.get("waits", True):
        stream.wait(thread, SECOND, 4 * SECOND, "main;handle;" + LOCK)
    stream.send(collector)


def test_wall_time_is_running_and_waiting_together(lab, collector):
    send_running_and_waiting(collector, "web-1")
    for _ in range(2):
        rows = collector.report(event="wall-time", by="symbol")["rows"]
        totals = {row["symbol"]: row["total"] for row in rows}
        assert [totals[name] for name in ("main", "compute", "handle")] \
            == [4 * SECOND, SECOND, 3 * SECOND]
        assert reported(collector, event="wall-time", from_=at(505 * MS), to=at(2 * SECOND)) \
            == {"worker": 1500 * MS}
        collector.compact()
    assert "warnings" not in collector.report(event="wall-time")
    download = Download(lab, collector, symbols=False, event="wall-time")
    script = download.read("script", "-G", "-F", "period,event", quiet=False)
    lines = [line.split() for line in script.splitlines()]
    assert sum(int(period) for period, _ in lines) == 4 * SECOND
    assert {event for _, event in lines} == {"cpu-clock:", "offcpu-time:"}


@pytest.mark.parametrize("event", ["wall-time", "offcpu-time"])
def test_a_host_that_records_no_waits_is_named(collector, event):
    send_running_and_waiting(collector, "web-1")
    send_running_and_waiting(collector, "plain", waits=False)
    for host in "*", "plain":
        [warning] = collector.report(event=event, host=host)["warnings"]
        assert "'plain'" in warning and "--trace-offcpu" in warning


def test_two_agents_that_cut_one_wait_differently_count_it_once(collector):
    for chunk_ns, seconds in (700 * MS, 2.1), (SECOND, 4):
        stream = WaitStream(seconds=seconds, chunk_ns=chunk_ns, boot_id="one",
                            clock_ns=chunk_ns // 100, target={
                                "kind": "host", "since_ns": 0, "pid_namespace": 1, "cgroup": "",
                                "cgroup_id": 0, "cgroup_root": 1, "sample_cgroups": True})
        thread = stream.thread("worker", 10)
        stream.wait(thread, 300 * MS, min(3500 * MS, stream.end), "main;" + waits.DISK)
        stream.send(collector)
    for _ in range(2):
        for event in "offcpu-time", "wall-time":
            assert reported(collector, event=event) == {"worker": 3200 * MS}
        assert periods(collector, from_=at(300 * MS), to=at(3500 * MS), step="100ms") \
            == [100 * MS] * 32
        collector.compact()
