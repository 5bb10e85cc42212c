"""Stock perf, with a home and a build-id cache of its own."""

import re
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .perf_data import PIPE_HEADER
from .processes import Process, Processes

SCRIPT_LINE = re.compile(r" *(.*?) +(-?\d+)/(-?\d+) +(\d+)\.(\d{9}): +(\d+) +(\S+): *")


@dataclass
class Sample:
    comm: str
    pid: int
    tid: int
    time_ns: int
    period: int
    event: str


@dataclass
class Row:
    samples: int
    period: int


def is_in_pipe_mode(file: Path) -> bool:
    if file.is_dir():
        return False
    with open(file, "rb") as content:
        return file.suffix == ".lz4" or content.read(16) == PIPE_HEADER


class Perf:
    """A file is a perf.data or a chunk (*.lz4), which goes through lz4 -dc and a pipe. The readers
    fail on any warning from perf, unless called with quiet=False."""

    def __init__(self, processes: Processes, home: Path) -> None:
        self.processes = processes
        self.home = home
        self.buildid_dir = home / ".debug"
        self.buildid_dir.mkdir(parents=True)

    def run(self, *args: object, **options: Any) -> Process:
        env = {"HOME": self.home, "PERF_CONFIG": "/dev/null", "LC_ALL": "C", "TZ": "UTC"}
        return self.processes.run(
            ["perf", "--no-pager", "--buildid-dir", self.buildid_dir, *args], env=env, **options)

    def record(self, output: Path, *args: object, command: Sequence[object]) -> Path:
        """Caches no binaries, so that names can only come from where the test puts them."""
        self.run("record", "--no-buildid-cache", "--no-bpf-event", "-o", output, *args,
                 "--", *command)
        return output

    def read(self, verb: str, file: Path, *args: object, quiet: bool = True) -> Process:
        if file.suffix == ".lz4":
            lz4 = self.processes.start(["lz4", "-dc", file], stdout=subprocess.PIPE)
            assert lz4.popen.stdout
            with lz4.popen.stdout as pipe:
                result = self.run(verb, "-i", "-", *args, stdin=pipe)
            lz4.wait()
        else:
            result = self.run(verb, "-i", file, *args)
        warnings = re.sub(r"Error:\nThe .* data has no samples!", "", result.stderr).strip()
        assert not (quiet and warnings), f"perf warns: {result}"
        return result

    def report(self, file: Path, sort: str = "sym", *args: object,
               quiet: bool = True) -> dict[str, dict[Any, Row]]:
        """Event -> key -> row, without callees. With several sort keys, the key is a tuple."""
        # In pipe mode, --no-group crashes perf 6.1 for one counter id in 256. Chunks and
        # downloads have no groups.
        ungrouped = [] if is_in_pipe_mode(file) else ["--no-group"]
        text = self.read("report", file, "--stdio", "--no-children", *ungrouped, "-g", "none",
                         "-t", "\x1f", "-F", f"sample,period,{sort}", "--sort", sort, *args,
                         quiet=quiet).stdout
        events: dict[str, dict[Any, Row]] = {}
        rows: dict[Any, Row] = {}
        for line in text.splitlines():
            if heading := re.match(r"# Samples: .* of events? '(.*)'", line):
                rows = events.setdefault(heading[1], {})
            elif "\x1f" in line and not line.startswith("#"):
                samples, period, *fields = line.split("\x1f")
                names = tuple(re.sub(r"^\[.\] ", "", field.strip()) for field in fields)
                row = rows.setdefault(names if len(names) > 1 else names[0], Row(0, 0))
                row.samples += int(samples)
                row.period += int(period)
        return events

    def samples_by(self, file: Path, sort: str = "sym", **options: Any) -> Counter[Any]:
        """Over all events."""
        counts: Counter[Any] = Counter()
        for rows in self.report(file, sort, **options).values():
            counts.update({key: row.samples for key, row in rows.items()})
        return counts

    def script(self, file: Path, *args: object, quiet: bool = True) -> list[Sample]:
        text = self.read("script", file, "--ns", "-G", "-F", "comm,pid,tid,time,period,event",
                         *args, quiet=quiet).stdout
        samples = []
        for line in text.splitlines():
            found = SCRIPT_LINE.fullmatch(line)
            assert found, f"perf script printed {line!r}"
            comm, pid, tid, seconds, ns, period, event = found.groups()
            samples.append(Sample(comm, int(pid), int(tid), int(seconds + ns), int(period), event))
        return samples

    def stats(self, file: Path, quiet: bool = True) -> Counter[str]:
        """Records by type, such as SAMPLE and TOTAL."""
        text = self.read("report", file, "--stats", quiet=quiet).stdout
        totals = re.split(r"^\S.* stats:$", text, flags=re.MULTILINE)[1]
        return Counter({name: int(n) for name, n in re.findall(r"(\w+) events: +(\d+)", totals)})
