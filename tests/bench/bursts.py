#!/usr/bin/python3
"""Measures how punctually an agent starts a burst, what its default budget grants, and the prices
of hits and switches with which the budget counts.

A price is the CPU time that recording adds to a fixed piece of work, at a period so long that it
takes almost no sample. It is the least of some runs.
"""

import argparse
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from subprocess import PIPE
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from agent_overhead import cpu_seconds  # noqa: E402
from harness import SYSCALL_EVENT, Collector, wait_until, workload  # noqa: E402
from harness.lab import Lab  # noqa: E402
from harness.orders import order  # noqa: E402

OFFCPU = {"events": ["offcpu-time"]}
BURSTS: list[tuple[str, Sequence[object], list[Any]]] = [
    ("999 Hz, one busy thread", ["split", 600], [{"frequency": 999}]),
    ("999 Hz and off-CPU, one busy thread", ["split", 600], [{"frequency": 999}, OFFCPU]),
    ("999 Hz and off-CPU, two busy threads", ["split", 600, 2], [{"frequency": 999}, OFFCPU]),
    ("999 Hz and off-CPU, 1,000 sleeps a second", ["syscalls", 10**9, 2, 0.002],
     [{"frequency": 999}, OFFCPU]),
    ("20,000 Hz, one busy thread", ["split", 600], [{"frequency": 20000}]),
    ("a tracepoint with 15,000 hits a second", ["syscalls", 10**9, 1, 0.000001],
     [{"events": [SYSCALL_EVENT]}]),
    ("off-CPU, a flood of switches", ["switches", "rally", 10**9], [OFFCPU]),
]


def ms_between(earlier: str, later: str) -> float:
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds() * 1000


def run_burst(lab: Lab, collector: Collector, argv: Sequence[object], groups: list[Any],
              seconds: float) -> str:
    host = lab.new_directory("host").name
    program = lab.processes.start(workload(*argv))
    recorder = lab.agent(host).start_recording("-p", program.pid, "--chunk-seconds", 1,
                                               "--allow-remote", "tracepoints", to=collector)
    wait_until(lambda: host in collector.hosts())
    before = cpu_seconds(recorder.pid)
    burst = order(collector, host=[host], groups=groups, seconds=seconds)
    recorder.wait_for(" records ")
    to_start = cpu_seconds(recorder.pid) - before
    recorder.wait_for("has ended")
    program.kill()
    recorder.wait()
    [row] = collector.get(f"bursts/{burst['id']}").json()["hosts"]
    lost = sum(event["lost_events"] for event in collector.stats(host=host)["events"])
    return (f"{to_start * 1000:.0f} ms | {ms_between(burst['start'], row['started']):.1f} ms | "
            f"{ms_between(burst['end'], row['ended']):.1f} ms | {lost} | {row['reason'] or ''}")


def work_seconds(lab: Lab, argv: Sequence[object], flags: Sequence[object]) -> float:
    shell = lab.processes.start(["sh", "-c", 'read line; exec "$@"', "sh", *argv], stdin=PIPE)
    recorder = lab.agent("price").start_recording(*flags, "-p", shell.pid)
    time.sleep(0.1)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    shell.open_gate().wait()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    recorder.wait()
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def print_prices(lab: Lab, runs: int) -> None:
    probed = shutil.copy(workload("probed")[0], lab.directory)
    rarely = ["-c", 10**8, "-e"]
    print("\n| hit | CPU time |\n|---|---|")
    for name, count, argv, flags in [
            ("a tracepoint", 10**6, workload("syscalls", 10**6), [*rarely, SYSCALL_EVENT]),
            ("uprobe:", 10**5, [probed, "work=100000"], [*rarely, f"uprobe:{probed}:work"]),
            ("latency:", 10**5, [probed, "work=100000"], [*rarely, f"latency:{probed}:work"]),
            ("a context switch", 10**5, workload("switches", "rally", 50000), ["--trace-offcpu"])]:
        plain, recorded = (min(work_seconds(lab, argv, these) for _ in range(runs))
                           for these in ([], flags))
        print(f"| {name} | {(recorded - plain) / count * 1e6:.2f} µs |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="of each burst")
    parser.add_argument("--runs", type=int, default=3, help="for each price")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
        collector = lab.collector()
        print("| burst | agent's CPU up to the start | start late | end late | lost | reason |\n"
              "|---|---|---|---|---|---|")
        for name, argv, groups in BURSTS:
            print(f"| {name} | {run_burst(lab, collector, argv, groups, args.seconds)} |",
                  flush=True)
        print_prices(lab, args.runs)


if __name__ == "__main__":
    main()
