#!/usr/bin/python3
"""Measures the agent's own CPU and memory beside `perf record -g -z`, and prints a table.

Each recorder attaches with -p to the same workload, which keeps every core busy, so the kernel's
account of the recorder holds nothing else. The agent sends to a collector on loopback.
"""

import argparse
import os
import platform
import re
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from harness import Collector, Process, wait_until, workload  # noqa: E402
from harness.lab import Lab  # noqa: E402

CORES = len(os.sched_getaffinity(0))
MB = 10**6


@dataclass
class Run:
    cpu: float  # seconds, from start to exit
    recording_cpu: float  # of those, while the workload ran
    peak_rss: int
    samples: int = 0
    lost: int = 0
    missed_ticks: int = 0


@dataclass
class Case:
    name: str
    frequency: int
    idle: bool = False


CASES = [Case("99 Hz", 99), Case("10 kHz", 10000), Case("idle target", 99, idle=True)]


def cpu_seconds(pid: int) -> float:
    """Of all its threads, from the kernel's CPU clock of the process."""
    return time.clock_gettime(~pid << 3 | 2)


def peak_rss(pid: int) -> int:
    """0 once it has ended. wait4 would give at least this script's own, which exec passes on."""
    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 if found else 0


def is_settled(pid: int) -> bool:
    before = cpu_seconds(pid)
    time.sleep(0.3)
    return cpu_seconds(pid) - before < 0.001


def measure(lab: Lab, case: Case, seconds: float, start: Callable[[int], Process]) -> Run:
    target = lab.processes.start_gated(workload("split", 10 * seconds + 60, CORES))
    recorder = start(target.pid)
    wait_until(lambda: is_settled(recorder.pid), "the end of the recorder's start")
    at_start = cpu_seconds(recorder.pid)
    if not case.idle:
        target.open_gate()
    time.sleep(seconds)
    target.signal(signal.SIGSTOP)
    at_end = cpu_seconds(recorder.pid)

    peak = peak_rss(recorder.pid)
    recorder.signal(signal.SIGINT)
    while latest := peak_rss(recorder.pid):
        peak = latest
        time.sleep(0.002)
    _, status, usage = os.wait4(recorder.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, -signal.SIGINT), recorder
    target.kill()
    missed = re.search(r"missed (\d+) ticks", recorder.stderr)
    return Run(usage.ru_utime + usage.ru_stime, at_end - at_start, peak,
               missed_ticks=int(missed[1]) if missed else 0)


def run_agent(lab: Lab, collector: Collector, case: Case, seconds: float) -> Run:
    agent = lab.agent(f"host-{time.monotonic_ns()}")
    run = measure(lab, case, seconds, lambda pid: agent.start_recording(
        "-e", "cpu-clock", "-F", case.frequency, "--call-graph", "fp", "-p", pid, to=collector))
    run.samples = collector.samples(host=agent.host)
    run.lost = collector.stats(host=agent.host)["loss"]["lost_events"]
    return run


def run_perf(lab: Lab, case: Case, seconds: float) -> Run:
    """Its build-id cache is warm after the first run, as the collector's symbols are."""
    output = lab.directory / "perf.data"
    output.unlink(missing_ok=True)

    def start(pid: int) -> Process:
        perf = lab.processes.start(
            ["perf", "record", "-e", "cpu-clock", "-F", case.frequency, "-g", "-z", "-p", pid,
             "-o", output], env={"HOME": lab.directory, "PERF_CONFIG": "/dev/null"})
        wait_until(lambda: output.exists() and output.stat().st_size, "perf's header")
        return perf

    return measure(lab, case, seconds, start)


def cpu_cells(ours: list[float], theirs: list[float]) -> str:
    agent, perf = statistics.median(ours), statistics.median(theirs)
    ratio = f"{agent / perf:.2f}" if perf >= 1e-4 else "-"
    return f"{agent * 1000:.1f} ms | {perf * 1000:.1f} ms | {ratio}"


def print_table(results: dict[str, tuple[list[Run], list[Run]]]) -> None:
    print("| case | agent's CPU | perf's | ratio | agent's, while recording | perf's | ratio "
          "| agent's peak RSS | perf's | agent's samples | lost | missed ticks |")
    print("|---" * 12 + "|")
    for name, (ours, theirs) in results.items():
        print(f"| {name} | {cpu_cells([r.cpu for r in ours], [r.cpu for r in theirs])} "
              f"| {cpu_cells([r.recording_cpu for r in ours], [r.recording_cpu for r in theirs])} "
              f"| {max(r.peak_rss for r in ours) / MB:.0f} MB "
              f"| {max(r.peak_rss for r in theirs) / MB:.0f} MB "
              f"| {statistics.median_low(r.samples for r in ours):,} "
              f"| {sum(r.lost for r in ours):,} | {sum(r.missed_ticks for r in ours):,} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=21, help="of each recording")
    parser.add_argument("--runs", type=int, default=3, help="the table has their median")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory, Lab(Path(directory)) as lab:
        collector = lab.collector()
        first = Case("first run", 10000)
        cold = run_agent(lab, collector, first, 1), run_perf(lab, first, 1)
        results: dict[str, tuple[list[Run], list[Run]]] = {}
        for case in CASES * options.runs:
            ours, theirs = results.setdefault(case.name, ([], []))
            ours.append(run_agent(lab, collector, case, options.seconds))
            theirs.append(run_perf(lab, case, options.seconds))
        results["first run: 1 s at 10 kHz, symbols not yet sent"] = [cold[0]], [cold[1]]
        version = lab.processes.run(["perf", "--version"]).stdout.strip()

    print(f"{CORES} cores, Linux {platform.release()}, {version}; recordings of "
          f"{options.seconds:g} s, median of {options.runs}.\n")
    print_table(results)


if __name__ == "__main__":
    main()
