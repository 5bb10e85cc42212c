"""The second pair of back ends: a catalog in PostgreSQL and objects in S3.

PERFLEET_BACKEND=fleet puts the collectors of all tests on them.
"""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .postgres import Database, Postgres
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


@dataclass
class Servers:
    postgres: Postgres
    s3: S3

    def fleet(self) -> Fleet:
        return Fleet(self.postgres.database(), self.s3.bucket())


@contextmanager
def own_servers(directory: Path, durable: bool = False) -> Iterator[Servers]:
    with closing(Processes(directory)) as processes, Postgres(processes, durable) as postgres:
        postgres.start()
        s3 = S3(processes, Path(tempfile.mkdtemp(dir=directory)))
        postgres.callback(s3.stop)
        yield Servers(postgres, s3.start())
