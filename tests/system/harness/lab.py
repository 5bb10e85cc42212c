"""Makes collectors, agents and perfs, each with its own directory, and ends them together."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any

from .agent import Agent
from .collector import Collector
from .perf import Perf
from .processes import Processes
from .proxy import Proxy


class Lab(contextlib.ExitStack):
    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        self.processes = Processes(self.new_directory("logs"))
        self.callback(self.processes.close)

    def new_directory(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.directory))

    def collector(self, *args: object, data: Path | None = None, **options: Any) -> Collector:
        """A running collector. Unless the test ends it, it must stop cleanly afterwards."""
        collector = Collector(self.processes, data or self.new_directory("data"), *args, **options)
        self.callback(collector.stop)
        return collector.start()

    def agent(self, host: str, spool: Path | None = None, **options: Any) -> Agent:
        return Agent(self.processes, spool or self.new_directory("spool"), host, **options)

    def proxy(self, collector: Collector | None, *rule: Any, **options: Any) -> Proxy:
        return self.enter_context(Proxy(collector, *rule, **options))

    def perf(self) -> Perf:
        return Perf(self.processes, self.new_directory("home"))
