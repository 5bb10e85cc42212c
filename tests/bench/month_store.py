"""A collector that holds a made-up fleet, in a directory that a later run can use again."""

import contextlib
import dataclasses
import http.client
import json
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from collector import cpu_seconds, peak_megabytes
from harness import catalog
from harness.collector import Collector
from harness.fleet import Fleet
from harness.lab import Lab
from harness.postgres import Database, Postgres
from harness.s3 import S3, Bucket
from synthetic.fleet import Shape
from synthetic.upload import upload

SCHEMA = "month"


def say(text: str) -> None:
    print(time.strftime("%T"), text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def kept_postgres(lab: Lab, kept: Path) -> Iterator[Database]:
    """The server's user may be unable to enter kept, so the data is moved in and out."""
    with Postgres(lab.processes, durable=True) as postgres:
        data = postgres.directory / "data"
        if kept.exists():
            shutil.rmtree(data)
            subprocess.run(["cp", "-a", kept, data], check=True)
        database = Database(postgres.start().port, SCHEMA)
        database.run(f"CREATE SCHEMA IF NOT EXISTS {SCHEMA}")
        try:
            yield database
        finally:
            postgres.stop()
            shutil.rmtree(kept, ignore_errors=True)
            subprocess.run(["mv", data, kept], check=True)


@contextlib.contextmanager
def kept_s3(lab: Lab, kept: Path) -> Iterator[Bucket]:
    kept.mkdir(exist_ok=True)
    s3, ports = S3(lab.processes, kept), kept / "ports.json"
    # SeaweedFS keeps its own addresses in its data.
    if ports.exists():
        s3.ports = json.loads(ports.read_text())
        s3.endpoint = f"http://127.0.0.1:{s3.ports['s3.port']}"
    ports.write_text(json.dumps(s3.ports))
    try:
        yield Bucket(s3.start(), SCHEMA)
    finally:
        s3.stop()


@dataclasses.dataclass
class Answer:
    status: int
    body: bytes
    seconds: float
    cpu_seconds: float
    peak_megabytes: int


class Store:
    """facts has the fleet's shape, the truth, and the figures of the ingest."""

    def __init__(self, collector: Collector, directory: Path) -> None:
        self.collector = collector
        self.facts_file = directory / "facts.json"
        self.facts: dict[str, Any] = {}
        if self.facts_file.exists():
            self.facts = json.loads(self.facts_file.read_text())

    @property
    def shape(self) -> Shape:
        return Shape(**self.facts["shape"])

    @property
    def samples(self) -> int:
        return int(self.facts["selections"]["month"]["samples"])

    def ask(self, target: str, method: str = "GET") -> Answer:
        """It waits for as long as it takes."""
        collector = self.collector
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", collector.port)) as link:
            cpu, started = cpu_seconds(collector), time.monotonic()
            link.request(method, f"/api/v1/{target}")
            response = link.getresponse()
            body = response.read()
            return Answer(response.status, body, time.monotonic() - started,
                          cpu_seconds(collector) - cpu, peak_megabytes(collector.process))

    def compact(self) -> Answer:
        answer = self.ask("compact", "POST")
        assert answer.status == 200, answer.body
        say(f"compacted in {answer.seconds:.0f} s, with {answer.cpu_seconds:.0f} s of CPU")
        return answer

    def fill(self, shape: Shape, compact: bool) -> None:
        say(f"sending {shape.days} days of {shape.hosts:,} hosts to {self.collector.program}")
        started, own_cpu = time.monotonic(), time.process_time()
        self.facts = upload(self.collector.port, shape)
        ingest = {"send_seconds": time.monotonic() - started,
                  "generator_cpu_seconds": time.process_time() - own_cpu}
        say(f"sent {self.samples:,} samples in {ingest['send_seconds']:.0f} s")
        ingest["compact_seconds"] = self.compact().seconds if compact else 0
        ingest["cpu_seconds"] = cpu_seconds(self.collector)
        ingest["peak_megabytes"] = peak_megabytes(self.collector.process)
        self.facts |= {"shape": dataclasses.asdict(shape), "ingest": ingest}
        self.facts_file.write_text(json.dumps(self.facts))

    def stored_bytes(self) -> Counter[str]:
        """By folder, and the catalog's. It stops the collector, which empties SQLite's log."""
        collector = self.collector
        collector.stop()
        sizes: Counter[str] = Counter()
        if collector.fleet:
            for name, size in collector.fleet.bucket.sizes().items():
                sizes[name.partition("/")[0]] += size
            sizes["catalog"] = sum(size for (size,) in catalog.run(
                collector, "SELECT pg_total_relation_size(relid) FROM pg_stat_user_tables"))
            return sizes
        for path in collector.data.glob("objects/*/*"):
            sizes[path.parent.name] += path.stat().st_size
        sizes["catalog"] = sum(path.stat().st_size for path in collector.data.glob("catalog.db*"))
        return sizes

    def catalog_rows(self) -> dict[str, int]:
        tables = catalog.run(self.collector, "SELECT relname FROM pg_stat_user_tables"
                             if self.collector.fleet
                             else "SELECT name FROM sqlite_schema WHERE type = 'table'")
        return {table: catalog.run(self.collector, f"SELECT COUNT(*) FROM {table}")[0][0]
                for (table,) in sorted(tables)}


@contextlib.contextmanager
def open_store(lab: Lab, directory: Path, program: Path, shared: bool,
               args: list[str]) -> Iterator[Store]:
    """With shared, on PostgreSQL and S3. What an unfinished ingest left is removed."""
    if not (directory / "facts.json").exists():
        shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        fleet = Fleet(stack.enter_context(kept_postgres(lab, directory / "postgres")),
                      stack.enter_context(kept_s3(lab, directory / "s3"))) if shared else None
        collector = lab.collector(*args, data=directory / "data", program=program, fleet=fleet)
        stack.callback(collector.stop)
        yield Store(collector, directory)
