"""The waits in the Firefox export, as the profiler's own code reads them."""

import pytest

from harness.stall import stalled_host
from harness.viewers import FirefoxProfiler
from harness.waits import CLOCK, LOCK, MS, START, WAITS, WaitStream, at


def markers(profile):
    """By tid: the name, start, end, function and waker of each."""
    start = profile["meta"]["startTime"] - START / MS
    return {thread["tid"]: [
        (profile["shared"]["stringArray"][name], start + first, start + last, data["function"],
         data.get("waker"))
        for name, first, last, data in zip(*(thread["markers"][column] for column in (
            "name", "startTime", "endTime", "data")))] for thread in profile["threads"]}


@pytest.fixture(scope="module")
def stalled(module_lab):
    collector = module_lab.collector()
    stream = stalled_host()
    stream.summed(stream.threads[1], 3000 * MS, 3900 * MS, 90 * MS, 700, "flush;" + LOCK)
    stream.send(collector)
    return collector


@pytest.mark.parametrize("event", [CLOCK, WAITS, "wall-time"])
def test_each_wait_is_one_marker_whatever_the_event(stalled, event):
    found = markers(stalled.get("export/firefox.json", event=event).json())
    assert found[11] == [("lock", 400, 2400, "handle", "flusher (12)"),
                         ("runqueue", 2400, 2450, "handle", None),
                         ("throttled", 3000, 3200, "render", None),
                         ("network", 3500, 4000, "fetch", None)]
    assert (20 in found) == (event != CLOCK)  # which is idle, and never ran


def test_threads_that_only_waited_have_tracks(stalled):
    profile = stalled.get("export/firefox.json", event=CLOCK, from_=at(500 * MS), to=at(600 * MS))
    assert markers(profile.json()) == {11: [("lock", 500, 600, "handle", "flusher (12)")],
                                       12: [("disk", 500, 600, "write_log", "kworker/0:1")]}


def test_the_shortest_of_too_many_waits_are_left_out(collector):
    stream = WaitStream(seconds=1)
    thread = stream.thread("app", 1)
    for start in range(0, 1000 * MS, MS // 5):
        stream.wait(thread, start, start + (5000 if start % (100 * MS) == 0 else 1000), "main")
    stream.run(thread, 0, 10 * MS, "main")
    chunk = stream.chunk(0)
    stream.send(collector, [])
    for host in range(21):
        WaitStream(f"web-{host}").stream.send(collector, 0, **chunk)
    answer = collector.get("export/firefox.json", event=CLOCK)
    assert [len(found) for found in markers(answer.json()).values()] == [10] * 21
    assert "those under 1.02us have no markers" in str(answer.headers.get_all("Perfleet-Warning"))


def test_the_firefox_profiler_reads_them(stalled, tmp_path_factory):
    directory = tmp_path_factory.mktemp("firefox")  # short, for a socket's path
    profiler = FirefoxProfiler(directory)
    with profiler.holding(stalled.download(directory / "p", "export/firefox.json", event=CLOCK)):
        threads = {t["tid"]: t["threadHandle"] for t in profiler.ask("thread", "list")["threads"]}
        listed = [marker for tid in (11, 12) for marker in profiler.ask(
            "thread", "markers", "--list", "--thread", threads[tid])["flatMarkers"]]
        lock = profiler.ask("marker", "info", listed[0]["handle"])
    assert [(marker["label"], marker["duration"]) for marker in listed] == [
        ("lock in handle", 2000), ("runqueue in handle", 50), ("throttled in render", 200),
        ("network in fetch", 500), ("disk in write_log", 1900),
        ("700 short waits (lock) in flush", 900)]
    assert {field["label"]: field["value"] for field in lock["fields"]} == {
        "Function": "handle", "Waker": "flusher (12)", "Whole wait": 2000}
    assert [frame["name"] for frame in lock["stack"]["frames"]][-3:] == [
        "pthread_mutex_lock", "handle", "main"]
