"""perfleet-agent, with a host name and a spool of its own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .collector import Collector
from .processes import Process, Processes
from .programs import AGENT


class Agent:
    """to= is a Collector or a URL; without it, chunks stay in the spool. Other keyword arguments
    go to Processes.start. Methods that wait check the exit status unless status is None."""

    def __init__(self, processes: Processes, spool: Path, host: str, program: Path = AGENT,
                 **options: Any) -> None:
        self.processes = processes
        self.spool = spool
        self.host = host
        self.program = program
        self.options = options

    def start(self, verb: str, *args: object, to: Collector | str | None = None,
              command: Sequence[object] = (), **options: Any) -> Process:
        argv: list[object] = [self.program, verb]
        if verb in ("record", "import", "flush"):
            argv += ["--spool", self.spool]
        if verb in ("record", "import"):
            argv += ["--host", self.host]
        if to:
            argv += ["--collector", to if isinstance(to, str) else to.url]
        argv += [*args, "--", *command] if command else args
        return self.processes.start(argv, **{**self.options, **options})

    def run(self, verb: str, *args: object, status: int | None = 0, **options: Any) -> Process:
        return self.start(verb, *args, **options).wait(status)

    def record(self, *args: object, **options: Any) -> Process:
        return self.run("record", *args, **options)

    def start_recording(self, *args: object, **options: Any) -> Process:
        """Returns once the events count."""
        process = self.start("record", *args, **options)
        process.wait_for(r": recording ")
        return process

    def import_file(self, path: Path | str, *args: object, **options: Any) -> Process:
        return self.run("import", path, *args, **options)

    def flush(self, to: Collector | str, *args: object, **options: Any) -> Process:
        return self.run("flush", *args, to=to, **options)

    def dump(self, path: Path, *args: object, **options: Any) -> str:
        return self.run("dump", path, *args, **options).stdout

    def chunks(self) -> list[Path]:
        return sorted(self.spool.rglob("*.lz4"))
