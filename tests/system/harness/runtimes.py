"""Records Python, Java and the like with the default settings, and reads their stacks."""

import contextlib
import gzip
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE
from typing import Any, NamedTuple

from .collector import Collector
from .lab import Lab
from .machine import require_conda
from .processes import Process, wait_until
from .recorded_host import ROOMY

ALL_RUNTIMES = bool(os.environ.get("PERFLEET_ALL_RUNTIMES"))
DEBIAN = "debian"
AGENT_NICENESS = -15

# The arguments with which each runtime loads, and then waits.
IDLE_ARGUMENTS = {
    "java": ["-XX:+UnlockDiagnosticVMOptions", "-XX:+PauseAtStartup"],
    "node": [], "php": [], "python3": [], "ruby": [],
}


class Frame(NamedTuple):
    function: str  # "[python]" and the like for a managed frame without a name
    file: str
    line: int
    language: str
    first_line: int
    dso: str


Stack = tuple[Frame, ...]  # the outermost caller first


def only(language: str, stack: Stack) -> Stack:
    return tuple(frame for frame in stack if frame.language == language)


def functions(stack: Stack) -> tuple[str, ...]:
    return tuple(frame.function for frame in stack)


@dataclass
class Profile:
    collector: Collector
    stacks: Counter[Stack]  # samples
    cut_share: float

    @property
    def samples(self) -> int:
        return sum(self.stacks.values())

    def count(self, test: Callable[[Stack], object]) -> int:
        return sum(samples for stack, samples in self.stacks.items() if test(stack))

    def share(self, test: Callable[[Stack], object]) -> float:
        return self.count(test) / self.samples

    def of_language(self, language: str) -> Counter[Stack]:
        """Each stack with that language's frames alone. () has the samples without any."""
        stacks: Counter[Stack] = Counter()
        for stack, samples in self.stacks.items():
            stacks[only(language, stack)] += samples
        return stacks

    def __repr__(self) -> str:
        return "\n".join(
            f"{samples} " + ";".join(f"{frame.function}:{frame.line}" for frame in stack)
            for stack, samples in self.stacks.most_common(20))


def varints(data: bytes, at: int = 0) -> Iterator[tuple[int, int]]:
    """Each number, and where it ends."""
    number = shift = 0
    for position in range(at, len(data)):
        number |= (data[position] & 0x7f) << shift
        shift += 7
        if data[position] < 0x80:
            yield number, position + 1
            number = shift = 0


def fields(message: bytes) -> defaultdict[int, list[Any]]:
    """The values of a protocol buffer's fields. pprof has only numbers and bytes."""
    found = defaultdict(list)
    at = 0
    while at < len(message):
        numbers = varints(message, at)
        (key, _), (value, at) = next(numbers), next(numbers)
        found[key >> 3].append(message[at:at + value] if key & 7 else value)
        at += value if key & 7 else 0
    return found


def table(messages: list[bytes], *numbers: int) -> dict[int, list[Any]]:
    """The given fields of each message, by its id."""
    return {row[1][0]: [(row[number] or [0])[0] for number in numbers]
            for row in map(fields, messages)}


def repeated(values: list[Any]) -> list[int]:
    """A field's numbers, packed or not."""
    return [number for value in values for number in
            ([value] if isinstance(value, int) else (packed for packed, _ in varints(value)))]


def read_profile(collector: Collector, **query: Any) -> Profile:
    """Keyword arguments are the API's, such as event, match and interpreter."""
    report = collector.report(by="dso,language", **query)
    languages = {row["dso"]: row["language"] for row in report["rows"]}
    pprof = fields(gzip.decompress(collector.get("export/pprof", inline=0, **query).body))
    strings = [text.decode() for text in pprof[6]]
    mappings, named = table(pprof[3], 5), table(pprof[5], 2, 4, 5)
    frames = {}
    for location, (mapping, place) in table(pprof[4], 2, 4).items():
        (function, (line,)), = table([place], 2).items()
        name, file, first_line = named[function]
        dso = strings[mappings[mapping][0]]
        frames[location] = Frame(strings[name], strings[file], line, languages.get(dso, "native"),
                                 first_line, dso)
    stacks: Counter[Stack] = Counter()
    for sample in map(fields, pprof[2]):
        stacks[tuple(frames[at] for at in reversed(repeated(sample[1])))] += repeated(sample[2])[0]
    return Profile(collector, stacks, report["cut_stacks"] / max(report["samples"], 1))


def keep_up() -> None:
    """As an agent's preexec_fn, makes up for the sanitizers and for the tests that run beside it.
    Names must be read while their process lives, and these workloads live for a second."""
    os.setpriority(os.PRIO_PROCESS, 0, AGENT_NICENESS)
    with contextlib.suppress(FileNotFoundError):
        Path("/proc/self/autogroup").write_text(str(AGENT_NICENESS))


def start_idle_runtimes(lab: Lab, command: Sequence[object], **options: Any) -> list[Process]:
    """A stopped process of each runtime that the command names."""
    started = []
    for path in (Path(word) for word in command if isinstance(word, (str, Path))):
        if path.name in IDLE_ARGUMENTS and path.is_file():
            idle = lab.processes.start([path, *IDLE_ARGUMENTS[path.name]],
                                       **{**options, "cwd": lab.directory, "stdin": PIPE})
            wait_until(lambda: is_loaded(idle), f"{path} to load")
            idle.freeze()
            started.append(idle)
    return started


def is_loaded(idle: Process) -> bool:
    assert idle.returncode is None, idle
    if idle.argv[0].endswith("java"):
        return "libjvm.so" in Path(f"/proc/{idle.pid}/maps").read_text()
    return bool(re.search(r"State:\s+S", Path(f"/proc/{idle.pid}/status").read_text()))


def run_recorded(lab: Lab, command: Sequence[object], *flags: object, **options: Any) -> Collector:
    """Starts a command under an agent that has met its runtime before, as one that is always on
    has. Options are those of Processes.start, for the command."""
    idle = start_idle_runtimes(lab, command, **options)
    workload = lab.processes.start(["sh", "-c", 'read line; exec "$@" </dev/null', "sh", *command],
                                   stdin=PIPE, **options)
    collector = lab.collector()
    pids = ",".join(str(process.pid) for process in (workload, *idle))
    agent = lab.agent("alpha").start_recording("-p", pids, *ROOMY, *flags, to=collector,
                                               preexec_fn=keep_up)
    workload.open_gate().wait()
    agent.stop()
    for process in idle:
        process.kill()
    return collector


def record(lab: Lab, command: Sequence[object], *flags: object, **options: Any) -> Profile:
    """The profile of run_recorded()."""
    return read_profile(run_recorded(lab, command, *flags, **options))


def record_running(lab: Lab, pid: int, *flags: object, samples: int = 100) -> Profile:
    """Records a process that is running already, until so many samples have arrived."""
    collector = lab.collector()
    agent = lab.agent("alpha").start_recording("-p", pid, "--chunk-seconds", 0.5, *ROOMY, *flags,
                                               to=collector, preexec_fn=keep_up)
    wait_until(lambda: collector.samples() >= samples, f"{samples} samples")
    agent.stop()
    return read_profile(collector)


def versions(usual: Sequence[str], others: Sequence[str]) -> list[str]:
    """For parametrize: DEBIAN, or packages of conda-forge such as "python=3.13". The others
    count only with PERFLEET_ALL_RUNTIMES=1."""
    return list(dict.fromkeys([*usual, *(others if ALL_RUNTIMES else ())]))


def program(version: str, name: str) -> Path:
    """A program such as "python3" in one of versions(). Skips the test without micromamba."""
    return (Path("/usr") if version == DEBIAN else require_conda(version)) / "bin" / name
