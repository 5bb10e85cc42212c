#!/usr/bin/python3
"""Measures all that a sample costs with the default settings, beside `perf record -g`.

A program in each language reads the clock in a loop on one core, and sums the gaps. What a recorder
adds to that sum is the time that it takes from the workload. The recorder runs on another core, and
its own CPU time is added. It has attached and warmed up by then, and ends afterwards.
"""

import argparse
import os
import platform
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from agent_overhead import cpu_seconds  # noqa: E402
from harness import Collector, Process  # noqa: E402
from harness.lab import Lab  # noqa: E402

PROGRAMS = Path(__file__).resolve().with_name("gaps")
LANGUAGES = {"C": [], "Python": ["/usr/bin/python3", "gaps.py"], "Java": ["java", "gaps.java"],
             "Node": ["node", "gaps.js"], "Ruby": ["ruby", "gaps.rb"], "PHP": ["php", "gaps.php"]}
WARM_UP_SECONDS = 1.5
ROUND_SECONDS = 0.1
*OTHER_CORES, WORK_CORE = sorted(os.sched_getaffinity(0))


@dataclass
class Cost:
    """In microseconds for each sample."""

    workload: float
    recorder: float

    @property
    def total(self) -> float:
        return self.workload + self.recorder


def start_program(lab: Lab, language: str) -> Process:
    argv: list[object] = [*LANGUAGES[language]]
    if not argv:
        argv = [lab.directory / "gaps"]
        lab.processes.run(["cc", "-O2", "-o", *argv, PROGRAMS / "gaps.c"])
    return lab.processes.start(["taskset", "-c", WORK_CORE, *argv], stdin=subprocess.PIPE,
                               cwd=PROGRAMS)


def gap_seconds(program: Process, seconds: float) -> float:
    lines = len(program.stdout.splitlines())
    assert program.popen.stdin
    program.popen.stdin.write(b"%f\n" % seconds)
    program.popen.stdin.flush()
    time.sleep(seconds)
    return int(program.wait_for(rf"\A(?:.*\n){{{lines}}}(\d+)\n", "stdout")[1]) / 1e9


def gap_share(program: Process, seconds: float) -> float:
    """The median of short rounds, which leaves out the bursts of a virtual machine's host."""
    return statistics.median(gap_seconds(program, ROUND_SECONDS) / ROUND_SECONDS
                             for _ in range(round(seconds / ROUND_SECONDS)))


def measure(program: Process, start: Callable[[], Process], hz: int, seconds: float) -> Cost:
    alone = gap_share(program, seconds / 4)
    recorder = start()
    gap_seconds(program, WARM_UP_SECONDS)
    before = cpu_seconds(recorder.pid)
    share = gap_share(program, seconds)
    own = cpu_seconds(recorder.pid) - before
    recorder.stop(signal.SIGINT, status=None)
    return Cost(1e6 * (share - alone) / hz, 1e6 * own / (hz * seconds))


def median(costs: list[Cost]) -> Cost:
    return sorted(costs, key=lambda cost: cost.total)[len(costs) // 2]


def compare(lab: Lab, collector: Collector, language: str, options: argparse.Namespace) -> str:
    program = start_program(lab, language)
    gap_seconds(program, WARM_UP_SECONDS)
    common = ["-e", "cpu-clock", "-F", options.hz, "-p", program.pid]
    agent = lab.agent(language)
    ours, theirs = [], []
    for _ in range(options.runs):
        ours.append(measure(program, lambda: agent.start_recording(
            *common, "--call-graph", options.call_graph, to=collector), options.hz,
            options.seconds))
        theirs.append(measure(program, lambda: lab.processes.start(
            ["perf", "record", "-g", "--no-bpf-event", "--no-buildid", *common,
             "-o", lab.directory / "perf.data"], env={"PERF_CONFIG": "/dev/null"}), options.hz,
            options.seconds))
    program.kill()
    event = collector.stats(host=language)["events"][0]
    ratios = [our.total / their.total for our, their in zip(ours, theirs)]
    our, their = median(ours), median(theirs)
    return (f"| {language} | {our.workload:.1f} + {our.recorder:.1f} µs "
            f"| {their.workload:.1f} + {their.recorder:.1f} µs | {statistics.median(ratios):.2f} "
            f"| {min(ratios):.2f} to {max(ratios):.2f} | {event['cut_share']:.2%} "
            f"| {event['lost_events']} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="of each recording")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--hz", type=int, default=4000)
    parser.add_argument("--call-graph", default="auto")
    parser.add_argument("--only", choices=LANGUAGES, action="append")
    options = parser.parse_args()

    os.sched_setaffinity(0, OTHER_CORES)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory, Lab(Path(directory)) as lab:
        collector = lab.collector()
        print(f"Linux {platform.release()}; {options.runs} runs of {options.seconds} s at "
              f"{options.hz} Hz.\n")
        print("| language | perfleet: workload + agent | perf: workload + perf | ratio | its range "
              "| cut | lost |")
        print("|---" * 7 + "|")
        for language in options.only or LANGUAGES:
            print(compare(lab, collector, language, options), flush=True)


if __name__ == "__main__":
    main()
