"""The second pair of back ends: a catalog in PostgreSQL and objects in S3.

PERFLEET_BACKEND=fleet puts the collectors of all tests on them. Run as a program, this module
starts both servers, prints a value for PERFLEET_FLEET_PORTS, and ends when its input does.
"""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .postgres import Database, Postgres, new_database
from .processes import Processes
from .s3 import S3, Bucket


@dataclass
class StoredObject:
    """An object in S3, with the methods that its file would have in a data directory."""
    bucket: Bucket
    key: str

    @property
    def name(self) -> str:
        return Path(self.key).name

    def read_bytes(self) -> bytes:
        return self.bucket.get(self.key)

    def write_bytes(self, data: bytes) -> None:
        self.bucket.put(self.key, bytes(data))

    def unlink(self) -> None:
        self.bucket.delete(self.key)


@dataclass
class Fleet:
    """What the collectors of one fleet share."""
    database: Database
    bucket: Bucket

    @property
    def args(self) -> list[str]:
        return ["--catalog", self.database.url(), *self.bucket.args]

    def objects(self, folder: str) -> list[StoredObject]:
        return [StoredObject(self.bucket, key) for key in sorted(self.bucket.sizes(f"{folder}/"))]


class RunningS3(S3):
    """A server that something else has started."""

    def __init__(self, port: int) -> None:
        self.ports = {"s3.port": port}
        self.endpoint = f"http://127.0.0.1:{port}"


@dataclass
class Servers:
    postgres_port: int
    s3_port: int

    def fleet(self) -> Fleet:
        database = new_database(self.postgres_port)
        return Fleet(database, Bucket(RunningS3(self.s3_port), database.schema))


@contextmanager
def own_servers(directory: Path, durable: bool = False) -> Iterator[tuple[Postgres, S3, Servers]]:
    with closing(Processes(directory)) as processes, Postgres(processes, durable) as postgres:
        postgres.start()
        s3 = S3(processes, Path(tempfile.mkdtemp(dir=directory))).start()
        yield postgres, s3, Servers(postgres.port, s3.ports["s3.port"])


@contextmanager
def shared_servers(directory: Path) -> Iterator[Servers]:
    """Those of tests/run, or else new ones."""
    if ports := os.environ.get("PERFLEET_FLEET_PORTS"):
        yield Servers(*map(int, ports.split(",")))
    else:
        with own_servers(directory) as (_, _, servers):
            yield servers


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, own_servers(Path(scratch)) as (_, _, running):
        print(f"{running.postgres_port},{running.s3_port}", flush=True)
        sys.stdin.read()
