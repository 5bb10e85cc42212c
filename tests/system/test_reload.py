"""SIGHUP while the target forks."""

import itertools
import signal
import time
from subprocess import PIPE

import pytest

from harness import SYSCALL_EVENT, spooled, wait_until, workload


def hang_up(recorder):
    before = recorder.stderr.count("reloaded")
    recorder.signal(signal.SIGHUP)
    wait_until(lambda: recorder.stderr.count("reloaded") > before, "a reload")


@pytest.mark.parametrize("children", [1, 30])
def test_reloads_lose_no_sample_of_short_lived_children(agent, processes, tracefs, tmp_path,
                                                        children):
    config = tmp_path / "agent.ini"
    settings = itertools.cycle(f"event = {SYSCALL_EVENT}\ncall-graph = {mode}\n"
                               for mode in ("fp", "none"))
    config.write_text(next(settings))
    calls = processes.start(["sh", "-c", 'echo ready; read line; "$@"; echo done; read line', "sh",
                             *workload("forked_calls", 100, children, 20)], stdin=PIPE)
    calls.wait_for("ready", "stdout")
    recorder = agent.start_recording("--config", config, "-p", calls.pid)
    calls.open_gate()
    while True:
        config.write_text(next(settings))
        hang_up(recorder)
        if "done" in calls.stdout:
            break
        time.sleep(0.01)
    recorder.stop()

    produced = spooled.totals(agent) + spooled.totals(agent, "lost_events")
    assert produced[SYSCALL_EVENT] == 100 * children * 20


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
