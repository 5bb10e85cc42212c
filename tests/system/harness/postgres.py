"""A real PostgreSQL server on loopback, with passwords on."""

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psycopg2

from .machine import require_debian
from .processes import Process, Processes
from .s3 import free_ports

USER = "perfleet"
PASSWORD = "password-that-must-never-be-logged"


def copy_programs(directory: Path) -> Path:
    """To where a user without privileges can run them."""
    shutil.copytree(require_debian("postgresql-15") / "usr", directory / "usr", symlinks=True,
                    ignore=shutil.ignore_patterns("bitcode", "doc", "locale", "man"))
    return directory / "usr/lib/postgresql/15/bin"


class Database:
    """A place for one catalog. It is a schema, which costs far less than a database."""

    def __init__(self, port: int, schema: str) -> None:
        self.port = port
        self.schema = schema

    def url(self, port: int | None = None, password: str = PASSWORD) -> str:
        return (f"postgresql://{USER}:{password}@127.0.0.1:{port or self.port}/postgres"
                f"?options=-csearch_path%3D{self.schema}")

    def connect(self) -> Any:
        return contextlib.closing(psycopg2.connect(self.url()))

    def run(self, sql: str, *arguments: object) -> list[tuple[Any, ...]]:
        with self.connect() as connection, connection, connection.cursor() as cursor:
            cursor.execute(sql, arguments or None)
            return list(cursor.fetchall()) if cursor.description else []


class Postgres(contextlib.ExitStack):
    """Without durable it does not sync, which only a power cut would show."""

    def __init__(self, processes: Processes, durable: bool = False) -> None:
        super().__init__()
        self.processes = processes
        self.port = free_ports(1)[0]
        self.durable = durable
        self.process: Process | None = None
        # The server refuses to run as root, and its user may not enter pytest's directories.
        self.directory = Path(self.enter_context(
            tempfile.TemporaryDirectory(prefix="perfleet-test-", dir="/tmp")))
        self.programs = copy_programs(self.directory)
        self.options: dict[str, Any] = {"cwd": self.directory}
        (self.directory / "password").write_text(PASSWORD)
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            for path in (self.directory, self.directory / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
            self.options.update(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[])
        # Its own order of names differs from that of their bytes, as on most servers.
        processes.run([self.programs / "initdb", "--pgdata=data", "--no-sync", "--encoding=UTF8",
                       "--locale=C", "--locale-provider=icu", "--icu-locale=en",
                       f"--username={USER}", "--pwfile=password", "--auth=scram-sha-256"],
                      **self.options)
        self.callback(self.stop, crash=True)

    def start(self) -> "Postgres":
        """Also after stop, then on the same port and data."""
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "max_connections": 300,
                    "unix_socket_directories": "", "fsync": self.durable}
        self.process = self.processes.start(
            [self.programs / "postgres", "-D", "data",
             *(f"--{name}={value}" for name, value in settings.items())], **self.options)
        self.process.wait_for("ready to accept connections")
        return self

    def stop(self, crash: bool = False) -> None:
        if self.process:
            self.process.stop(signal.SIGQUIT if crash else signal.SIGINT, status=None)
            self.process = None

    @contextlib.contextmanager
    def stopped(self, crash: bool = False) -> Iterator[None]:
        self.stop(crash)
        try:
            yield
        finally:
            self.start()

    def database(self) -> Database:
        database = Database(self.port, f"test_{os.urandom(6).hex()}")
        database.run(f"CREATE SCHEMA {database.schema}")
        return database

    def cpu_seconds(self) -> float:
        """Of the server and all its processes, those that have ended too."""
        assert self.process
        children = subprocess.check_output(["pgrep", "-P", str(self.process.pid)], text=True)
        ticks = 0
        for pid in (self.process.pid, *children.split()):
            with contextlib.suppress(OSError):
                fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                ticks += sum(map(int, fields[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")
