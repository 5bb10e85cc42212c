"""The stock readers of the exports: Go's pprof, and the Firefox Profiler's command line."""

import contextlib
import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .machine import require_conda
from .processes import TIMEOUT, wait_until

# The last version that comes with pprof built.
GO_PACKAGE = "go-nocgo=1.24"
NODE_PACKAGE = "nodejs=24"
PROFILER_PACKAGE = "@firefox-devtools/profiler-cli@0.10.0"


def run(*argv: object, env: Mapping[str, object] | None = None, cwd: Path | None = None) -> str:
    """Standard output and error together."""
    done = subprocess.run([str(word) for word in argv], cwd=cwd, text=True, timeout=5 * TIMEOUT,
                          env={**os.environ, **{k: str(v) for k, v in (env or {}).items()}},
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == 0, done.stdout
    return done.stdout


def go(*args: object, cwd: Path | None = None, **env: object) -> str:
    prefix = require_conda(GO_PACKAGE)
    return run(prefix / "bin/go", *args, cwd=cwd, env={
        "GOROOT": prefix / "go", "GOCACHE": prefix / "cache", "GOTOOLCHAIN": "local",
        "GOPROXY": "off", "GOFLAGS": "-buildvcs=false", "CGO_ENABLED": 0, **env})


@dataclass
class Line:
    function: str
    file: str
    line: int
    start_line: int


@dataclass
class PprofSample:
    values: list[int]
    labels: dict[str, str]
    locations: list[list[Line]]  # leaf first, and in each the innermost function first


class Pprof:
    """What `go tool pprof -raw` makes of a file."""

    def __init__(self, file: Path) -> None:
        self.head, rest = go("tool", "pprof", "-raw", file).split("\nSamples:\n")
        samples, rest = rest.split("Locations\n")
        places, self.mappings = rest.split("Mappings\n")
        self.measures, *lines = samples.splitlines()

        locations: dict[str, list[Line]] = {}
        for text in places.splitlines():
            found = re.fullmatch(
                r" *(?:(\d+): 0x0 M=\d+ )?(.*) (\S*?):(\d+)(?::0)? s=(\d+)(?:\(.*\))?", text)
            assert found, text
            if found[1]:
                location = locations[found[1]] = []
            location.append(Line(found[2], found[3], int(found[4]), int(found[5])))

        self.samples: list[PprofSample] = []
        for text in lines:
            if found := re.fullmatch(r"([ \d]+): ([ \d]*)", text):
                self.samples.append(PprofSample([int(value) for value in found[1].split()], {},
                                                [locations[id] for id in found[2].split()]))
            else:
                self.samples[-1].labels.update(re.findall(r"(\w+):\[(.*?)\](?= \w+:\[|$)", text))


class FirefoxProfiler:
    """The profiler's own code, as a daemon that holds one profile."""

    def __init__(self, directory: Path) -> None:
        prefix = require_conda(NODE_PACKAGE)
        self.env = {"PATH": f"{prefix}/bin:{os.environ['PATH']}",
                    "PROFILER_CLI_SESSION_DIR": str(directory)}
        home = prefix / PROFILER_PACKAGE.split("/")[1]
        self.program = home / "node_modules/.bin/profiler-cli"
        if not self.program.exists():
            run(prefix / "bin/npm", "install", "--ignore-scripts", "--no-audit", "--prefix", home,
                PROFILER_PACKAGE, env=self.env)

    def succeeds(self, *args: str | Path) -> bool:
        return subprocess.run([self.program, *args], env={**os.environ, **self.env},
                              timeout=TIMEOUT).returncode == 0

    def ask(self, *args: object) -> Any:
        return json.loads(run(self.program, *args, "--json", env=self.env))

    @contextlib.contextmanager
    def holding(self, file: Path) -> Iterator[None]:
        try:
            # load waits only half a second for its daemon.
            if not self.succeeds("load", file):
                wait_until(lambda: self.succeeds("thread", "list"), "the profile to load")
            yield
        finally:
            self.succeeds("stop", "--all")
