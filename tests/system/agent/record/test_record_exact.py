"""Live recordings whose truth is known to the last sample: loss, groups, sleeps and reloads."""

import re
import signal
from subprocess import PIPE

import pytest

from harness import SYSCALL_EVENT, spooled, wait_until, workload

EXIT_EVENT = SYSCALL_EVENT.replace("enter", "exit")

pytestmark = pytest.mark.usefixtures("tracefs")


def produced(agent):
    return spooled.totals(agent) + spooled.totals(agent, "lost_events")


def require_support(agent, line):
    if not any(text.startswith(line) and text.endswith("yes")
               for text in agent.run("check").stdout.splitlines()):
        pytest.skip(f"needs a kernel with {line}")


def test_a_period_counts_every_so_many(agent):
    agent.record("-c", 1, "-e", SYSCALL_EVENT, "-c", 100, "-e", EXIT_EVENT,
                 command=["taskset", "-c", "0", *workload("syscalls", 5000)])
    assert spooled.totals(agent) == {SYSCALL_EVENT: 5000, EXIT_EVENT: 50}
    assert spooled.totals(agent, "period") == {SYSCALL_EVENT: 5000, EXIT_EVENT: 5000}


def test_a_tracepoint_that_counts_time_gives_one_sample_a_hit(agent, perf):
    agent.record("-e", "sched:sched_stat_runtime", command=workload("split", 0.1))
    text = "".join(perf.read("script", chunk, "-F", "trace:period,trace").stdout
                   for chunk in agent.chunks())
    hits = re.findall(r"(\d+) comm=.* runtime=(\d+) ", text)
    assert hits and all(period == runtime for period, runtime in hits)
    assert not spooled.records(agent, "THROTTLE")


def test_what_a_stopped_agent_loses_is_counted_for_each_event(agent, processes):
    """No record follows this loss, so the kernel never writes a LOST for it."""
    require_support(agent, "exact loss")
    caller = processes.start_gated(workload("syscalls", 20000, 2))
    recorder = agent.start_recording("-m", 1, "-e", f"{SYSCALL_EVENT},{EXIT_EVENT}",
                                     "-p", caller.pid)
    recorder.freeze()
    caller.open_gate().wait()
    recorder.stop(signal.SIGCONT)

    assert produced(agent) == {SYSCALL_EVENT: 40000, EXIT_EVENT: 40000}
    assert spooled.totals(agent, "lost_events")[SYSCALL_EVENT] > 30000
    assert "raise -m" in recorder.stderr
    assert spooled.records(agent, "LOST") and not spooled.records(agent, "LOST_SAMPLES")


def test_loss_in_both_counters_and_lost_records_counts_once(agent):
    require_support(agent, "exact loss")
    agent.record("-m", 1, "--chunk-seconds", 0.05, "-e", f"{SYSCALL_EVENT},{EXIT_EVENT}",
                 command=workload("syscalls", 50000, 3))
    assert produced(agent) == {SYSCALL_EVENT: 150000, EXIT_EVENT: 150000}
    assert spooled.totals(agent, "lost_events").total() > 0


def test_a_clock_loses_only_to_a_full_ring(lab, processes):
    """At this speed the timer misses ticks, which some kernels count as loss."""
    for pages, full in ((1024, False), (32, True)):
        agent, busy = lab.agent("alpha"), processes.start_gated(workload("split", 0.3))
        recorder = agent.start_recording("-m", pages, "-f", 20000, "-e", "cpu-clock:u",
                                         "--call-graph", "fp", "-p", busy.pid)
        recorder.freeze()
        busy.open_gate().wait()
        recorder.stop(signal.SIGCONT)
        assert (spooled.totals(agent, "lost_events")["cpu-clock:u"] > 0) == full


def test_a_process_whose_mappings_were_lost_is_named_again(agent, processes, perf):
    calls, split = workload("syscalls", 1000), workload("split", 600)
    script = 'echo ready; read line; "$0" "$1"; exec "$2" --gate "$3"'
    shell = processes.start(["taskset", "-c", "0", "sh", "-c", script, *calls, *split], stdin=PIPE)
    shell.wait_for("^ready$", "stdout")
    recorder = agent.start_recording("-m", 1, "--chunk-seconds", 0.3, "-e", SYSCALL_EVENT,
                                     "-e", "cpu-clock/freq=99/u", "-p", shell.pid)
    recorder.freeze()
    shell.open_gate().wait_for("ready\nready", "stdout")
    recorder.signal(signal.SIGCONT)
    shell.open_gate()
    wait_until(lambda: spooled.totals(agent)["cpu-clock/freq=99/u"] > 50, "samples")
    wait_until(lambda: any(perf.samples_by(chunk, "comm,sym", quiet=False)["split", "heavy_work"]
                           for chunk in agent.chunks()[1:][-1:]), "names in the newest chunk")
    recorder.stop()


def test_a_group_read_gives_each_member_its_count(agent):
    require_support(agent, "{A,B}:S")
    agent.record("-c", 10, "-e", f"{{{EXIT_EVENT},{SYSCALL_EVENT}}}:S", "--chunk-bytes", "32K",
                 command=["taskset", "-c", "0", *workload("syscalls", 5000)])
    assert len(agent.chunks()) > 2
    assert spooled.totals(agent) == {EXIT_EVENT: 500, SYSCALL_EVENT: 500}
    assert spooled.totals(agent, "period") == {EXIT_EVENT: 5000, SYSCALL_EVENT: 5000}


def test_a_group_read_counts_its_loss_while_its_threads_live(agent):
    require_support(agent, "{A,B}:S")
    script = '"$@"; sleep 600 & sleep 0.2; echo done; wait'
    recorder = agent.start_recording(
        "-m", 1, "-c", 1, "-e", f"{{{EXIT_EVENT},{SYSCALL_EVENT}}}:S",
        command=["taskset", "-c", "0", "sh", "-c", script, "sh", *workload("syscalls", 50000, 2)])
    recorder.wait_for("done", "stdout")
    recorder.stop()
    assert produced(agent)[EXIT_EVENT] == 100000


def test_a_group_read_counts_loss_that_no_record_follows(agent):
    require_support(agent, "{A,B}:S")
    script = 'sleep 600 & read line; "$@"; echo done; wait'
    recorder = agent.start_recording(
        "-m", 1, "-c", 1, "-e", f"{{{EXIT_EVENT},{SYSCALL_EVENT}}}:S", stdin=PIPE,
        command=["sh", "-c", script, "sh", *workload("syscalls", 20000, 2)])
    recorder.freeze()
    recorder.open_gate().wait_for("done", "stdout")
    recorder.signal(signal.SIGTERM)
    recorder.stop(signal.SIGCONT)
    assert produced(agent)[EXIT_EVENT] == 40000


def test_sleeps_count_in_full_across_cuts(agent):
    result = agent.record("-f", 1000, "-e", "cpu-clock:u", "--trace-offcpu", "--chunk-seconds", 0.1,
                          command=workload("sleeper", 2, 0.35))
    slept = int(result.stdout.split()[-1])
    longest = sorted(int(s["elapsed"]) for s in spooled.records(agent, "SAMPLE")
                     if s["event"] == "offcpu-time" and "goes_on" not in s)[-2:]
    assert min(longest) > 0.34e9
    assert spooled.totals(agent, "period")["offcpu-time"] > 0.98 * slept


def test_deferred_stacks_are_joined(agent, perf):
    require_support(agent, "--defer-callchains")
    agent.record("--defer-callchains", "-e", SYSCALL_EVENT, "--chunk-bytes", "32K",
                 command=workload("syscalls", 500))
    stacks = "".join(perf.read("script", chunk, "-F", "ip,sym").stdout for chunk in agent.chunks())
    assert spooled.totals(agent) == {SYSCALL_EVENT: 500}
    assert stacks.count(" main\n") == 500


def reload(recorder, config, text, answer):
    before = recorder.stderr.count(answer)
    config.write_text(text)
    recorder.signal(signal.SIGHUP)
    wait_until(lambda: recorder.stderr.count(answer) > before, answer)


@pytest.mark.parametrize("target", ["pid", "command", "cgroup"])
def test_reloads_leave_no_gap_and_count_nothing_twice(agent, processes, tmp_path, request, target):
    config = tmp_path / "agent.ini"
    calls = f"[calls]\nevent = {SYSCALL_EVENT}\n"
    clock = "[cpu]\nevent = cpu-clock:u\nfrequency = {}\n"
    config.write_text(calls + clock.format(100))
    # The shell outlives the calls, and its child is known only from the records.
    argv = ["sh", "-c", 'echo ready; read line; "$@"; echo done; read line', "sh",
            *workload("syscalls", 5000, 2, 0.0001)]
    if target == "command":
        recorder = shell = agent.start_recording("--config", config, command=argv, stdin=PIPE)
    else:
        shell = processes.start(argv, stdin=PIPE)
        shell.wait_for("ready", "stdout")
        args = ("-p", shell.pid)
        if target == "cgroup":
            cgroup = request.getfixturevalue("cgroup")
            cgroup.add(shell.pid)
            args = ("--cgroup", cgroup.path)
        recorder = agent.start_recording("--config", config, *args)
    shell.open_gate()

    reload(recorder, config, calls + clock.format(2000), "reloaded")
    reload(recorder, config, "[calls]\nevent = no-such-event\n", "keeping the old settings")
    reload(recorder, config, calls + "[pmu]\nevent = cs,software/config=999/\n", "keeping the old")
    reload(recorder, config, "label = v=2\n" + clock.format(3000) + calls, "reloaded")
    shell.wait_for("done", "stdout")
    recorder.stop()

    assert produced(agent)[SYSCALL_EVENT] == 10000
    ends = [envelope for envelope in spooled.envelopes(agent) if envelope["last"]]
    assert [spooled.speeds(e)["cpu-clock:u"] for e in ends] == ["100 Hz", "2000 Hz", "3000 Hz"]
    assert [e["labels"] for e in ends] == [{}, {}, {"v": "2"}]
    assert [e["origin"]["perf_ns"] for e in ends[1:]] == [e["end_ns"] + 1 for e in ends[:-1]]


def test_a_reload_reaches_children_that_run_already(agent, tmp_path):
    config = tmp_path / "agent.ini"
    config.write_text("event = cpu-clock:u\n")
    calls, count = workload("syscalls", 700)
    recorder = agent.start_recording("--config", config, stdin=PIPE,
                                     command=["sh", "-c", '"$@"; :', "sh", calls, "--gate", count])
    recorder.wait_for("ready", "stdout")
    reload(recorder, config, f"event = {SYSCALL_EVENT}\n", "reloaded")
    recorder.open_gate().wait()
    assert spooled.totals(agent)[SYSCALL_EVENT] == 700
