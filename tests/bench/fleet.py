#!/usr/bin/python3
"""PostgreSQL and S3 beside SQLite and a directory, under the same load in one run.

Prints what was measured, and the sizes of larger fleets that follow from it.
"""

import argparse
import re
import statistics
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import fleet_load
from collector import AGENT_CHUNK_BYTES, AGENT_INTERVAL, Bench, cpu_seconds, fetch, print_table
from recordings import FAST_HZ
from harness.collector import Collector
from harness.fleet import Fleet, Servers, own_servers
from harness.lab import Lab

ROUNDS = 4
INTERVAL = 5  # half an agent's, so each host here stands for two
# A step that ended during one trial would keep that trial alone from its rollups.
QUERIES = {"report": "report", "report of one host": "report?host=fleet-00007",
           "timeline": "timeline?host=fleet-*&step=24h", "folded stacks": "export/folded"}

SIZED_HOSTS = (1000, 10000, 100000)
SIZED_SAMPLES = 4 * 99 * AGENT_INTERVAL  # in a chunk
SIZED_SECONDS = 30 * 24 * 3600
# From collector/store/compaction.c and collector/segment/.
SEGMENT_BYTES = 1 << 30
RUN_SAMPLES = 1 << 19
DIGEST_BYTES = 8


@dataclass
class Trial:
    name: str
    sent: fleet_load.Outcome
    cpu: float  # of all collectors
    used: Counter[str]  # of the servers
    query_seconds: dict[str, float]
    stored_bytes: int
    run_bytes: float  # a row of the table runs, with its indexes

    @property
    def rate(self) -> float:
        return self.sent.samples / self.cpu

    def per_chunk(self, what: str) -> float:
        return self.used[what] / len(self.sent.seconds)


def metric(collectors: list[Collector], name: str) -> Counter[str]:
    """Summed over the collectors, by its label kind."""
    sums: Counter[str] = Counter()
    for collector in collectors:
        for kind, value in re.findall(rf'^{name}{{kind="(\w+)"}} (\S+)',
                                      collector.get("/metrics").text, re.MULTILINE):
            sums[kind] += int(float(value))
    return sums


def catalog_use(servers: Servers | None) -> Counter[str]:
    """A connection's counts are sure to be in once it has ended."""
    if not servers:
        return Counter()
    [(transactions, log_bytes)] = servers.postgres.database().run(
        "SELECT xact_commit + xact_rollback, pg_current_wal_lsn() - '0/0'"
        " FROM pg_stat_database WHERE datname = current_database()")
    return Counter(transactions=transactions, log_bytes=int(log_bytes),
                   cpu_us=int(servers.postgres.cpu_seconds() * 1e6))


def run_bytes(fleet: Fleet) -> float:
    fleet.database.run("CLUSTER runs USING runs_pkey")
    [(size,)] = fleet.database.run(
        f"SELECT (pg_total_relation_size('runs') - SUM(length(digests) - {DIGEST_BYTES}))"
        " / COUNT(*) FROM runs")
    return float(size)


def warm_seconds(collector: Collector, path: str) -> float:
    return statistics.median([fetch(collector, path) for _ in range(10)][3:])


class FleetBench(Bench):
    def trial(self, name: str, chunks: list[fleet_load.Chunk], hosts: int, count: int,
              servers: Servers | None) -> Trial:
        fleet = servers.fleet() if servers else None
        first = self.lab.collector(fleet=fleet)
        self.lab.agent("recorded").import_file(self.files[min(self.files)], to=first)
        first.compact()
        stored_before = metric([first], "perfleet_stored_bytes")["segments"]
        first.stop()

        before = catalog_use(servers)
        collectors = [first.start(), *(self.lab.collector(fleet=fleet) for _ in range(count - 1))]
        sent = fleet_load.play([each.port for each in collectors], chunks, hosts, ROUNDS, INTERVAL)
        first.compact()
        cpu = sum(map(cpu_seconds, collectors))
        requests = metric(collectors, "perfleet_collector_s3_requests_total")
        for collector in collectors:
            collector.stop()
        used = catalog_use(servers) - before + requests

        first.start()
        assert first.samples(host="fleet-*") == sent.samples
        seconds = {label: warm_seconds(first, path) for label, path in QUERIES.items()}
        stored = metric([first], "perfleet_stored_bytes")["segments"] - stored_before
        first.stop()
        return Trial(name, sent, cpu, used, seconds, stored, run_bytes(fleet) if fleet else 0)


def print_measured(embedded: Trial, *shared: Trial) -> None:
    def row(label: str, cell: Callable[[Trial], str], everywhere: bool = True) -> list[str]:
        return [label, cell(embedded) if everywhere else "", *map(cell, shared)]

    def query_row(label: str) -> list[str]:
        return row(f"warm {label}", lambda trial: (
            f"{trial.query_seconds[label] * 1000:.0f} ms "
            f"({trial.query_seconds[label] / embedded.query_seconds[label]:.2f})"))

    print_table([
        row("", lambda trial: trial.name),
        row("samples per collector CPU second",
            lambda trial: f"{trial.rate:,.0f} ({trial.rate / embedded.rate:.2f})"),
        row("acknowledgement, median and p99", lambda trial: ", ".join(
            f"{trial.sent.percentile(share) * 1000:.0f} ms" for share in (0.5, 0.99))),
        *map(query_row, QUERIES),
        row("catalog transactions per 1,000 chunks",
            lambda trial: f"{trial.per_chunk('transactions') * 1000:.0f}", False),
        row("PUT, GET, DELETE and LIST per 1,000 chunks", lambda trial: ", ".join(
            f"{trial.per_chunk(kind) * 1000:.0f}" for kind in ("put", "get", "delete", "list")),
            False),
        row("PostgreSQL's CPU per chunk",
            lambda trial: f"{trial.per_chunk('cpu_us') / 1000:.2f} ms", False),
        row("PostgreSQL's log per chunk",
            lambda trial: f"{trial.per_chunk('log_bytes') / 1000:.1f} kB", False),
    ])


def sizes_for(hosts: int, trial: Trial) -> dict[str, str]:
    chunk_rate = hosts / AGENT_INTERVAL
    sample_rate = chunk_rate * SIZED_SAMPLES
    stored_each = trial.stored_bytes / trial.sent.samples
    # A segment holds all hosts, so the more there are, the shorter its time and with it its runs.
    run_chunks = max(1, min(RUN_SAMPLES, SEGMENT_BYTES / stored_each / hosts) // SIZED_SAMPLES)
    rows = chunk_rate * SIZED_SECONDS / run_chunks
    row_bytes = trial.run_bytes + (run_chunks - 1) * DIGEST_BYTES
    return {
        "hosts": f"{hosts:,}",
        "network in": f"{sample_rate * trial.sent.bytes / trial.sent.samples / 1e6:,.0f} MB/s",
        "collectors' cores": f"{sample_rate / trial.rate:.1f}",
        "objects": f"{sample_rate * SIZED_SECONDS * stored_each / 1e12:,.1f} TB",
        "PostgreSQL's cores": f"{chunk_rate * trial.per_chunk('cpu_us') / 1e6:.2f}",
        "its log": f"{chunk_rate * trial.per_chunk('log_bytes') / 1e6:.1f} MB/s",
        "chunks in a run": f"{run_chunks:.0f}",
        "rows of the table runs": f"{rows / 1e6:,.0f} million, {rows * row_bytes / 1e9:,.0f} GB",
        "rows that a fleet's query of 5 minutes reads":
            f"{hosts + max(hosts, chunk_rate * 300 / run_chunks):,.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recordings", type=Path, help="keep the recordings here, or use them")
    parser.add_argument("--hosts", type=int, default=600, help="how many to play (600)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Lab(Path(scratch)) as lab:
        directory = args.recordings or Path(scratch)
        directory.mkdir(exist_ok=True)
        bench = FleetBench(lab, directory)
        chunks = bench.chunks_of(bench.files[FAST_HZ], "--chunk-bytes", AGENT_CHUNK_BYTES)
        with own_servers(lab.new_directory("servers"), durable=True) as servers:
            trials = [bench.trial(name, chunks, args.hosts, count, where)
                      for name, count, where in (("SQLite and a directory", 1, None),
                                                 ("PostgreSQL and S3", 1, servers),
                                                 ("the same, 3 collectors", 3, servers))]
    sent = trials[0].sent
    print(f"{args.hosts:,} hosts, each with {ROUNDS} chunks of "
          f"{sent.samples // len(sent.seconds):,} samples, {INTERVAL} s apart. "
          "In brackets, the ratio to the first column.\n")
    print_measured(*trials)
    print("Worked out from the last column, for hosts with 4 busy cores at 99 Hz, and 30 days:\n")
    sizes = [sizes_for(hosts, trials[-1]) for hosts in SIZED_HOSTS]
    print_table([label, *(size[label] for size in sizes)] for label in sizes[0])


if __name__ == "__main__":
    main()
