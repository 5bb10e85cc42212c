#!/usr/bin/python3
"""The collector beside stock perf and zstd, on the same real recording in one run.

Prints the rows of the table in docs/reference/performance.md.
"""

import argparse
import contextlib
import os
import re
import resource
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import fleet_load
from recordings import FAST_HZ, SLOW_HZ, recordings, shallow_recording
from harness import AGENT, SYSCALL_EVENT, workload
from harness.collector import Collector
from harness.lab import Lab
from harness.processes import Process

FLEET_HOSTS = 200
AGENT_INTERVAL = 10
AGENT_CHUNK_BYTES = "400K"  # about 10 s of four busy cores at 99 Hz

Rows = Iterator[tuple[str, str]]


def seconds(action: Callable[[], object]) -> float:
    started = time.monotonic()
    action()
    return time.monotonic() - started


def run_quietly(*argv: object) -> tuple[float, float]:
    """Its elapsed and CPU seconds."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    elapsed = seconds(lambda: subprocess.run(
        [str(word) for word in argv], check=True, env={**os.environ, "DEBUGINFOD_URLS": ""},
        stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
    return elapsed, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def cpu_seconds(collector: Collector) -> float:
    # The clock that clock_getcpuclockid() gives for a process.
    return time.clock_gettime(~collector.process.pid << 3 | 2)


def peak_bytes(process: Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) << 10


def peak_megabytes(process: Process) -> int:
    return peak_bytes(process) >> 20


def stored_bytes(collector: Collector) -> int:
    """Without symbol files and SQLite's shared memory."""
    return sum(path.stat().st_size for path in collector.data.rglob("*")
               if path.is_file() and "symbols" not in path.parts and path.suffix != ".db-shm")


def fetch(collector: Collector, path: str, method: str = "GET") -> float:
    url = f"{collector.url}/api/v1/{path}"
    return float(subprocess.check_output(
        ["curl", "-sSf", "-X", method, "--noproxy", "*", "-o", os.devnull, "-w", "%{time_total}",
         url]))


def first_fetch(collector: Collector, path: str, tries: int = 3) -> float:
    """The median over fresh starts, so that no cache of the collector's helps."""
    times = []
    for _ in range(tries):
        collector.restart()
        times.append(fetch(collector, path))
    return statistics.median(times)


def print_table(rows: Iterable[Iterable[str]]) -> None:
    head, *body = ([*row] for row in rows)
    for row in (head, ["---"] * len(head), *body):
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def perf_report(recording: Path) -> tuple[float, float]:
    """With inlined frames, perf would spend most of its time waiting for addr2line."""
    return run_quietly("perf", "report", "--stdio", "--no-inline", "-g", "-i", recording)


class Bench:
    def __init__(self, lab: Lab, directory: Path, agents: int = 2000, rounds: int = 6) -> None:
        """directory is for the recordings."""
        self.lab = lab
        self.directory = directory
        self.agent_count = agents
        self.rounds = rounds

    @cached_property
    def files(self) -> dict[int, Path]:
        return recordings(self.directory)

    def chunks_of(self, recording: Path, *args: object) -> list[fleet_load.Chunk]:
        spool = self.lab.new_directory("spool")
        run_quietly(AGENT, "import", recording, "--spool", spool, "--spool-max", "4G", *args)
        return fleet_load.read_spool(spool)

    @cached_property
    def chunks(self) -> list[fleet_load.Chunk]:
        return self.chunks_of(self.files[FAST_HZ])

    @cached_property
    def samples(self) -> int:
        return sum(chunk.samples for chunk in self.chunks)

    @cached_property
    def perf_report(self) -> tuple[float, float]:
        return perf_report(self.files[FAST_HZ])

    def with_recording(self, hz: int = FAST_HZ, **options: object) -> Collector:
        """A collector that has the recording, with its symbols, as the host "recorded"."""
        collector = self.lab.collector(**options)
        self.lab.agent("recorded").import_file(self.files[hz], to=collector)
        collector.compact()
        return collector

    def ingest_cpu_seconds(self, chunks: list[fleet_load.Chunk]) -> float:
        """One copy, so that every stack is new to the collector, as it is to perf."""
        collector = self.lab.collector()
        before = cpu_seconds(collector)
        sent = fleet_load.play(collector.port, chunks, 1, len(chunks))
        collector.compact()
        used = cpu_seconds(collector) - before
        assert collector.samples() == sent.samples
        collector.stop()
        return used

    def ingest_of(self, stacks: str, chunks: list[fleet_load.Chunk], perf_cpu: float) -> Rows:
        samples = sum(chunk.samples for chunk in chunks)
        own = statistics.median(self.ingest_cpu_seconds(chunks) for _ in range(3))
        yield (f"ingest, decode and compact {samples:,} samples with {stacks} stacks",
               f"{samples / own:,.0f} samples per CPU second, "
               f"{perf_cpu / own:.1f} times `perf report -g` ({samples / perf_cpu:,.0f})")

    def ingest(self) -> Rows:
        yield from self.ingest_of("deep", self.chunks, self.perf_report[1])

    def shallow(self) -> Rows:
        recording = shallow_recording(self.directory)
        yield from self.ingest_of("shallow", self.chunks_of(recording),
                                  statistics.median(perf_report(recording)[1] for _ in range(3)))

    def report(self) -> Rows:
        collector = self.with_recording()
        own = first_fetch(collector, "report?format=text", tries=5)
        yield (f"first report of {self.samples:,} samples", f"{own * 1000:.0f} ms, "
               f"{self.perf_report[0] / own:.0f} times faster than `perf report --stdio` "
               f"({self.perf_report[0]:.1f} s)")
        own = first_fetch(collector, "export/perf.data")
        download = collector.download(self.lab.directory / "download.data")
        peer = statistics.median(run_quietly("perf", "inject", "-i", download, "-o",
                                             self.lab.directory / "out.data")[0] for _ in range(3))
        yield ("their perf.data", f"{own * 1000:.0f} ms, {peer / own:.1f} times as fast as "
               f"`perf inject` ({peer * 1000:.0f} ms)")
        collector.stop()

    def size(self) -> Rows:
        for hz in (SLOW_HZ, FAST_HZ):
            collector = self.with_recording(hz)
            samples = collector.samples()
            own = stored_bytes(collector)
            peer = len(subprocess.check_output(["zstd", "-9", "-c", self.files[hz]]))
            yield (f"stored size of {samples:,} samples at {hz:,} Hz",
                   f"{own / samples:.1f} bytes a sample, {own / peer:.2f} times `zstd -9` "
                   f"({peer / samples:.1f})")
            collector.stop()

    def fleet_of(self, hosts: int) -> Rows:
        collector = self.with_recording()
        before = cpu_seconds(collector)
        sent = fleet_load.play(collector.port, self.chunks, hosts, len(self.chunks) // 2 + 1)
        fetch(collector, "compact", "POST")  # which outlasts the harness's patience
        assert collector.samples(host="fleet-*") == sent.samples
        name = f"{sent.samples / 1e6:.0f} million samples from {hosts} hosts"
        rate = sent.samples / (cpu_seconds(collector) - before)
        yield (f"{name}: ingest", f"{rate:,.0f} samples "
               f"per CPU second, peak {peak_megabytes(collector.process)} MB; "
               f"{sent.bytes / sent.samples:.1f} bytes a sample sent, "
               f"{stored_bytes(collector) / (sent.samples + self.samples):.1f} stored")
        for label, path in (("report", "report"), ("folded stacks", "export/folded"),
                            ("the page's flame graph", "tree"),
                            ("report of one host", "report?host=fleet-00007"),
                            ("report by host and symbol", "report?by=host,symbol"),
                            ("report by pid and symbol", "report?by=pid,symbol"),
                            ("timeline", "timeline?host=fleet-*")):
            elapsed = first_fetch(collector, path)
            yield (f"{name}: {label}",
                   f"{elapsed:.2f} s, peak {peak_megabytes(collector.process)} MB")
        stacks = collector.get("export/folded").body.count(b"\n")
        collector.stop()
        yield f"{name}: start-up", f"{seconds(collector.start):.2f} s; {stacks:,} folded stacks"
        collector.stop()

    def fleet(self) -> Rows:
        yield from self.fleet_of(FLEET_HOSTS // 10)
        yield from self.fleet_of(FLEET_HOSTS)

    def churn(self) -> Rows:
        for count in (10000, 100000):
            collector = self.lab.collector()
            agent = self.lab.agent("builder").start("record", "-e", SYSCALL_EVENT, to=collector,
                                                    command=workload("churn", count))
            peak = 0
            while agent.returncode is None:
                with contextlib.suppress(IndexError):  # it has just ended
                    peak = peak_megabytes(agent)
                time.sleep(0.1)
            collector.compact()
            assert collector.report()["samples"] == count
            yield (f"{count:,} short processes, each sampled",
                   f"peak {peak} MB in the agent and {peak_megabytes(collector.process)} MB in the "
                   f"collector; {stored_bytes(collector) // count} bytes stored for each")
            collector.stop()

    def agents_of(self, count: int, chunk_bytes: str) -> Rows:
        chunks = self.chunks_of(self.files[FAST_HZ], "--chunk-bytes", chunk_bytes)
        collector = self.with_recording()
        done = threading.Event()
        queries = []
        started = time.time()

        def keep_asking() -> None:
            while not done.wait(1):
                queries.append((time.time(), fetch(collector, "report?from=now-5m")))

        asker = ThreadPoolExecutor().submit(keep_asking)
        try:
            sent = fleet_load.play(collector.port, chunks, count, self.rounds, AGENT_INTERVAL)
        finally:
            done.set()
            ended = time.time()
            asker.result()
        assert collector.samples(host="fleet-*", from_=int(started) - 60) == sent.samples
        yield (f"{count:,} agents, {sent.samples // len(sent.seconds):,} samples a chunk",
               f"acknowledged in {sent.percentile(0.5) * 1000:.0f} ms (median) and "
               f"{sent.percentile(0.99) * 1000:.0f} ms (p99), {sent.refusals} refusals, "
               f"peak {peak_megabytes(collector.process)} MB; {len(queries)} reports meanwhile, "
               f"the slowest {max(elapsed for _, elapsed in queries):.1f} s")

        # Only the last reports cover about as many samples as those afterwards.
        late = [elapsed for asked, elapsed in queries
                if asked + elapsed >= ended - (ended - started) / 4] or [queries[-1][1]]
        busy = statistics.median(late)
        fetch(collector, "compact", "POST")
        same = f"report?from={ended - 300:.3f}"
        warm = statistics.median(fetch(collector, same) for _ in range(5))
        first = first_fetch(collector, same)
        yield (f"a report of the last 5 minutes, {sent.samples / 1e6:.0f} million samples, while "
               "they send", f"{busy:.2f} s (the median of the last {len(late)}); once they have "
               f"stopped and all is compacted, {first:.2f} s after a restart ({busy / first:.1f} "
               f"times) and {warm:.2f} s when repeated ({busy / warm:.1f} times)")
        collector.stop()

    def agents(self) -> Rows:
        yield from self.agents_of(self.agent_count, AGENT_CHUNK_BYTES)

    def crowd(self) -> Rows:
        yield from self.agents_of(5 * self.agent_count, "100K")


def main() -> None:
    parts = ["ingest", "shallow", "report", "size", "fleet", "agents", "crowd", "churn"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)} (all)")
    parser.add_argument("--recordings", type=Path, help="keep the recordings here, or use them")
    parser.add_argument("--agents", type=int, default=2000, help="crowd has 5 times as many (2000)")
    parser.add_argument("--rounds", type=int, default=6,
                        help=f"chunks from each agent, {AGENT_INTERVAL} s apart; up to 28 (6)")
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as scratch, Lab(Path(scratch)) as lab:
        directory = args.recordings or Path(scratch)
        directory.mkdir(exist_ok=True)
        bench = Bench(lab, directory, args.agents, args.rounds)
        for part in args.parts or parts:
            for what, result in getattr(bench, part)():
                print(f"| {what} | {result} |", flush=True)


if __name__ == "__main__":
    main()
