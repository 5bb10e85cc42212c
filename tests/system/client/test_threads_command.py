"""perfleet threads and perfleet histogram, on a host whose every wait is known."""

import json
import re

import pytest

from harness.programs import CLIENT
from harness.stall import stalled_host
from harness.waits import CONDITION, LOCK, MS, SECOND, Thread, WaitStream, at

HOSTILE = "a\x1b]0;b\x07"


@pytest.fixture(scope="module")
def run(module_lab):
    collector = module_lab.collector()
    stalled_host().send(collector)
    plain = WaitStream("web-2", waits=False)
    plain.run(plain.thread("cron", 7), 0, SECOND, "main")
    plain.send(collector)
    odd = WaitStream("odd")
    odd.wait(odd.thread(HOSTILE, 7), 0, SECOND, f"{HOSTILE};{LOCK}", waker=Thread(HOSTILE, 7, 7))
    odd.summed(odd.thread("pool", 8), 0, SECOND, 900 * MS, 5000, "main;" + CONDITION)
    odd.send(collector)

    def client(*args):
        return module_lab.processes.run([CLIENT, *args, "--collector", collector.url]).stdout
    return client


def test_it_names_the_thread_the_reason_the_function_and_the_waker(run):
    text = run("threads", "--host", "web-1", "--from", at(500 * MS), "--to", at(600 * MS))
    assert re.search(r"^worker \(11\) +\|L+\| lock 100ms$", text, re.M)
    assert "L lock   D disk   . waiting for work" in text
    assert ("worker (11) of process 10 on web-1\n"
            "  14:05:00.400   2.00s  lock in handle, woken by flusher (12)\n"
            "      meanwhile flusher (12): disk in write_log for 1.80s\n") in text
    assert "pthread_mutex_lock" not in text and "--trace-offcpu" not in text


def test_lanes_are_to_scale_and_stacks_come_on_request(run):
    text = run("threads", "--host", "web-1", "--min-period", "2s", "--match", 'comm="worker"', "-g")
    [letters] = re.findall(r"\|(.*)\|", text)
    assert letters == "#" * 7 + "L" * 35 + "R" + "#" * 9 + letters[52] + "T" * 3 + "#" * 5 + "N" * 9
    assert re.search(r"pthread_mutex_lock \(libc.so.6\)\n +handle \(shop\)\n +main \(shop\)\n"
                     r" +meanwhile(.|\n)*write_log \(shop\)\n +flush \(shop\)", text)


def test_short_waits_for_work_are_drawn_as_idle(run):
    assert re.search(r"^pool \(8\) +\|\.+ +\|", run("threads", "--host", "odd"), re.M)


def test_a_wait_that_goes_on_says_so(run):
    assert "500ms  network in fetch, goes on\n" in run("threads", "--host", "web-1")


def test_a_host_without_waits_says_how_to_get_them(run):
    assert re.search("No waits are recorded on web-2, .* --trace-offcpu", run("threads"))
    assert "no waits and no CPU samples" in run("threads", "--host", "nobody")


def test_names_stay_text(run):
    for command in (["threads", "-g"], ["histogram", "--by", "comm,waker"]):
        text = run(*command, "--host", "odd")
        assert "a?]0;b?" in text and not re.search("[\x1b\x07]", text)
    answer = json.loads(run("threads", "--host", "odd", "--format", "json"))
    assert answer["threads"][0]["comm"] == HOSTILE


def test_a_histogram_is_of_waits_unless_an_event_is_named(run):
    assert "comm=flusher\ncount 1, sum 1.90s" in run("histogram", "--by", "comm")
    assert "count 245, sum 2.45s" in run("histogram", "--event", "cpu-clock")
