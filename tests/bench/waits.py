#!/usr/bin/python3
"""Measures how much recording waits slows a program down, beside offcputime, and prints a table.

The programs are a rally of two threads on one CPU, and PostgreSQL under pgbench. Each recorder
is limited to the program's processes, and the recorders take turns with runs without any. The
agent has its default settings but for --trace-offcpu, and its collector has the symbols.
"""

import argparse
import os
import platform
import re
import shutil
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from agent_overhead import CORES, cpu_seconds, is_settled  # noqa: E402
from harness import Collector, postgres, wait_until, workload  # noqa: E402
from harness.lab import Lab  # noqa: E402
from harness.machine import require_debian  # noqa: E402
from harness.programs import AGENT  # noqa: E402

SWITCHES_PER_SECOND = 100_000
CLIENTS = 8
SCALE = 10


@dataclass
class Cost:
    """Of one recording."""
    cpu: float = 0  # the recorder's own seconds while the program ran
    samples: int = 0
    lost: int = 0


# Records the processes for as long as the context lasts.
Recorder = Callable[[Sequence[int]], AbstractContextManager[Cost]]
# Runs a program under a recorder, and gives its seconds for a unit of work.
Program = Callable[[Recorder], tuple[float, Cost]]


def agent_recorder(lab: Lab, collector: Collector, program: Path, *options: str) -> Recorder:
    @contextmanager
    def record(pids: Sequence[int]) -> Iterator[Cost]:
        agent = lab.agent(f"host-{time.monotonic_ns()}", program=program)
        recorder = agent.start_recording(*options, "-p", ",".join(map(str, pids)), to=collector)
        wait_until(lambda: is_settled(recorder.pid), "the end of the agent's start")
        cost = Cost(-cpu_seconds(recorder.pid))
        yield cost
        cost.cpu += cpu_seconds(recorder.pid)
        recorder.stop()
        stats = collector.stats(host=agent.host)
        cost.samples = sum(event["samples"] for event in stats["events"]
                           if event["name"] == "offcpu-time")
        cost.lost = stats["loss"]["lost_events"]
        wait_until(lambda: is_settled(collector.process.pid), "the end of the collector's work")
    return record


def offcputime_recorder(lab: Lab) -> Recorder:
    """It takes one process, so each has its own, which also looks briefly at every other switch."""
    program = require_debian("libbpf-tools") / "usr/sbin/offcputime"

    @contextmanager
    def record(pids: Sequence[int]) -> Iterator[Cost]:
        tools = [lab.processes.start([program, "-p", pid]) for pid in pids]
        for tool in tools:
            wait_until(lambda: tool.holds(Path("bpf_link")), "offcputime's start")
        yield Cost()
        for tool in tools:
            tool.stop(signal.SIGKILL, status=None)
    return record


def rally(lab: Lab, seconds: float) -> Program:
    """Its threads work between switches, for as long as gives the rate."""
    rounds = int(seconds * SWITCHES_PER_SECOND / 2)

    def run(recorder: Recorder, work: int) -> tuple[float, Cost]:
        process = lab.processes.start_gated(workload("switches", "rally", rounds, work))
        with recorder([process.pid]) as cost:
            assert process.popen.stdin
            os.write(process.popen.stdin.fileno(), b"\n")
            time.sleep(seconds * (work > 0))
            taken = float(process.wait_for(r"^done (\S+)", "stdout")[1])
        process.kill()
        return taken, cost

    bare, worked = (run(no_recorder, work)[0] for work in (0, 5000))
    work = max(0, round(5000 * (seconds - bare) / (worked - bare)))
    return lambda recorder: run(recorder, work)


def pgbench(lab: Lab, server: postgres.Postgres, seconds: int) -> Program:
    """The recorder gets the backends once they run, and only whole seconds with it count."""
    command = [shutil.which("pgbench") or server.programs / "pgbench", "-h", "127.0.0.1", "-p",
               server.port, "-U", postgres.USER, "postgres"]
    env = {"PGPASSWORD": postgres.PASSWORD}
    lab.processes.run([*command, "-i", "-s", SCALE], env=env)
    catalog = postgres.Database(server.port, "public")

    def backends() -> list[int]:
        rows = catalog.run("SELECT pid FROM pg_stat_activity WHERE application_name = 'pgbench'")
        return [pid for pid, in rows] if len(rows) == CLIENTS else []

    def run(recorder: Recorder) -> tuple[float, Cost]:
        clients = lab.processes.start([*command, "-n", "-c", CLIENTS, "-j", CORES, "-T", 600,
                                       "-P", 1], env=env)
        pids = wait_until(backends, "pgbench's connections")
        clients.freeze()
        with recorder(pids) as cost:
            first = len(rates(clients.stderr)) + 1
            clients.signal(signal.SIGCONT)
            while len(rates(clients.stderr)) < first + seconds:
                time.sleep(0.25)
            clients.freeze()
        clients.kill()
        return 1 / statistics.mean(rates(clients.stderr)[first:first + seconds]), cost
    return run


def rates(progress: str) -> list[float]:
    return [float(rate) for rate in re.findall(r"^progress: \S+ s, (\S+) tps", progress, re.M)]


def no_recorder(pids: Sequence[int]) -> AbstractContextManager[Cost]:
    return nullcontext(Cost())


def print_rows(name: str, program: Program, recorders: dict[str, Recorder], runs: int) -> None:
    results: dict[str, list[tuple[float, Cost]]] = {recorder: [] for recorder in recorders}
    for _ in range(runs):
        for recorder, record in recorders.items():
            results[recorder].append(program(record))
    bare = statistics.median(taken for taken, _ in results["none"])
    for recorder, own in results.items():
        slower = sorted(taken / bare - 1 for taken, _ in own)
        print(f"| {name} | {recorder} | {statistics.median(slower):+.1%} "
              f"| {slower[0]:+.1%} to {slower[-1]:+.1%} "
              f"| {statistics.median(cost.cpu for _, cost in own) * 1000:.0f} ms "
              f"| {statistics.median_low(cost.samples for _, cost in own):,} "
              f"| {sum(cost.lost for _, cost in own):,} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=3, help="of each run")
    parser.add_argument("--runs", type=int, default=4, help="the table has their median")
    parser.add_argument("--before", type=Path, help="another perfleet-agent to measure")
    parser.add_argument("--only", choices=["rally", "pgbench"])
    options = parser.parse_args()

    print(f"{CORES} cores, Linux {platform.release()}; runs of {options.seconds} s, median of "
          f"{options.runs}.\n")
    print("| program | recorder | slow-down | range | recorder's CPU | samples of waits | lost |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory, Lab(Path(directory)) as lab:
        collector = lab.collector()
        recorders = {"none": no_recorder,
                     "CPU samples alone": agent_recorder(lab, collector, AGENT),
                     "--trace-offcpu": agent_recorder(lab, collector, AGENT, "--trace-offcpu"),
                     "offcputime": offcputime_recorder(lab)}
        if options.before:
            recorders["the other agent"] = agent_recorder(lab, collector, options.before,
                                                          "--trace-offcpu")

        def measure(name: str, program: Program) -> None:
            # This sends the symbols of all code that the later runs can meet.
            program(agent_recorder(lab, collector, AGENT, "--trace-offcpu", "-F", "10000"))
            print_rows(name, program, recorders, options.runs)

        if options.only != "pgbench":
            measure(f"{SWITCHES_PER_SECOND:,} switches a second", rally(lab, options.seconds / 2))
        if options.only != "rally":
            with postgres.Postgres(lab.processes) as server:
                measure(f"pgbench, {CLIENTS} clients",
                        pgbench(lab, server.start(), options.seconds))


if __name__ == "__main__":
    main()
