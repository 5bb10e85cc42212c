"""SIGHUP while the target forks."""

import itertools
import signal
from subprocess import PIPE

import pytest
from pytest import approx

from harness import SYSCALL_EVENT, spooled, wait_until, workload


def hang_up(recorder):
    before = recorder.stderr.count("reloaded")
    recorder.signal(signal.SIGHUP)
    wait_until(lambda: recorder.stderr.count("reloaded") > before, "a reload")


def produced_under_reloads(agent, config, argv):
    """Each reload changes the group of the calls."""
    settings = itertools.cycle(f"event = {SYSCALL_EVENT}\ncall-graph = {mode}\n"
                               for mode in ("fp", "none"))
    config.write_text(next(settings))
    shell = agent.processes.start(["sh", "-c", 'echo ready; read line; "$@"; echo done; read line',
                                   "sh", *argv], stdin=PIPE)
    shell.wait_for("ready", "stdout")
    recorder = agent.start_recording("--config", config, "-m", 4096, "-p", shell.pid)
    shell.open_gate()
    while "done" not in shell.stdout:
        config.write_text(next(settings))
        hang_up(recorder)
    recorder.stop()
    return (spooled.totals(agent) + spooled.totals(agent, "lost_events"))[SYSCALL_EVENT]


# With many calls in a row, the instant of some reloads falls inside one.
@pytest.mark.parametrize("rounds, children, calls", [(100, 30, 20), (100, 1, 20), (60, 1, 4000)])
def test_reloads_count_each_call_of_short_lived_children_once(agent, tracefs, tmp_path, rounds,
                                                              children, calls):
    argv = workload("forked_calls", rounds, children, calls)
    assert produced_under_reloads(agent, tmp_path / "agent.ini", argv) == rounds * children * calls


def test_a_process_that_ends_just_after_a_reload_keeps_its_names(agent, collector, tracefs,
                                                                 tmp_path):
    """The next stream reads /proc some milliseconds after it has taken over."""
    loop = ["sh", "-c", 'for i in $(seq 60); do "$@"; done', "sh",
            *workload("syscalls", 20, 1, 0.001)]
    assert produced_under_reloads(agent, tmp_path / "agent.ini", loop) == 1200
    agent.flush(collector)
    assert collector.samples_by("comm") == {"syscalls": 1200}
    assert "[unknown]" not in collector.samples_by("dso")


def test_a_group_read_starts_counting_at_the_reload(agent, tmp_path):
    """The new counters run for 20 ms or more of a busy thread's time before they take over."""
    config = tmp_path / "agent.ini"
    config.write_text("[labels]\nv = 0\n")
    recorder = agent.start_recording("--config", config, "-c", 500_000, "-e",
                                     "{cpu-clock,task-clock}:S", command=workload("split", 600))
    if "before Linux 6.12" in recorder.stderr:
        pytest.skip("needs inherited group reads: Linux 6.12")
    for version in range(1, 13):
        config.write_text(f"[labels]\nv = {version}\n")
        hang_up(recorder)
    recorder.stop()
    expected = spooled.totals(agent)["cpu-clock"] * 500_000
    periods = spooled.totals(agent, "period")
    assert periods["cpu-clock"] == approx(expected, rel=0.2)
    assert periods["task-clock"] == approx(expected, rel=0.2)


def test_a_reload_that_changes_nothing_starts_no_stream(agent, processes, tmp_path):
    config = tmp_path / "agent.ini"
    config.write_text("frequency = 199\n[labels]\nv = 1\n")
    recorder = agent.start_recording("--config", config, command=["sleep", "600"])
    for text in ("frequency = 199\n[labels]\nv = 1\n",
                 "# the same\nlabel = v=1\n[cpu]\nevent = cpu-clock\nfrequency = 199\n",
                 "frequency = 199\n[labels]\nv = 2\n",
                 "frequency = 199\nchunk-seconds = 5\n[labels]\nv = 2\n",
                 "frequency = 199\nchunk-seconds = 5\n[labels]\nv = 2\n"):
        config.write_text(text)
        hang_up(recorder)
    recorder.stop()
    streams = [(e["labels"]["v"], e["cut_ns"]) for e in spooled.envelopes(agent) if e["last"]]
    assert streams == [("1", 10**10), ("2", 10**10), ("2", 5 * 10**9)]
