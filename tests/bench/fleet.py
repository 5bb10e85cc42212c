#!/usr/bin/python3
"""PostgreSQL and S3 beside SQLite and a directory, under the same load in one run.

Prints what was measured, and the sizes of larger fleets that follow from it.
"""

import argparse
import math
import re
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import fleet_load
from collector import AGENT_CHUNK_BYTES, Bench, cpu_seconds, fetch, peak_bytes, print_table
from recordings import FAST_HZ, SLOW_HZ
from harness.collector import Collector
from harness.fleet import Fleet, Servers, own_servers
from harness.lab import Lab
from sizing import DIGEST_BYTES, Cost, Costs, IngestCosts, PlanCosts, SampleCosts, print_sizes
from synthetic.fleet import DAY, SECOND, Shape
from synthetic.truth import ONE_HOST
from synthetic.upload import upload

ROUNDS = 4
INTERVAL = 5  # half an agent's, so each host here stands for two
# A step that ended during one trial would keep that trial alone from its rollups.
QUERIES = {"report": "report", "report of one host": "report?host=fleet-00007",
           "timeline": "timeline?host=fleet-*&step=24h", "folded stacks": "export/folded"}

ROLLED_UP_SAMPLES = 16 << 20  # fewer get no rollup file
PLANNED_DAYS = 10
SINGLE_SAMPLES = "match=pid!%3D%221%22"  # takes all samples, but no rollup can tell


@dataclass
class Trial:
    name: str
    sent: fleet_load.Outcome
    cpu: float  # of all collectors
    used: Counter[str]  # of the servers
    query_seconds: dict[str, float]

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
    [(transactions, log_bytes, row_writes)] = servers.postgres.database().run(
        "SELECT xact_commit + xact_rollback, pg_current_wal_lsn() - '0/0', (SELECT"
        " SUM(n_tup_ins + n_tup_upd) FROM pg_stat_user_tables WHERE relname = 'runs')"
        " FROM pg_stat_database WHERE datname = current_database()")
    return Counter(transactions=transactions, log_bytes=int(log_bytes), row_writes=int(row_writes),
                   cpu_us=int(servers.postgres.cpu_seconds() * 1e6))


def run_bytes(fleet: Fleet) -> float:
    fleet.database.run("CLUSTER runs USING runs_pkey")
    [(size,)] = fleet.database.run(
        f"SELECT (pg_total_relation_size('runs') - SUM(length(digests) - {DIGEST_BYTES}))"
        " / COUNT(*) FROM runs")
    return float(size)


def warm_seconds(collector: Collector, path: str) -> float:
    return statistics.median([fetch(collector, path) for _ in range(10)][3:])


def query_cost(servers: Servers, collector: Collector, path: str, tries: int) -> Cost:
    """The collector's CPU time and peak memory for a first answer. PostgreSQL counts its time in
    ticks, so that is the mean of so many tries."""
    firsts = []
    for _ in range(3):
        collector.restart()
        before = cpu_seconds(collector)
        fetch(collector, path)
        firsts.append((cpu_seconds(collector) - before, peak_bytes(collector.process)))
    before = servers.postgres.cpu_seconds()
    for _ in range(tries):
        fetch(collector, path)
    seconds, memory = map(statistics.median, zip(*firsts))
    return Cost(seconds + (servers.postgres.cpu_seconds() - before) / tries, memory)


class FleetBench(Bench):
    def trial(self, name: str, chunks: list[fleet_load.Chunk], hosts: int, count: int,
              servers: Servers | None) -> Trial:
        fleet = servers.fleet() if servers else None
        first = self.lab.collector(fleet=fleet)
        self.lab.agent("recorded").import_file(self.files[min(self.files)], to=first)
        first.compact()
        first.stop()

        before = catalog_use(servers)
        collectors = [first.start(), *(self.lab.collector(fleet=fleet) for _ in range(count - 1))]
        sent = fleet_load.play([each.port for each in collectors], chunks, hosts, ROUNDS, INTERVAL)
        fetch(first, "compact", "POST")
        cpu = sum(map(cpu_seconds, collectors))
        requests = metric(collectors, "perfleet_collector_s3_requests_total")
        for collector in collectors:
            collector.stop()
        used = catalog_use(servers) - before + requests

        first.start()
        assert first.samples(host="fleet-*") == sent.samples
        seconds = {label: warm_seconds(first, path) for label, path in QUERIES.items()}
        first.stop()
        return Trial(name, sent, cpu, used, seconds)

    def sample_costs(self, servers: Servers) -> SampleCosts:
        collector = self.with_recording(SLOW_HZ, fleet=servers.fleet())
        hosts = math.ceil(ROLLED_UP_SAMPLES / self.samples)
        sent = fleet_load.play(collector.port, self.chunks, hosts, len(self.chunks))
        fetch(collector, "compact", "POST")
        assert collector.samples(host="fleet-*") == sent.samples
        segments, rollups = (sum(collector.fleet.bucket.sizes(folder).values())
                             for folder in ("segments/", "rollups/"))
        assert rollups, "the collector has written no rollup file"
        nothing, report, one, every = (query_cost(servers, collector, path, 2) for path in (
            "report?to=1", "report", f"report?{SINGLE_SAMPLES}&host=fleet-00000",
            f"report?{SINGLE_SAMPLES}&host=fleet-*"))
        stacks = collector.get("export/folded", host="fleet-00000").body.count(b"\n")
        collector.stop()
        return SampleCosts(segments / sent.samples, rollups / hosts, stacks, report - nothing,
                           (every - one).seconds / (sent.samples - self.samples))

    def plan_costs(self, servers: Servers, hosts: int) -> PlanCosts:
        """Totals read what a report reads, but for the stacks."""
        collector = self.lab.collector(fleet=servers.fleet())
        shape = Shape((time.time_ns() // DAY - PLANNED_DAYS) * DAY, hosts, PLANNED_DAYS,
                      host_day_samples=1, host_day_streams=1 / PLANNED_DAYS, host_day_chunks=1,
                      pods=False)
        truth = upload(collector.port, shape)
        fetch(collector, "compact", "POST")
        assert collector.samples() == truth["selections"]["month"]["samples"]
        collector.fleet.database.run("ANALYZE")
        [(runs,)] = collector.fleet.database.run("SELECT COUNT(*) FROM runs")

        def totals(days: int, more: str = "") -> Cost:
            start = shape.start_ns // SECOND
            return query_cost(servers, collector, f"stats?names=0&from={start - 1 + bool(days)}"
                              f"&to={start + days * DAY // SECOND}&{more}", 10)

        nothing = totals(0)
        each_host, host_days = [], []
        for more in ("", f"host={ONE_HOST}"):
            day = totals(1, more)
            host_days.append((totals(PLANNED_DAYS, more) - day) * (1 / hosts / (PLANNED_DAYS - 1)))
            each_host.append((day - nothing) * (1 / hosts))
        costs = PlanCosts(*each_host, Cost(max(cost.seconds for cost in host_days),
                                           max(cost.memory for cost in host_days)),
                          (totals(PLANNED_DAYS, SINGLE_SAMPLES) - nothing) * (1 / runs),
                          run_bytes(collector.fleet))
        collector.stop()
        return costs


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


def ingest_costs(trial: Trial, light: Trial) -> IngestCosts:
    """What PostgreSQL spends on connections and leases is in both, and is not a cost of chunks."""
    def per_chunk(what: str) -> float:
        return (max(0, trial.used[what] - light.used[what])
                / (len(trial.sent.seconds) - len(light.sent.seconds)))

    return IngestCosts(trial.rate, trial.sent.bytes / trial.sent.samples, per_chunk("cpu_us") / 1e6,
                       per_chunk("log_bytes"), per_chunk("row_writes"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recordings", type=Path, help="keep the recordings here, or use them")
    parser.add_argument("--hosts", type=int, default=600, help="how many to play (600)")
    parser.add_argument("--planned-hosts", type=int, default=2000,
                        help="how many to measure the planning of queries on (2000)")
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
            light = bench.trial("", chunks, max(8, args.hosts // 10), 3, servers)
            costs = Costs(ingest_costs(trials[-1], light), bench.sample_costs(servers),
                          bench.plan_costs(servers, args.planned_hosts))
    sent = trials[0].sent
    print(f"{args.hosts:,} hosts, each with {ROUNDS} chunks of "
          f"{sent.samples // len(sent.seconds):,} samples, {INTERVAL} s apart. "
          "In brackets, the ratio to the first column.\n")
    print_measured(*trials)
    print_sizes(costs)


if __name__ == "__main__":
    main()
