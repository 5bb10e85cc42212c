"""Reads a download with stock perf, in the terms of the API's reports."""

import re
from collections import Counter
from typing import Any

from .collector import Collector
from .lab import Lab

UNNAMED = re.compile(r"(^|\+)0x[0-9a-f]+$|^0+$|^\[unknown\]$")
KERNEL_ALIAS = re.compile(r"-([0-9a-f]{16,}|none)\]$")


class Download:
    """A selection's perf.data, and a perf whose cache holds its symbols.tar and nothing else."""

    def __init__(self, lab: Lab, collector: Collector, symbols: bool = True, dwarf: int = 1,
                 **query: Any) -> None:
        directory = lab.new_directory("download")
        self.lab = lab
        self.collector = collector
        self.query = query
        self.perf = lab.perf()
        self.file = collector.download(directory / "perf.data", **query)
        if symbols:
            self.tar = collector.download(directory / "symbols.tar", "export/symbols.tar",
                                          dwarf=dwarf, **query)
            unpacked = lab.processes.run(["tar", "xf", self.tar, "-C", self.perf.buildid_dir])
            assert not unpacked.stderr

    def read(self, verb: str, *args: object, quiet: bool = True) -> str:
        return self.perf.read(verb, self.file, *args, quiet=quiet).stdout

    def rows(self, quiet: bool = True) -> Counter[Any]:
        """Samples and period by event, command, file and function."""
        rows: Counter[Any] = Counter()
        report = self.perf.report(self.file, "comm,dso,sym", "-w", "20,20,400,400,400", quiet=quiet)
        for event, found in report.items():
            for (comm, dso, symbol), row in found.items():
                dso = KERNEL_ALIAS.sub("]", dso).replace("[kernel]", "[kernel.kallsyms]")
                dso = dso.replace("[vdso32]", "[vdso]")  # once perf has read a 32-bit program
                add_row(rows, (event, comm, dso, symbol), row.samples, row.period)
        return rows

    def api_rows(self) -> Counter[Any]:
        return api_rows(self.collector, **self.query)

    def imported(self) -> Collector:
        """Another collector, which is given the download and then its symbol files."""
        collector = self.lab.collector()
        self.lab.agent("copy").import_file(self.file, to=collector)
        for link in self.perf.buildid_dir.glob(".build-id/*/*"):
            file = next(path for path in link.iterdir() if path.name != "kallsyms")
            put_symbols(collector, link.parent.name + link.name, file.read_bytes())
        return collector


def add_row(rows: Counter[Any], key: tuple[str, str, str, str], samples: int, period: int) -> None:
    event, comm, dso, symbol = key
    name = None if UNNAMED.search(symbol) else symbol
    rows[event, comm, dso, name, "samples"] += samples
    rows[event, comm, dso, name, "period"] += period


def reports(collector: Collector, by: str, **query: Any) -> dict[str, list[Any]]:
    """The rows with samples of their own as perf counts them, for each event that has any."""
    events = [event["name"] for event in collector.stats(**query)["events"] if event["samples"]]
    return {event: [row for row in
                    collector.report(by=by, leaf=1, **{**query, "event": event})["rows"]
                    if row["samples"]]
            for event in events if query.get("event", event) == event}


def api_rows(collector: Collector, tag: str = "", mode: str = "", **query: Any) -> Counter[Any]:
    rows: Counter[Any] = Counter()
    for event, found in reports(collector, "host,comm,dso,symbol", **query).items():
        for row in found:
            comm = f"{row['comm']}@{row['host']}" if tag else row["comm"]
            add_row(rows, (event, comm, row["dso"], row["symbol"]), row["samples"], row["self"])
    return rows


def exact_rows(collector: Collector, by: str = "comm,dso,symbol") -> dict[Any, Any]:
    """Every figure of every event's report, callers and unnamed addresses included."""
    return {(event, *(row[key] for key in by.split(","))):
            (row["samples"], row["self"], row["total"])
            for event in reports(collector, "comm")
            for row in collector.report(by=by, event=event)["rows"]}


def put_symbols(collector: Collector, hex_id: str, file: bytes) -> None:
    assert collector.put(f"symbols/{hex_id}", file).status in (200, 201, 204)
