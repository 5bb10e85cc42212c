#!/usr/bin/python3
"""What one scrape of /metrics costs the collector, for fleets of growing size.

One real chunk arrives. Its host and stream are then copied in the catalog, which is all that a
scrape reads.
"""

import contextlib
import sqlite3
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from harness import Collector, workload  # noqa: E402
from harness.lab import Lab  # noqa: E402
from harness.prometheus import Scrape  # noqa: E402

FLEETS = [1000, 10_000, 100_000]


def grow_fleet(collector: Collector, first: int, last: int) -> None:
    numbers = f"WITH RECURSIVE n(i) AS (SELECT {first} UNION SELECT i + 1 FROM n WHERE i < {last})"
    own = {"id": "i", "name": "'web-' || i || '.example.com'", "host": "i"}
    with contextlib.closing(sqlite3.connect(collector.data / "catalog.db")) as catalog, catalog:
        for table in ["hosts", "streams"]:
            columns = [own.get(row[1], row[1])
                       for row in catalog.execute(f"PRAGMA table_info({table})")]
            catalog.execute(f"INSERT INTO {table} {numbers} SELECT {', '.join(columns)}"
                            f" FROM n, {table} WHERE id = 1")


def own_figure(collector: Collector, name: str) -> float:
    return Scrape(collector, part="collector").value(name)


def main() -> None:
    print("| hosts | series | text | time | collector's CPU | its memory afterwards |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
        collector = lab.collector()
        lab.agent("web-1").record("--label", "env=prod", "--label", "role=web", to=collector,
                                  command=workload("split", 0.1))
        for before, hosts in zip([1, *FLEETS], FLEETS):
            grow_fleet(collector, before + 1, hosts)
            cpu, start = own_figure(collector, "process_cpu_seconds_total"), time.monotonic()
            text = collector.get("/metrics", part="agents").body
            took = time.monotonic() - start
            cpu = own_figure(collector, "process_cpu_seconds_total") - cpu
            memory = own_figure(collector, "process_resident_memory_bytes")
            series = text.count(b"{host=")
            print(f"| {hosts:,} | {series:,} | {len(text) / 1e6:.1f} MB | {took:.2f} s"
                  f" | {cpu:.2f} s | {memory / 1e6:.0f} MB |")


if __name__ == "__main__":
    main()
