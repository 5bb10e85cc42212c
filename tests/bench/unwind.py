#!/usr/bin/python3
"""Measures --call-graph dwarf beside perf record with the same flag plus perf script --no-inline.

Both recorders attach with -p to one run of a Debian program, each with its default size of stack.
Their CPU time counts from start to exit, so the agent's includes making its tables. A first, short
recording of gcc has given the collector and perf's cache the symbols of that and of the kernel.
Frames are compared on the same samples: perf's own, which the agent imports.
"""

import argparse
import mmap
import os
import platform
import resource
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from agent_overhead import MB, peak_rss  # noqa: E402
from harness import Collector, Process, perf_data, wait_until  # noqa: E402
from harness.agent import Agent  # noqa: E402
from harness.lab import Lab  # noqa: E402
from harness.perf import Perf  # noqa: E402
from harness.postgres import Postgres  # noqa: E402
from harness.stacks import compare_stacks, perf_stacks  # noqa: E402
from recordings import steps  # noqa: E402

HZ = 4000  # perf's default
RECORD = ["--call-graph", "dwarf", "-e", "cpu-clock", "-F", HZ]
MISC_EXEC = 1 << 13  # of a COMM and of a FORK


@dataclass
class Program:
    """Recorders attach to process. run gives it its work, and returns when it has ended."""

    process: Process
    run: Callable[[], object]


def start_commands(lab: Lab, name: str, seconds: int) -> Program:
    timed = "; ".join(f"[ $SECONDS -lt {seconds} ] || exit 0; {step}"
                      for step in steps(lab.directory)[name])
    shell = lab.processes.start(["bash", "-ec", f"read; SECONDS=0; while :; do {timed}; done"],
                                stdin=subprocess.PIPE, env={"PATH": "/usr/bin:/bin"})
    return Program(shell, lambda: shell.open_gate().wait(timeout=seconds + 300))


def start_postgres(lab: Lab, seconds: int) -> Program:
    server = lab.enter_context(Postgres(lab.processes)).start()
    assert server.process

    pgbench = [server.programs / "pgbench", server.database().url()]
    lab.processes.run([*pgbench, "--initialize", "--scale=5"])
    return Program(server.process, lambda: (
        lab.processes.run([*pgbench, "--client=2", f"--time={seconds}"], timeout=seconds + 300),
        server.stop()))


def forget_mappings_at_exec(data: Path) -> None:
    """Changes the file so that perf passes on no mappings to a child that is going to exec.

    perf 6.1 keeps them across the exec. It then takes the parent's copy of a library for the
    child's whenever that lies lower, and unwinds by the wrong rules.
    """
    with data.open("r+b") as file, mmap.mmap(file.fileno(), 0) as image:
        forks, execs = {}, set()
        for kind, offset, _ in perf_data.records(image):
            misc, pid, parent = struct.unpack_from("<H2xII", image, offset + 4)
            if kind == perf_data.FORK and pid != parent:
                forks[pid] = offset
            elif kind == perf_data.COMM and misc & MISC_EXEC:
                execs.add(pid)
        for pid in execs & forks.keys():
            struct.pack_into("<H", image, forks[pid] + 4, MISC_EXEC)


def children_cpu(action: Callable[[], object]) -> float:
    """Of the processes that action waits for."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    action()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def record(lab: Lab, agent: Agent, collector: Collector, perf: Perf, program: Program,
           data: Path) -> tuple[float, float, int]:
    """The CPU time of the agent and of perf record, and the agent's peak RSS."""
    ours = agent.start_recording(*RECORD, "-p", program.process.pid, to=collector)
    theirs = lab.processes.start(
        ["perf", "record", *RECORD, "-m", "8M", "--no-bpf-event", "-p", program.process.pid,
         "-o", data], env={"HOME": perf.home, "PERF_CONFIG": "/dev/null"})
    wait_until(lambda: data.exists() and data.stat().st_size, "perf's header")
    time.sleep(0.5)
    peak = 0
    with ThreadPoolExecutor() as pool:
        running = pool.submit(program.run)
        while latest := peak_rss(ours.pid):
            peak = latest
            time.sleep(0.05)
        running.result()
    return (children_cpu(ours.wait),
            children_cpu(lambda: theirs.stop(signal.SIGINT, status=None)), peak)


def measure(lab: Lab, collector: Collector, perf: Perf, name: str, seconds: int) -> str:
    program = (start_postgres(lab, seconds) if name == "PostgreSQL"
               else start_commands(lab, name, seconds))
    data = lab.directory / f"{name}.data"
    our_cpu, record_cpu, peak = record(lab, lab.agent(name), collector, perf, program, data)
    script_cpu = children_cpu(lambda: perf.run("script", "--no-inline", "-i", data, timeout=900,
                                               stdout=subprocess.DEVNULL))
    event = collector.stats(host=name)["events"][0]

    importer = lab.agent(f"{name}-imported")
    importer.import_file(data, to=collector)
    ours = perf_stacks(perf, collector.download(data.with_suffix(".ours"), host=importer.host))
    as_recorded = compare_stacks(ours, perf_stacks(perf, data))
    forget_mappings_at_exec(data)
    verdicts = compare_stacks(ours, perf_stacks(perf, data))
    data.unlink()

    our_us = 1e6 * our_cpu / event["samples"]
    record_us, script_us = (1e6 * cpu / len(ours) for cpu in (record_cpu, script_cpu))
    shares = " | ".join(f"{verdicts[verdict] / len(ours):.2%}"
                        for verdict in ("same", "longer", "shorter", "different"))
    return (f"| {name} | {event['samples']:,} | {event['lost_events']:,} | {our_us:.1f} µs "
            f"| {record_us:.0f} + {script_us:.0f} µs | {(record_us + script_us) / our_us:.1f} "
            f"| {peak / MB:.0f} MB | {event['cut_share']:.2%} "
            f"| {as_recorded['same'] / len(ours):.2%} | {shares} |")


def main() -> None:
    programs = ["python3", "gcc", "PostgreSQL"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=12, help="of each recording")
    parser.add_argument("--only", choices=programs)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory, Lab(Path(directory)) as lab:
        collector, perf = lab.collector(), lab.perf()
        record(lab, lab.agent("first"), collector, perf, start_commands(lab, "gcc", 1),
               lab.directory / "first.data")
        version = lab.processes.run(["perf", "--version"]).stdout.strip()
        print(f"{len(os.sched_getaffinity(0))} cores, Linux {platform.release()}, {version}; "
              f"{options.seconds} s at {HZ} Hz.\n")
        print("| program | samples | lost | agent's CPU for each | perf record + script | ratio "
              "| agent's peak RSS | cut | same frames as perf | same, without perf's fault at exec "
              "| perf's and more | fewer | others |")
        print("|---" * 13 + "|")
        for name in [options.only] if options.only else programs:
            print(measure(lab, collector, perf, name, options.seconds), flush=True)


if __name__ == "__main__":
    main()
