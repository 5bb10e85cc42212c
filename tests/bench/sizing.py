"""Works out what large fleets need, from costs that fleet.py has measured on a small one."""

import math
from dataclasses import dataclass

from collector import AGENT_INTERVAL, print_table

HOUR, DAY = 3600, 24 * 3600
# From collector/store/, collector/segment/ and collector/rollups/, with the default --memory.
BATCH_BYTES = 16 << 20
SEGMENT_BYTES = ROLLUP_FILE_BYTES = 1 << 30
TIER_RATIO = 6
SHARD_CHILDREN, SHARDED_HOSTS = 8, 64
RUN_SAMPLES, RUN_CHUNKS = 1 << 19, 4096
DIGEST_BYTES = 8
QUERY_SHARE_OF_MEMORY = 3 / 8


@dataclass
class Cost:
    """Of a query, or of a part of one."""
    seconds: float  # of CPU, in the collector and in PostgreSQL
    memory: float = 0  # bytes

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, self.memory + other.memory)

    def __sub__(self, other: "Cost") -> "Cost":
        """Noise must not make a cost negative."""
        return Cost(max(0, self.seconds - other.seconds), max(0, self.memory - other.memory))

    def __mul__(self, count: float) -> "Cost":
        return Cost(self.seconds * count, self.memory * count)


@dataclass
class IngestCosts:
    samples_per_second: float  # of a collector's CPU, with compaction and rolling up
    sent_bytes: float  # for each sample
    catalog_seconds: float  # of PostgreSQL's CPU for each chunk
    log_bytes: float  # for each chunk
    row_writes: float  # to the table runs for each chunk, while those two were measured


@dataclass
class SampleCosts:
    """From hosts that each sent the whole recording, which stands for a host's stacks in a day."""
    stored_bytes: float  # in segments, for each sample
    rollup_bytes: float  # for each host and day
    stacks: int
    report: Cost  # from a rollup file of one slice
    scan_seconds: float  # for each sample that a report reads singly


@dataclass
class PlanCosts:
    """From many hosts with next to no samples."""
    host: Cost
    other_host: Cost  # what a query of one host pays for each of the others
    host_day: Cost  # selected or not
    run: Cost
    row_bytes: float  # in the table runs, of a run of one chunk, with its indexes


@dataclass
class Costs:
    ingest: IngestCosts
    samples: SampleCosts
    plan: PlanCosts


@dataclass
class SizedFleet:
    costs: Costs
    hosts: int
    cores: int = 4  # busy ones, on each host
    hz: int = 99
    days: int = 30

    @property
    def sample_rate(self) -> float:
        return self.hosts * self.cores * self.hz

    @property
    def chunk_rate(self) -> float:
        return self.hosts / AGENT_INTERVAL

    @property
    def chunk_samples(self) -> float:
        return self.sample_rate / self.chunk_rate

    @property
    def full_run_chunks(self) -> int:
        return min(math.ceil(RUN_SAMPLES / self.chunk_samples), RUN_CHUNKS, DAY // AGENT_INTERVAL)

    @property
    def run_chunks(self) -> float:
        """The ends of segments cut runs short, so they count as half full."""
        return max(1, self.full_run_chunks / 2)

    def tiers(self) -> list[tuple[float, int]]:
        """For each segment that a chunk passes through, its chunks and the fleet's shards."""
        full = SEGMENT_BYTES / self.costs.samples.stored_bytes / self.chunk_samples
        chunks, shards = BATCH_BYTES / self.costs.ingest.sent_bytes / self.chunk_samples, 1
        tiers = [(chunks, shards)]
        while chunks < full:
            chunks = min(chunks * TIER_RATIO, full)
            if (chunks * TIER_RATIO > full and self.hosts >= SHARDED_HOSTS
                    and full / (self.hosts / shards) < self.full_run_chunks):
                chunks, shards = chunks / SHARD_CHILDREN, shards * SHARD_CHILDREN
            tiers.append((chunks, shards))
        return tiers

    def row_writes(self) -> float:
        """For each chunk: its row in a pack, and its part of a row in each tier."""
        return 1 + sum(min(1, max(self.hosts / shards / chunks, 1 / self.run_chunks))
                       for chunks, shards in self.tiers())

    def catalog_load(self) -> float:
        """In measured chunks a second, as if all of the catalog's work grew with the row writes."""
        return self.chunk_rate * max(1, self.row_writes() / self.costs.ingest.row_writes)

    def rollup_bytes(self, days: int) -> float:
        return self.hosts * days * self.costs.samples.rollup_bytes

    def single_samples(self, seconds: float, run_chunks: float) -> Cost:
        """A report that no rollup file helps. Each host has a run at either end."""
        runs = self.chunk_rate * seconds / run_chunks + 2 * self.hosts
        return (self.costs.plan.run * runs
                + Cost(self.sample_rate * seconds * self.costs.samples.scan_seconds))

    def whole_days(self, days: int, one_host: bool = False) -> Cost:
        """Each rollup file costs a report, and each of its slices a sample for each stack."""
        plan, samples = self.costs.plan, self.costs.samples
        files = math.ceil(self.rollup_bytes(days) / ROLLUP_FILE_BYTES)
        slices = days if one_host else max(days, files)
        return ((plan.other_host if one_host else plan.host) * self.hosts
                + plan.host_day * (self.hosts * days)
                + Cost(samples.report.seconds * min(files, slices), samples.report.memory)
                + Cost(slices * samples.stacks * samples.scan_seconds))

    def queries(self) -> dict[str, Cost]:
        report, month = self.costs.samples.report, self.whole_days(self.days)
        return {
            # Young runs are single chunks.
            "the fleet's last 5 minutes": report + self.single_samples(300, 1),
            "the fleet's day": self.whole_days(1),
            f"the fleet's {self.days} days": month,
            # On average, each end has half an hour before the next whole one.
            f"the fleet's {self.days} days, between odd times":
                month + self.single_samples(HOUR, self.run_chunks),
            f"one host's {self.days} days": self.whole_days(self.days, one_host=True),
        }

    def collectors_row(self) -> dict[str, str]:
        costs = self.costs
        segments = self.sample_rate * self.days * DAY * costs.samples.stored_bytes
        return {
            "hosts": f"{self.hosts:,}", "busy cores each": str(self.cores), "Hz": str(self.hz),
            "days kept": str(self.days),
            "collectors' cores": rounded(self.sample_rate / costs.ingest.samples_per_second),
            "network in": f"{rounded(self.sample_rate * costs.ingest.sent_bytes / 1e6)} MB/s",
            "segments": f"{rounded(segments / 1e12)} TB",
            "rollup files": f"{rounded(self.rollup_bytes(self.days) / 1e9)} GB",
        }

    def catalog_column(self) -> dict[str, str]:
        ingest = self.costs.ingest
        rows = self.chunk_rate * self.days * DAY / self.run_chunks
        row_bytes = self.costs.plan.row_bytes + (self.run_chunks - 1) * DIGEST_BYTES
        return {
            "hosts": f"{self.hosts:,}",
            "shards": f"{self.tiers()[-1][1]:,}",
            "segments that a chunk passes through": str(len(self.tiers())),
            "rows written for a chunk": f"{self.row_writes():.1f}",
            "PostgreSQL's cores": rounded(self.catalog_load() * ingest.catalog_seconds),
            "its write-ahead log": f"{rounded(self.catalog_load() * ingest.log_bytes / 1e6)} MB/s",
            "chunks that share a row of the table `runs`": f"{self.run_chunks:.0f}",
            "rows of that table":
                f"{rounded(rows / 1e6)} million, {rounded(rows * row_bytes / 1e9)} GB",
        }

    def queries_column(self) -> dict[str, str]:
        column = {"a report's CPU time, and the `--memory` that it needs": f"{self.hosts:,} hosts"}
        for name, cost in self.queries().items():
            column[name] = (f"{rounded(cost.seconds)} s, "
                            f"{rounded(cost.memory / QUERY_SHARE_OF_MEMORY / 1e9)} GB")
        return column


def rounded(number: float) -> str:
    """To two digits, which is more than a calculation from a small fleet deserves."""
    return f"{float(f'{number:.2g}'):,g}"


def print_costs(costs: Costs) -> None:
    def cell(cost: Cost) -> str:
        return f"{rounded(cost.seconds * 1e6)} µs, {rounded(cost.memory)} bytes"

    ingest, samples, plan = costs.ingest, costs.samples, costs.plan
    print_table([
        ["measured", ""],
        ["a sample", f"{ingest.sent_bytes:.1f} bytes sent, {samples.stored_bytes:.1f} stored"],
        ["a further chunk, in PostgreSQL", f"{ingest.catalog_seconds * 1000:.2f} ms of CPU, "
         f"{ingest.log_bytes / 1000:.1f} kB of log"],
        ["rollups of a host's day", f"{rounded(samples.rollup_bytes / 1e6)} MB, "
         f"for {samples.stacks:,} stacks"],
        ["the table `runs`", f"{plan.row_bytes:.0f} bytes a row, "
         f"{ingest.row_writes:.1f} rows written for a chunk"],
        ["a report from one slice", f"{rounded(samples.report.seconds)} s of CPU, "
         f"{samples.report.memory / 1e6:.0f} MB"],
        ["a query, for each sample that it reads singly",
         f"{rounded(samples.scan_seconds * 1e9)} ns"],
        ["for each run", cell(plan.run)],
        ["for each host in rollups", cell(plan.host)],
        ["the same, if it selects another host", cell(plan.other_host)],
        ["for each host and day in rollups", cell(plan.host_day)],
    ])


def print_sizes(costs: Costs) -> None:
    print_costs(costs)
    print("Calculated from these, and from the last column of the first table:\n")
    rows = [SizedFleet(costs, *fleet).collectors_row()
            for fleet in ((10, 8), (100,), (100, 16, 999, 7), (1000,), (10000,), (100000, 4, 19, 7),
                          (100000,))]
    print_table([rows[0], *(row.values() for row in rows)])
    print("For hosts with 4 busy cores at 99 Hz, and 30 days:\n")
    fleets = [SizedFleet(costs, hosts) for hosts in (100, 1000, 10000, 100000)]
    for column in (SizedFleet.catalog_column, SizedFleet.queries_column):
        columns = [column(fleet) for fleet in fleets]
        print_table([label, *(each[label] for each in columns)] for label in columns[0])
