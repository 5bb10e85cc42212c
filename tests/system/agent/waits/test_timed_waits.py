"""The waits that BPF times, against the kernel's own accounts of known workloads."""

import contextlib
import os
import re
import signal
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE

import pytest
from pytest import approx

from harness import machine, spooled, wait_until, workload

MS = 10**6
WAITS = "offcpu-time"
CUTS = "--chunk-seconds", 0.25


@pytest.fixture(autouse=True)
def rights():
    machine.require_root("BPF")


@dataclass
class Thread:
    """What /proc says of a thread that sleeps."""
    tid: str
    sleeps: int
    turns: int  # on a CPU
    runqueue_ns: int


def threads_of(pid):
    threads = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        if task.name == str(pid):
            continue
        wait_until(lambda: "pause" in (task / "wchan").read_text(), "a pause")
        _, delay, turns = map(int, (task / "schedstat").read_text().split())
        sleeps = re.search(r"\nvoluntary_ctxt_switches:\s+(\d+)", (task / "status").read_text())
        threads.append(Thread(task.name, int(sleeps[1]), turns, delay))
    return sorted(threads, key=lambda thread: int(thread.tid))


def play(agent, scene, rounds, *options, meanwhile=None, enter=None):
    """Returns the scene's threads, which were born in the recording and sleep at its end."""
    process = agent.processes.start_gated(workload("switches", scene, rounds))
    if enter:
        enter(process.pid)
    target = [] if "--cgroup" in options else ["-p", process.pid]
    recorder = agent.start_recording("--trace-offcpu", *options, *target)
    process.popen.stdin.write(b"\n")
    process.popen.stdin.flush()
    if meanwhile:
        meanwhile(recorder)
    process.wait_for("^done", "stdout")
    threads = threads_of(process.pid)
    recorder.stop()
    process.kill()
    return threads


def waits_of(agent):
    return [sample for sample in spooled.records(agent, "SAMPLE") if sample["event"] == WAITS]


def own(waits, thread, state):
    return [wait for wait in waits if wait["tid"] == thread.tid and wait["state"] == state]


def count(waits):
    return sum(int(wait.get("summed", 1)) for wait in waits if "goes_on" not in wait)


def total(waits):
    return sum(int(wait["period"]) for wait in waits)


def under(collector, **selection):
    return Counter({row["symbol"]: row["total"] for row in
                    collector.report(event=WAITS, by="symbol", **selection)["rows"]})


@pytest.mark.parametrize("call_graph", ["auto", "fp", "dwarf"])
def test_a_flood_of_switches_is_summed_exactly(agent, collector, call_graph):
    server, player = play(agent, "rally", 30_000, "--call-graph", call_graph, *CUTS)
    waits = waits_of(agent)
    assert not +spooled.totals(agent, "lost_events")
    for thread in server, player:
        # The main thread, on another CPU, can end a sleep before it has begun.
        assert 0 <= thread.sleeps - count(own(waits, thread, "asleep")) <= 2
        assert count(own(waits, thread, "runqueue")) == thread.turns
        # The kernel's account starts a little later, and ends before the switch.
        assert 0.98 * thread.runqueue_ns < total(own(waits, thread, "runqueue")) < (
            1.02 * thread.runqueue_ns + 20_000 * thread.turns)
    summed = [wait for wait in waits if "summed" in wait]
    assert count(summed) > 0.9 * count(waits) > 5 * len(waits)
    assert all(int(wait["period"]) < 10 * MS * int(wait["summed"]) for wait in summed)
    assert all(int(wait["elapsed"]) < 300 * MS for wait in summed)
    assert count(wait for wait in own(summed, player, "asleep")
                 if wait["waker"] == "server") > 0.9 * player.sleeps

    agent.flush(collector)
    naps = [wait for wait in own(waits, server, "asleep") if wait.get("waker") == "[interrupt]"]
    assert sum(int(wait["elapsed"]) >= 19 * MS for wait in naps) in (3, 4)  # one may be preempted
    times = under(collector, match='comm="server"')
    if call_graph != "fp":  # frame pointers skip the caller of a function of libc
        stack = naps[0]["callchain"]
        assert times["rare_nap"] >= total(wait for wait in waits if wait.get("callchain") == stack)
        assert times["often"] > 0
    assert times["do_nanosleep"] >= sum(int(wait["elapsed"]) for wait in naps)
    assert not [name for name in times if "bpf" in name]


BUSY_PYTHON = """
import os, time
def rally(rounds):
    for _ in range(rounds):
        os.write(there[1], b"x")
        os.read(back[0], 1)
def rare_nap():
    time.sleep(0.02)
there, back = os.pipe(), os.pipe()
if not os.fork():
    os.close(there[1])
    while os.read(there[0], 1):
        os.write(back[1], b"x")
    os._exit(0)
print("ready", flush=True)
os.read(0, 1)
for _ in range(3):
    rally(3000)
    rare_nap()
"""


def test_a_stack_that_is_taken_after_its_wait_has_managed_frames(agent, collector):
    python = agent.processes.start(["/usr/bin/python3", "-c", BUSY_PYTHON], stdin=PIPE)
    python.wait_for("ready", "stdout")
    recorder = agent.start_recording("--trace-offcpu", "-p", python.pid)
    python.open_gate().wait()
    recorder.wait()
    assert count(wait for wait in waits_of(agent) if "summed" in wait) > 3000
    agent.flush(collector)
    times = {name.split()[0]: time for name, time in under(collector).items()}
    assert times["rare_nap"] >= 2 * 19 * MS and times["rally"] > 0


def test_a_quiet_program_has_each_wait_with_its_waker(agent):
    woken, waker = play(agent, "wakers", 10)
    waits = waits_of(agent)
    assert not [wait for wait in waits if "summed" in wait]
    wakers = Counter((wait.get("waker"), wait.get("waker_tid"))
                     for wait in own(waits, woken, "asleep"))
    assert 8 <= wakers["[interrupt]", None] <= 10
    # A thread that was slow to run finds its byte or its packet, and does not sleep.
    assert wakers["waker", waker.tid] >= woken.sleeps - 12 > 0


def test_reloads_lose_no_sums(agent, tmp_path):
    config = tmp_path / "agent.ini"
    config.write_text("call-graph = auto\n")

    def reload(recorder):
        for before, mode in enumerate(("fp", "auto")):
            config.write_text(f"call-graph = {mode}\n")
            recorder.signal(signal.SIGHUP)
            wait_until(lambda: recorder.stderr.count("reloaded") > before, "a reload")

    threads = play(agent, "rally", 150_000, "--config", config, meanwhile=reload)
    waits = waits_of(agent)
    assert len({envelope["stream"] for envelope in spooled.envelopes(agent)}) == 3
    for thread in threads:
        assert count(own(waits, thread, "runqueue")) == thread.turns


def test_stock_perf_adds_up_sums_although_they_are_late(lab, agent, collector, perf):
    def read(*files):
        return sum(sample.period for file in files for sample in perf.script(file)
                   if sample.event == WAITS)

    agent.record("--trace-offcpu", command=workload("switches", "rally", 4000))
    waits = waits_of(agent)
    assert any("summed" in wait for wait in waits)
    assert read(*agent.chunks()) == total(waits)
    agent.flush(collector)
    assert collector.report(event=WAITS)["period"] == total(waits)
    assert read(collector.download(lab.directory / "perf.data")) == total(waits)


def test_threads_that_exit_send_their_sums(agent):
    agent.record("--trace-offcpu", command=workload("switches", "rally", 4000))
    turns = Counter()
    for wait in waits_of(agent):
        turns[wait["tid"]] += count([wait]) * (wait["state"] == "runqueue")
    assert [4000 <= turns[tid] < 4400 for tid in sorted(turns, key=int)] == [False, True, True]


def test_a_cgroup_has_only_its_own_threads(agent, cgroup):
    stranger = agent.processes.start(workload("sleeper", 100_000, 0.001))
    threads = play(agent, "rally", 20_000, "--cgroup", cgroup.name, enter=cgroup.add)
    waits = waits_of(agent)
    pids = {wait["pid"] for wait in waits}
    assert len(pids) == 1 and str(stranger.pid) not in pids
    assert {wait["cgroup"] for wait in waits} == {str(cgroup.path.stat().st_ino)}
    for thread in threads:
        assert count(own(waits, thread, "runqueue")) == thread.turns


@contextlib.contextmanager
def quota(percent):
    root = Path("/sys/fs/cgroup")
    controllers = root / "cgroup.subtree_control"
    if (root / "cpu/cpu.cfs_quota_us").exists():
        root, limit = root / "cpu", "cpu.cfs_quota_us"
    elif controllers.exists() and "cpu" in controllers.read_text().split():
        limit = "cpu.max"
    else:
        pytest.skip("needs the cpu controller of cgroups")
    path = Path(tempfile.mkdtemp(prefix="perfleet-test-", dir=root))
    try:
        (path / limit).write_text(str(percent * 1000))
        yield path
    finally:
        for pid in (path / "cgroup.procs").read_text().split():
            os.kill(int(pid), signal.SIGKILL)
        wait_until(lambda: not (path / "cgroup.procs").read_text(), "an empty cgroup")
        path.rmdir()


def throttled_ns(cgroup):
    stat = dict(line.split() for line in (cgroup / "cpu.stat").read_text().splitlines())
    return int(stat.get("throttled_time") or int(stat["throttled_usec"]) * 1000)


def test_time_throttled_is_that_of_the_cgroup(agent):
    with quota(10) as cgroup:
        threads = play(agent, "spin", 30, *CUTS,
                       enter=lambda pid: (cgroup / "cgroup.procs").write_text(str(pid)))
        throttled = throttled_ns(cgroup)
    waits = waits_of(agent)
    times = [total(own(waits, thread, "throttled")) for thread in threads]
    # The thread that is done last has sat out every throttle, but for the end of the workload's.
    assert 0.7 * throttled < max(times) < 1.01 * throttled
    for thread, time in zip(threads, times):
        assert total(own(waits, thread, "runqueue")) + time == approx(thread.runqueue_ns, rel=0.02)


def test_a_full_ring_counts_as_loss(agent):
    sleeper = agent.processes.start_gated(workload("switches", "wakers", 40))
    recorder = agent.start_recording("--trace-offcpu", "--call-graph", "fp", "-m", 1, "-p",
                                     sleeper.pid)
    with recorder.frozen():
        sleeper.open_gate().wait_for("^done", "stdout")
    recorder.stop()
    assert spooled.totals(agent, "lost_events")[WAITS] > 200


def test_threads_and_wakers_have_the_numbers_of_the_agents_namespace(agent):
    agent.processes.run(["unshare", "--pid", "--fork", "--mount-proc", agent.program, "record",
                         "--spool", agent.spool, "--trace-offcpu", "--",
                         *workload("switches", "wakers", 3)])
    waits = waits_of(agent)
    tids = {fork["tid"] for fork in spooled.records(agent, "FORK")}
    assert len(tids) == 2 and all(int(tid) < 100 for tid in tids)
    assert tids <= {wait["tid"] for wait in waits}
    assert tids <= {wait.get("waker_tid") for wait in waits}
