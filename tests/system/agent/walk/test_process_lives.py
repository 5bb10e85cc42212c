"""A process keeps its callers and its runtime's frames through exec, daemons and rarer lives."""

import os
import platform
import sys
from subprocess import PIPE

import pytest

from harness import ROOT, SYSCALL_EVENT, machine, wait_until, workload
from harness.elf import build_c
from harness.live_recording import LiveRecording
from harness.rounds import Rounds
from harness.runtimes import DEBIAN, functions, only, program, read_profile, record, record_running

pytestmark = pytest.mark.usefixtures("root")

FAST = ["-F", 499]
SPIN = """
import ctypes, os, sys, threading, time
def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(1000): pass
"""


def python(script, *arguments):
    return [sys.executable, "-S", "-c", SPIN + script, *arguments]


def spins(stack):
    return "spin" in functions(only("python", stack))


def test_a_program_that_a_bound_process_runs_before_its_first_sample(lab):
    """A runtime is bound ahead of its samples, so the next program inherits the wrong space."""
    profile = record(lab, python("time.sleep(1.5); os.execv(sys.argv[1], sys.argv[1:])",
                                 *workload("scenes", 0.5, "plain")), "-F", 49)
    in_work = profile.count(lambda stack: "work" in functions(stack))
    assert 10 < in_work <= profile.count(lambda stack: "scene_plain" in functions(stack))


def test_a_process_whose_first_thread_has_ended(lab):
    process = lab.processes.start(python("""
def work():
    time.sleep(0.3); print("ready", flush=True); spin(600)
threading.Thread(target=work).start()
ctypes.CDLL(None).pthread_exit(0)"""))
    process.wait_for("ready", "stdout")
    assert record_running(lab, process.pid, *FAST).share(spins) > 0.95


def test_the_short_workers_of_a_daemon_that_is_never_sampled(lab):
    rounds = Rounds(lab, python("""
done, held = os.pipe()
if os.fork():
    os.close(held); os.read(done, 1); os._exit(0)
if os.fork():
    os._exit(0)
while count := print("ready", flush=True) or sys.stdin.readline():
    for _ in range(int(count)):
        if not os.fork():
            spin(0.025); os._exit(0)
        os.wait()"""), "-F", 97, first=1)
    rounds.run(40)
    assert rounds.finish().share(lambda stack: only("python", stack)) > 0.8


def test_an_unknown_runtime_in_the_process_leaves_the_known_one(lab):
    library = build_c(lab.directory / "libjvm.so", "long gHotSpotVMStructs;", "-shared")
    recording = LiveRecording(lab, *FAST,
                              command=python("ctypes.CDLL(sys.argv[1]); spin(600)", library))
    profile = recording.stop_when(lambda profile: profile.count(spins) >= 300)
    runtimes = profile.collector.hosts()["alpha"]["status"]["stacks"]["runtimes"]
    assert {runtime["name"]: bool(runtime["problem"]) for runtime in runtimes} == {
        "CPython": False, "HotSpot": True}


@pytest.mark.parametrize("calls, period, all_walked", [(2000, 10, True), (300_000, 3000, False)])
def test_a_tracepoint_with_a_longer_period(lab, collector, agent, tracefs, calls, period,
                                           all_walked):
    """Both functions call from the same sp, and each for a known number of periods. Nothing drains
    the ring meanwhile, and it could not hold a walk of every hit."""
    process = lab.processes.start(["taskset", "1", *python(f"""
def first(count):
    for _ in range(count): os.getsid(0)
def second(count):
    for _ in range(count): os.getsid(0)
print("ready", flush=True); sys.stdin.read(1)
first({calls // 2}); second({calls // 2})
print("done", flush=True); sys.stdin.read(1)""")], stdin=PIPE)
    process.wait_for("ready", "stdout")
    recorder = agent.start_recording("-c", period, "-e", SYSCALL_EVENT, "-m", "8M", "-p",
                                     process.pid, to=collector)
    with recorder.frozen():
        process.open_gate().wait_for("done", "stdout")
    recorder.stop()
    profile = read_profile(collector)
    named = [profile.count(lambda stack: name in functions(stack)) for name in ("first", "second")]
    assert profile.samples == calls // period
    assert 0 < named[0] <= profile.samples / 2 >= named[1]
    assert profile.cut_share >= 1 - sum(named) / profile.samples - 1e-9
    assert profile.share(lambda stack: functions(stack)[0] == "_start") == 1
    assert (sum(named) == profile.samples) == all_walked
    assert all_walked or "with -c 1" in " ".join(collector.report()["warnings"])


@pytest.fixture(scope="module")
def probed_library(module_lab):
    """A library with the function probed(), and the events of its entry and return."""
    machine.require_tracepoint(SYSCALL_EVENT)
    if not (machine.TRACEFS / "uprobe_events").exists():
        pytest.skip("needs uprobes")
    library = build_c(module_lab.directory / "probed.so", "int probed(int x) { return x + 1; }",
                      "-shared")
    group = f"perfleet_test_{os.getpid()}"
    module_lab.processes.run(["perf", "probe", "-x", library, "-a", f"{group}:entry=probed",
                              "-a", f"{group}:exit=probed%return"])
    yield library, {"entry": f"{group}:entry", "exit": f"{group}:exit__return"}
    module_lab.processes.run(["perf", "probe", "-d", f"{group}:*"])


@pytest.mark.parametrize("place, period", [("entry", 1), ("entry", 10), ("exit", 1)])
def test_a_uprobe(lab, collector, agent, probed_library, place, period):
    library, events = probed_library
    process = lab.processes.start(["taskset", "1", *python("""
probed = ctypes.CDLL(sys.argv[1]).probed
def caller():
    for _ in range(50): probed(1)
print("ready", flush=True); sys.stdin.read(1)
caller(); print("done", flush=True); sys.stdin.read(1)""", library)], stdin=PIPE)
    process.wait_for("ready", "stdout")
    recorder = agent.start_recording("-c", period, "-e", events[place], "-p", process.pid,
                                     to=collector)
    process.open_gate().wait_for("done", "stdout")
    recorder.stop()
    profile = read_profile(collector)
    (stack, samples), = profile.stacks.items()
    assert (samples, profile.cut_share) == (50 // period, 0)
    assert functions(only("python", stack)) == ("<module>", "caller")
    assert stack[0].function == "_start" and (stack[-1].function == "probed") == (place == "entry")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
def test_the_first_process_of_a_runtime_gets_whole_stacks_while_it_runs(agent, collector):
    """Unlike those of record(), this agent has seen nothing of the runtime, and is not favoured."""
    def is_whole(stack):
        return functions(stack)[0] == "_start" and "hot" in functions(stack)

    recorder = agent.start_recording("--chunk-seconds", 0.5, to=collector, command=[
        program(DEBIAN, "node"), ROOT / "tests/workloads/v8/steady.js", 600])
    wait_until(lambda: collector.samples() and read_profile(collector).count(is_whole) >= 20,
               "whole stacks with JavaScript")
    recorder.stop()
