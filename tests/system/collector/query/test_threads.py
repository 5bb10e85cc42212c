"""GET threads, on streams whose every wait is known."""

import random
from collections import Counter

import pytest

from harness import crafted
from harness.stall import stalled_host
from harness.waits import (CONDITION, DISK, GOES_ON, LOCK, MS, NETWORK, PREEMPTED, RUNQUEUE, SECOND,
                           SUMMED, THROTTLED, TIMER, US, WAITS, Sample, Thread, WaitStream, at)


def ask(collector, start=None, end=None, **query):
    bounds = {name: at(time) for name, time in (("from_", start), ("to", end)) if time is not None}
    return collector.get("threads", **bounds, **query).json()


def thread_of(answer, tid):
    [thread] = [thread for thread in answer["threads"] if thread["tid"] == tid]
    return thread


def lane(thread):
    """In milliseconds."""
    return [(span["start_ns"] / MS, (span["start_ns"] + span["length_ns"]) / MS, span["state"],
             span["function"]) for span in thread["spans"]]


def stack_of(answer, span):
    names, stack = [], span["stack"]
    while stack:
        stack, frame = answer["stacks"][stack]
        names.insert(0, answer["frames"][frame]["name"])
    return names


def running(thread):
    return [span[:2] for span in lane(thread) if span[2] == "running"]


@pytest.fixture(scope="module", params=[False, True], ids=["packs", "segments"])
def fleet(module_lab, request):
    collector = module_lab.collector()
    stalled_host().send(collector)
    plain = WaitStream("web-2", waits=False)
    plain.run(plain.thread("cron", 10, 11), 500 * MS, 1500 * MS, "main;rotate")
    plain.send(collector)
    if request.param:
        collector.compact()
    return collector


def test_a_lane_has_each_state_with_its_function(fleet):
    answer = ask(fleet, 0, 4 * SECOND, host="web-1")
    worker = thread_of(answer, 11)
    assert lane(worker) == [
        (0, 400, "running", "parse"), (400, 2400, "lock", "handle"),
        (2400, 2450, "runqueue", "handle"), (2450, 3000, "running", "render"),
        (3000, 3200, "throttled", "render"), (3200, 3500, "running", "render"),
        (3500, 4000, "network", "fetch")]
    assert worker["totals"] == {"running": 1250 * MS, "lock": 2 * SECOND, "runqueue": 50 * MS,
                                "throttled": 200 * MS, "network": 500 * MS}
    assert [span["state"] for span in worker["longest"]] == [
        "lock", "network", "throttled", "runqueue"]
    lock, stuck = worker["longest"][:2]
    assert lock == worker["spans"][1]
    assert stack_of(answer, lock)[:3] == ["main", "handle", "pthread_mutex_lock"]
    assert stack_of(answer, worker["spans"][0]) == ["main", "parse"]
    assert stuck["wait"]["goes_on"] and stuck["wait"]["waker"] is None


def test_a_window_inside_a_stall_knows_the_whole_wait_and_leads_to_the_waker(fleet):
    [span] = thread_of(ask(fleet, 500 * MS, 600 * MS, host="web-1"), 11)["spans"]
    assert (span["start_ns"], span["length_ns"]) == (0, 100 * MS)
    assert span["wait"] == {
        "start": "2026-01-02T14:05:00.400000000Z", "length_ns": 2 * SECOND, "goes_on": False,
        "idle": False, "selected": True, "waker": {"comm": "flusher", "pid": 10, "tid": 12}}
    [waker] = ask(fleet, 500 * MS, 600 * MS, host="web-1", match='tid="12"')["threads"]
    assert lane(waker) == [(0, 100, "disk", "write_log")]
    assert waker["spans"][0]["wait"]["waker"] == {"comm": "kworker/0:1", "pid": None, "tid": None}


def test_held_up_threads_come_first_and_idle_ones_last(fleet):
    answer = ask(fleet, limit=4)
    assert [(thread["host"], thread["comm"], thread["idle"]) for thread in answer["threads"]] == [
        ("web-1", "worker", False), ("web-1", "flusher", False), ("web-2", "cron", False),
        ("web-1", "pool", True)]
    assert (answer["thread_count"], answer["idle_count"]) == (8, 5)


def test_a_host_without_waits_says_so_and_shows_its_samples(fleet):
    answer = ask(fleet, 0, 4 * SECOND)
    assert answer["hosts"] == [{"name": "web-1", "records_waits": True, "thread_count": 7},
                               {"name": "web-2", "records_waits": False, "thread_count": 1}]
    cron = answer["threads"][2]
    assert lane(cron) == [(500, 1500, "running", "rotate")]
    assert not cron["records_waits"] and cron["totals"] == {"running": SECOND}


@pytest.mark.parametrize("query", [{"min_period": "2s"}, {"match": 'wait="lock"', "idle": 0},
                                   {"focus": "mutex_lock", "match": 'wait!="runqueue"'},
                                   {"match": 'waker="flusher"'}])
def test_a_filter_picks_threads_and_turns_no_wait_into_running(fleet, query):
    whole = thread_of(ask(fleet, 0, 4 * SECOND, host="web-1"), 11)
    [worker] = [thread for thread in ask(fleet, 0, 4 * SECOND, **query)["threads"]
                if not thread["idle"]]
    assert (lane(worker), worker["totals"]) == (lane(whole), whole["totals"])
    assert [span["state"] for span in worker["longest"]] == ["lock"]
    assert [span["wait"]["selected"] for span in worker["spans"] if "wait" in span] == [
        True, False, False, False]


def test_no_threads(fleet):
    answer = ask(fleet, host="nobody")
    assert (answer["from"], answer["threads"], answer["stacks"]) == (None, [], [None])
    assert ask(fleet, SECOND, SECOND)["threads"] == []


def test_sleeps_and_trifles_do_not_hide_a_stall(collector):
    stream = WaitStream()
    stream.wait(stream.thread("ticker", 1), 0, None, "main;" + TIMER)
    worker = stream.thread("worker", 2)
    stream.wait(worker, 0, 2 * SECOND, "main;" + CONDITION)
    stream.wait(worker, 2 * SECOND, 2001 * MS, "main;" + CONDITION, RUNQUEUE)
    stream.wait(worker, 3 * SECOND, 3500 * MS, "main;" + DISK)
    stream.send(collector)
    first = ask(collector)["threads"][0]
    assert [span["state"] for span in first["longest"]] == ["disk", "lock", "runqueue"]


def test_absurd_waits_and_times_get_an_answer(collector):
    stream = WaitStream(seconds=2)
    thread = stream.thread("app", 1)
    stream.run(thread, 0, 30 * MS, "main")
    for misc in (0, GOES_ON, SUMMED):
        for period, elapsed, count in [(1, 2**64 - 1, 2**64 - 1), (2**50, 0, 0), (5, 5, 2**63)]:
            stream.samples.append(Sample(WAITS, thread, SECOND, period, "main", misc, elapsed,
                                         count))
    stream.send(collector, [1])
    stream.send_chunk(collector, 0, start_ns=crafted.START_NS)
    for bounds in ({}, {"from_": "1700-01-01", "to": "2262-04-11T23:47:00Z"}, {"to": at(MS)}):
        [app] = collector.get("threads", step="1ns", **bounds).json()["threads"]
        assert app["period"] == collector.report(event=WAITS, **bounds)["period"]
        assert collector.get("histogram", **bounds).json()["count"]
        assert collector.get("export/firefox.json", **bounds).json()["threads"]


def sleeper(**options):
    """Sleeps from 200 to 800 ms of each second, and has no CPU samples."""
    stream = WaitStream(seconds=5, **options)
    thread = stream.thread("app", 1)
    for start in range(0, 5 * SECOND, SECOND):
        stream.wait(thread, start + 200 * MS, start + 800 * MS, "main;" + TIMER)
    return stream


@pytest.mark.parametrize("details", [True, False], ids=["pieces", "whole"])
@pytest.mark.parametrize("gap", ["none", "missing", "dropped", "lost"])
def test_what_was_not_recorded_is_not_running(collector, gap, details):
    stream = sleeper(details=details)
    if gap == "lost":
        stream.lose(2500 * MS, 1)
    stream.send(collector, [0, 1, 3, 4] if gap in ("missing", "dropped") else None)
    if gap == "dropped":
        stream.send_chunk(collector, 2, dropped=True)
    expected = [(800, 1200), *[(1800, 2200), (2800, 3200)] * (gap == "none"), (3800, 4200)]
    for _ in range(2):
        assert running(thread_of(ask(collector, 0, 9 * SECOND), 1)) == expected
        collector.compact()


def test_short_waits_that_reach_into_a_missing_chunk_leave_the_rest_unknown(collector):
    stream = sleeper()
    stream.summed(stream.threads[0], 2100 * MS, 3100 * MS, 100 * MS, 1000, "main;" + LOCK)
    stream.send(collector, [0, 1, 3, 4])
    assert thread_of(ask(collector, 2 * SECOND, 3 * SECOND), 1)["totals"] == {"lock": 90 * MS}


@pytest.mark.parametrize("details", [True, False], ids=["pieces", "whole"])
def test_a_thread_runs_only_while_it_lives(collector, details):
    stream = WaitStream(details=details)
    first = stream.thread("job", 1, 2, born=105 * MS, exits=700 * MS)
    second = stream.thread("job", 1, 2, born=1500 * MS, exits=2600 * MS)
    stream.run(first, 100 * MS, 200 * MS, "main;work")
    stream.wait(first, 200 * MS, 600 * MS, "main;" + DISK)
    stream.wait(second, 1600 * MS, 1700 * MS, "main;" + DISK)
    stream.send(collector)
    for _ in range(2):
        assert running(thread_of(ask(collector, 0, 4 * SECOND), 2)) == [
            (105, 200), (600, 700), (1500, 1600), (1700, 2600)]
        collector.compact()


def test_short_waits_share_the_time_outside_long_ones(collector):
    stream = WaitStream(seconds=1)
    thread = stream.thread("app", 1)
    stream.summed(thread, 0, SECOND, 300 * MS, 9000, "main;serve;" + NETWORK)
    stream.summed(thread, 0, SECOND, 60 * MS, 9000, "main;" + PREEMPTED, RUNQUEUE)
    stream.wait(thread, 200 * MS, 600 * MS, "main;" + DISK)
    stream.send(collector)
    app = thread_of(ask(collector, 0, SECOND), 1)
    assert lane(app) == [(0, 200, "mixed", "serve"), (200, 600, "disk", "main"),
                         (600, 1000, "mixed", "serve")]
    assert app["spans"][0]["shares"] == {"running": 80 * MS, "network": 100 * MS,
                                         "runqueue": 20 * MS}
    assert app["totals"]["running"] == 240 * MS


def test_a_mixed_span_tells_idle_waits_from_the_others(collector):
    stream = WaitStream(seconds=1)
    thread = stream.thread("app", 1)
    stream.summed(thread, 0, SECOND, 600 * MS, 9000, "main;next_job;" + CONDITION)
    stream.summed(thread, 0, SECOND, 100 * MS, 9000, "main;serve;" + LOCK)
    stream.wait(thread, 200 * MS, 300 * MS, "main;next_job;" + CONDITION)
    stream.send(collector)
    span, = thread_of(ask(collector, 0, SECOND, step="1s"), 1)["spans"]
    assert (span["shares"], span["idle_shares"], span["function"]) == (
        {"running": 200 * MS, "lock": 800 * MS}, {"lock": 700 * MS}, "serve")


def random_life(chance, stream, tid):
    """The thread's true states, as (start, end, state)."""
    thread = stream.thread("app", 1, tid, born=0, exits=stream.end)
    ends = {"lock": (LOCK,), "disk": (DISK,), "runqueue": (PREEMPTED, RUNQUEUE),
            "throttled": (PREEMPTED, THROTTLED), "running": None}
    time, truth = 0, []
    while time < stream.end:
        state = chance.choice(list(ends))
        end = min(time + round(10 ** chance.uniform(0, 5.3) * US), stream.end)
        if ends[state]:
            stream.wait(thread, time, end, "main;" + ends[state][0], *ends[state][1:],
                        waker=Thread("other"))
        else:
            stream.run(thread, time, end, f"main;work{chance.randrange(3)}")
        truth.append((time, end, state))
        time = end
    return truth


def times_in(truth, start, end):
    times = Counter()
    for first, last, state in truth:
        times[state] += max(min(last, end) - max(first, start), 0)
    return +times


def test_any_window_and_step_give_the_true_times_in_few_spans(collector):
    chance = random.Random(1)
    stream = WaitStream()
    truths = {tid: random_life(chance, stream, tid) for tid in (1, 2, 3)}
    stream.send(collector)
    windows = [(0, 4 * SECOND, 3)] + [
        (*sorted(chance.sample(range(4 * SECOND), 2)), chance.choice([1, 10, 100, 1000]))
        for _ in range(12)]

    def answers():
        return [ask(collector, start, end, step=f"{-(-(end - start) // steps)}ns")
                for start, end, steps in windows]

    before = answers()
    for (start, end, steps), answer in zip(windows, before):
        rows = collector.report(event=WAITS, by="tid", from_=at(start), to=at(end))["rows"]
        assert {row["tid"]: (row["samples"], row["self"]) for row in rows} == {
            thread["tid"]: (thread["samples"], thread["period"]) for thread in answer["threads"]}
        for tid, truth in truths.items():
            thread, time = thread_of(answer, tid), 0
            assert thread["totals"] == times_in(truth, start, end)
            assert len(thread["spans"]) <= 2 * steps + 1
            for span in thread["spans"]:
                assert span["start_ns"] == time
                time += span["length_ns"]
                assert span.get("shares", {span["state"]: span["length_ns"]}) == times_in(
                    truth, start + span["start_ns"], start + time)
            assert time == end - start
    collector.compact()
    assert answers() == before


def test_memory_goes_to_the_threads_that_are_shown(lab):
    collector = lab.collector("--memory", "64M")
    stream = WaitStream(seconds=1)
    for tid in range(1, 51):
        thread = stream.thread("app", 1, tid)
        for start in range(0, SECOND, 5 * MS):
            stream.wait(thread, start, start + MS + tid, "main")
    chunk = stream.chunk(0)
    for host in range(20):
        WaitStream(f"web-{host}").stream.send(collector, 0, **chunk)
        collector.compact()
    assert ask(collector, limit=5)["thread_count"] == 1000
    assert "memory" in collector.get("threads", limit=1000, status=422).error
