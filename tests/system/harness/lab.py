"""Makes collectors, agents and perfs, each with its own directory, and ends them together."""

import contextlib
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from .agent import Agent
from .collector import Collector
from .machine import require_root
from .perf import Perf
from .processes import Processes, reserve_port
from .proxy import Proxy


class Lab(contextlib.ExitStack):
    # With PERFLEET_BACKEND=fleet, what gives each collector an empty catalog and bucket.
    new_fleet: Callable[[], Any] | None = None

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        self.processes = Processes(self.new_directory("logs"))
        self.callback(self.processes.close)

    def new_directory(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.directory))

    def small_disk(self, size: str) -> Path:
        """An empty file system, whose size is spelt as for tmpfs."""
        require_root("a small file system")
        path = self.new_directory("disk")
        if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", path]).returncode:
            pytest.skip("needs to mount a tmpfs")
        self.callback(subprocess.run, ["umount", "--lazy", path])
        return path

    def collector(self, *args: object, data: Path | None = None, **options: Any) -> Collector:
        """A running collector. Unless the test ends it, it must stop cleanly afterwards. A test
        that names its data, its back ends or fleet=None gets those on either setting."""
        if Lab.new_fleet and not data and not {"--catalog", "--objects", "--config"} & {*args}:
            options = {"fleet": Lab.new_fleet(), **options}
        collector = Collector(self.processes, data or self.new_directory("data"), *args, **options)
        # Or another test run could take the port between a stop and a start.
        collector.port = self.enter_context(reserve_port()).getsockname()[1]
        self.callback(collector.stop)
        return collector.start()

    def agent(self, host: str, spool: Path | None = None, **options: Any) -> Agent:
        return Agent(self.processes, spool or self.new_directory("spool"), host, **options)

    def proxy(self, collector: Collector | None, *rule: Any, **options: Any) -> Proxy:
        return self.enter_context(Proxy(collector, *rule, **options))

    def perf(self) -> Perf:
        return Perf(self.processes, self.new_directory("home"))
