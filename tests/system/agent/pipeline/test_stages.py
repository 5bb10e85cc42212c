"""Group reads, deferred callchains and off-CPU time of real workloads, across many cuts."""

import re
import time
from collections import Counter
from subprocess import PIPE

import pytest

from harness import SYSCALL_EVENT, wait_until, workload

SMALL_CHUNKS = ["--chunk-seconds", 0.25, "--chunk-bytes", "32K"]
EXIT_EVENT = "syscalls:sys_exit_getsid"


def totals(collector):
    return {event["name"]: (event["samples"], event["period"])
            for event in collector.stats()["events"] if event["samples"]}


def perf_totals(perf, files):
    samples, periods = Counter(), Counter()
    for file in files:
        for sample in perf.script(file):
            samples[sample.event] += 1
            periods[sample.event] += sample.period
    return {event: (samples[event], periods[event]) for event in samples}


def deliver_and_compare(agent, collector, perf, download):
    """Stock perf reads the API's totals from the chunks one by one, and from the download."""
    assert len(agent.chunks()) > 2
    in_chunks = perf_totals(perf, agent.chunks())
    agent.flush(collector)
    assert totals(collector) == in_chunks
    assert perf_totals(perf, [collector.download(download)]) == in_chunks
    return in_chunks


def under(collector, function, event, column="total"):
    rows = collector.report(event=event, by="symbol")["rows"]
    return sum(row[column] for row in rows if row["symbol"] == function)


def test_every_chunk_opens_alone_with_its_symbols(agent, perf):
    agent.record("-F", 999, "-e", "cpu-clock:u", "--chunk-bytes", "32K",
                 command=workload("late", 0.3))
    counts = Counter()
    for chunk in agent.chunks():
        if perf.stats(chunk)["SAMPLE"]:
            counts += perf.samples_by(chunk, "comm,sym")
    assert len(agent.chunks()) > 2
    assert {comm for comm, _ in counts} <= {"late", "late-thread", "late-child"}
    for key in ("late", "main_work"), ("late-thread", "thread_work"), ("late-child", "child_work"):
        assert counts[key] > sum(counts.values()) / 6


@pytest.mark.parametrize("threads", [1, 3])
def test_group_read_periods_are_the_counts(lab, agent, collector, perf, tracefs, threads):
    calls = 600 // threads
    process = agent.record("-c", 1, "-e", f"{{{SYSCALL_EVENT},{EXIT_EVENT}}}:S", *SMALL_CHUNKS,
                           command=workload("syscalls", calls, threads), status=None)
    if process.returncode and "6.12" in process.stderr:
        pytest.skip("needs Linux 6.12, for group reads of inherited events")
    process.wait()

    found = deliver_and_compare(agent, collector, perf, lab.directory / "perf.data")
    assert found[SYSCALL_EVENT] == (calls * threads, calls * threads)
    # A thread's last return on each CPU comes after the last sample that could read it.
    cpus = len(collector.report(event=SYSCALL_EVENT, by="tid,cpu")["rows"])
    assert calls * threads - cpus - threads <= found[EXIT_EVENT][1] < calls * threads


def skip_unless_deferred(process):
    if "defer" in process.stderr:
        pytest.skip("needs Linux 6.19, for deferred callchains")


def test_deferred_stacks_reach_every_sample(lab, agent, collector, perf, tracefs):
    calls = 500
    skip_unless_deferred(agent.record("--defer-callchains", "-e", SYSCALL_EVENT, *SMALL_CHUNKS,
                                      command=workload("syscalls", calls, 2)))
    found = deliver_and_compare(agent, collector, perf, lab.directory / "perf.data")
    assert found == {SYSCALL_EVENT: (2 * calls, 2 * calls)}
    assert under(collector, "syscall", SYSCALL_EVENT) == 2 * calls
    stacks = perf.read("script", lab.directory / "perf.data", "-F", "ip,dso").stdout
    assert sum("libc.so" in stack for stack in stacks.split("\n\n")) == 2 * calls


@pytest.mark.parametrize("deferred", [False, True])
def test_sleeps_count_once_across_cuts(lab, agent, collector, perf, tracefs, deferred):
    options = ["-f", 1000, "-e", "cpu-clock", "-e", "sched:sched_switch", "--trace-offcpu"]
    process = agent.start_recording(*["--defer-callchains"] * deferred, *options, *SMALL_CHUNKS,
                                    command=workload("sleeper", "--gate", 2, 0.4), stdin=PIPE)
    # However long the agent is held up, the naps bring one more cut.
    wait_until(agent.chunks, "a first cut")
    process.open_gate().wait()
    if deferred:
        skip_unless_deferred(process)
    slept_ns = int(re.search(r"slept (\d+)", process.stdout)[1])

    deliver_and_compare(agent, collector, perf, lab.directory / "perf.data")
    assert 0.79e9 < under(collector, "take_nap", "offcpu-time") <= slept_ns
    assert under(collector, "take_nap", "sched:sched_switch") >= 2
    assert collector.samples(event="offcpu-time", min_period="390ms") >= 2


def test_sleep_at_the_end_counts_until_then(processes, agent, collector, tracefs):
    sleeper = processes.start_gated(workload("sleeper", 1, 1000))
    recorder = agent.start_recording("--trace-offcpu", "-p", sleeper.pid, *SMALL_CHUNKS,
                                     to=collector)
    sleeper.open_gate()

    def chunks():
        return collector.hosts().get("alpha", {}).get("chunks", 0)

    wait_until(lambda: chunks() and totals(collector).get("offcpu-time")
               and under(collector, "take_nap", "offcpu-time"), "the nap")
    asleep_at = time.monotonic()
    seen = chunks()
    wait_until(lambda: chunks() > seen + 2, "more cuts")
    least_ns = (time.monotonic() - asleep_at) * 1e9
    recorder.stop()
    assert under(collector, "take_nap", "offcpu-time") >= least_ns
