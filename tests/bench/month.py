#!/usr/bin/python3
"""A month of a made-up fleet through the real ingest, and the first answers after a restart.

Prints tables of ratios, each from this one run. Every answer is checked against the generator's own
counts, and the exit status is 1 if one is wrong or refused.
"""

import argparse
import json
import re
import shlex
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from collector import print_table
from harness import COLLECTOR
from harness.lab import Lab
from month_queries import Queries
from month_store import Store, open_store, say
from synthetic.fleet import DAY, Shape

# A query is named by a method of Queries and a selection.
ROUTES = {"report": "report", "tree": "flame graph", "timeline": "timeline",
          "host_timelines": "`timeline/hosts`", "span": "`span`", "labels": "`labels`"}
MONTHS = [(route, month) for month in ("month", "odd month") for route in ROUTES]
BESIDE_DAY = [*((*query, query[1].replace("month", "day")) for query in MONTHS),
              ("totals", "month", "day"), ("host_list", "month", "day")]
BESIDE_MONTH = [("report", "host", "report"), ("tree", "host", "tree"),
                ("timeline", "host", "timeline"),
                ("by_host", "month", "report"), ("diff_by_host", "month", "report"),
                ("by_workload", "month", "report"), ("by_workload", "odd month", "report"),
                ("stats", "month", "report"), ("report", "focus", "report"),
                ("tree", "focus", "tree"), ("report", "label", "report"), ("tree", "label", "tree")]
TITLES = {**ROUTES, "totals": "`stats?names=0`", "host_list": "`hosts`", "stats": "`stats`",
          "by_host": "`by=host,symbol`", "diff_by_host": "`diff?by=host,symbol`",
          "by_workload": "`by=workload,symbol`",
          "month": "all days", "odd month": "all days, at odd times", "day": "one day",
          "odd day": "one day, at odd times", "host": "one host", "focus": "with a focus",
          "label": "one region"}


def title(route: str, selection: str) -> str:
    return f"{TITLES[route]}, {TITLES[selection]}"


@dataclass
class Timing:
    seconds: float
    cpu_seconds: float
    peak_megabytes: int
    problem: str

    def __str__(self) -> str:
        return self.problem or f"{self.seconds * 1000:,.0f} ms"


class Bench:
    def __init__(self, lab: Lab, args: argparse.Namespace) -> None:
        self.lab = lab
        self.args = args
        self.problems = 0

    @contextmanager
    def store(self, shape: Shape, program: Path, prefix: str = "") -> Iterator[Store]:
        args = self.args
        samples = round(shape.host_day_samples * shape.hosts * shape.days)
        name = (f"{prefix}{args.back_ends}-{shape.hosts}-hosts-{shape.days}-days-{samples}-samples"
                + "-pods" * shape.pods)
        with open_store(self.lab, (args.stores or self.lab.directory).resolve() / name, program,
                        args.back_ends == "postgres", shlex.split(args.collector_args)) as store:
            if not store.facts:
                store.fill(shape, args.compact != "never")
            elif args.compact == "always":
                store.compact()
            yield store

    def time_query(self, store: Store, route: str, selection: str) -> Timing:
        query = getattr(Queries(store.shape, store.facts), route)(selection)
        answers = []
        for _ in range(self.args.tries):
            store.collector.restart()
            answers.append(answer := store.ask(query.target))
            if answer.status != 200 or answer.seconds > 10:
                break
        timing = Timing(statistics.median(each.seconds for each in answers),
                        statistics.median(each.cpu_seconds for each in answers),
                        max(each.peak_megabytes for each in answers), "")
        say(f"{timing.seconds:7.3f} s, {timing.cpu_seconds:7.3f} s of CPU: {query.target}")
        mistakes = (query.mistakes(json.loads(answer.body)) if answer.status == 200
                    else [answer.body.decode()])
        if mistakes:
            timing.problem = "**wrong**" if answer.status == 200 else f"**{answer.status}**"
            self.problems += 1
            say(f"{timing.problem} {'; '.join(mistakes[:3])}")
        return timing

    def time_queries(self, store: Store,
                     queries: list[tuple[str, str]]) -> dict[tuple[str, str], Timing]:
        return {query: self.time_query(store, *query) for query in dict.fromkeys(queries)}

    def chosen(self, rows: list) -> list:
        return [row for row in rows if re.search(self.args.only, title(*row[:2]))]

    def print_ratios(self, rows: list[tuple[str, Timing, str, Timing]]) -> None:
        def cells(what: str, own: Timing, beside: str, other: Timing) -> list[str]:
            ratios = ["", ""] if own.problem or other.problem else [
                f"{own.seconds / other.seconds:.2f}", f"{own.cpu_seconds / other.cpu_seconds:.2f}"]
            return [what, str(own), beside, str(other), *ratios, f"{own.peak_megabytes} MB"]

        if rows:
            print_table([["first answer", "time", "beside", "its time", "ratio", "in CPU time",
                          "peak RSS"], *(cells(*row) for row in rows)])

    def queries(self, store: Store) -> dict[tuple[str, str], Timing]:
        pairs = [*(((route, selection), ("report", day))
                   for route, selection, day in self.chosen(BESIDE_DAY)),
                 *(((route, selection), (other, "month"))
                   for route, selection, other in self.chosen(BESIDE_MONTH))]
        timings = self.time_queries(store, [query for pair in pairs for query in pair])
        self.print_ratios([(title(*own), timings[own], title(*other), timings[other])
                           for own, other in pairs])
        return timings

    def beside_fewer_hosts(self, shape: Shape, timings: dict[tuple[str, str], Timing]) -> None:
        hosts = self.args.fewer_hosts
        with self.store(replace(shape, hosts=hosts), self.args.collector) as store:
            fewer = self.time_queries(store, self.chosen(MONTHS))
        self.print_ratios([(title(*query), timings[query], f"{hosts:,} hosts", timing)
                           for query, timing in fewer.items()])

    def beside_peer(self, shape: Shape, own: Store, sizes: Counter[str]) -> None:
        days = min(self.args.peer_days, shape.days)
        with self.store(replace(shape, days=days), self.args.peer, "peer-") as peer:
            peer_sizes = peer.stored_bytes()
        rows = [["bytes for each sample", "this build", f"the other, on {days} days", "ratio"]]
        for each in (sizes, peer_sizes):
            each["all"] = each.total()
        for folder in {**sizes, **peer_sizes}:
            ours, theirs = sizes[folder] / own.samples, peer_sizes[folder] / peer.samples
            rows.append([folder, f"{ours:.3f}", f"{theirs:.3f}",
                         f"{ours / theirs:.2f}" if theirs else ""])
        ours, theirs = ingest_rate(own), ingest_rate(peer)
        print_table([*rows, ["samples ingested per CPU second", f"{ours:,.0f}", f"{theirs:,.0f}",
                             f"{ours / theirs:.2f}"]])

    def run(self, shape: Shape) -> None:
        with self.store(shape, self.args.collector) as store:
            sizes = store.stored_bytes()
            print_store(store, sizes)
            timings = self.queries(store)
        shape = store.shape
        if 0 < self.args.fewer_hosts < shape.hosts:
            self.beside_fewer_hosts(shape, timings)
        if self.args.peer:
            self.beside_peer(shape, store, sizes)


def ingest_rate(store: Store) -> float:
    return float(store.samples / store.facts["ingest"]["cpu_seconds"])


def print_store(store: Store, sizes: Counter[str]) -> None:
    facts, ingest, shape = store.facts, store.facts["ingest"], store.shape
    rows = store.catalog_rows()
    print_table([
        ["the store", ""],
        ["fleet", f"{shape.hosts:,} hosts for {shape.days} days from "
         f"{time.strftime('%F', time.gmtime(shape.start_ns // 10**9))}, {facts['streams']:,} "
         f"streams, {facts['chunks']:,} chunks ({facts['late_chunks']:,} late), {store.samples:,} "
         f"samples, {facts['selections']['month']['stacks']:,} distinct stacks"],
        ["ingest", f"{ingest_rate(store):,.0f} samples per CPU second, "
         f"{ingest['cpu_seconds']:,.0f} s in all; peak {ingest['peak_megabytes']} MB"],
        ["its time", f"{ingest['send_seconds']:,.0f} s to send {facts['sent_bytes'] / 1e9:.1f} GB, "
         f"and {ingest['compact_seconds']:,.0f} s for `POST compact`; the generator took "
         f"{ingest['generator_cpu_seconds']:,.0f} s of CPU"],
        ["stored", f"{sizes.total() / store.samples:.2f} bytes a sample: "
         + ", ".join(f"{folder} {size / 1e6:,.1f} MB" for folder, size in sizes.most_common())],
        ["rows in the catalog", f"{sum(rows.values()):,}: " + ", ".join(
            f"{table} {count:,}" for table, count in Counter(rows).most_common() if count > 1)],
    ])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--hosts", type=int, default=1000, help="(1000)")
    add("--days", type=int, default=30, help="at least 2 (30)")
    add("--samples", type=float, help="in all, such as 20e6 (10,000 for each host and day)")
    add("--streams", type=int, help="in all (100 for each host in 30 days)")
    add("--chunks", type=int, default=6, help="for each host and day (6)")
    add("--pods", action="store_true", help="give each host's service a new pod in each build")
    add("--back-ends", choices=["sqlite", "postgres"], default="sqlite",
        help="SQLite and a directory, or PostgreSQL and S3 (sqlite)")
    add("--stores", type=Path, help="keep the stores here, or use those of the same scale")
    add("--compact", choices=["new", "always", "never"], default="new",
        help="which stores get a POST compact: only those just filled, or kept ones too (new)")
    add("--collector", type=Path, default=COLLECTOR, help="the program to measure")
    add("--collector-args", default="", help="more flags for it, such as '--memory 1G'")
    add("--fewer-hosts", type=int, default=100, help="the fleet to compare with; 0 for none (100)")
    add("--peer", type=Path, help="another build of the collector, to compare the stored bytes")
    add("--peer-days", type=int, default=2, help="how many of the days it gets (2)")
    add("--only", default="", help="a regular expression for the rows to time, such as ^report")
    add("--tries", type=int, default=3, help="restarts for each query; the median counts (3)")
    args = parser.parse_args()
    if min(args.days, args.peer_days) < 2 or args.hosts < 2:
        parser.error("it takes at least 2 days and 2 hosts")
    return args


def main() -> None:
    args = parse_arguments()
    host_days = args.hosts * args.days
    shape = Shape((time.time_ns() // DAY - args.days) * DAY, args.hosts, args.days,
                  args.samples / host_days if args.samples else 10000,
                  args.streams / host_days if args.streams else 100 / 30, args.chunks, args.pods)
    with tempfile.TemporaryDirectory() as scratch, Lab(Path(scratch)) as lab:
        bench = Bench(lab, args)
        bench.run(shape)
    if bench.problems:
        sys.exit(f"{bench.problems} answers were wrong or refused")


if __name__ == "__main__":
    main()
