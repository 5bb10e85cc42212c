"""Checks Java stacks against class files: each caller's line must call the next frame's method."""

import re
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

from .runtimes import Frame, Profile

ANY_METHOD = "*"
INVOKE = re.compile(r'^ +(\d+): invoke(\w+) .*// \w+ (?:(\S+)\.)?"?([^":]+)"?:')


def class_of(frame: Frame) -> str:
    return frame.function.rpartition(".")[0]


def read_calls(javap: Path, class_path: Path, classes: set[str]) -> dict[tuple[str, int], set[str]]:
    """The names of the methods that each line of each class calls."""
    listing = subprocess.run(
        [javap, "-J-XX:TieredStopAtLevel=1", "-J-Dfile.encoding=UTF-8", "-J-Dstdout.encoding=UTF-8",
         "-p", "-c", "-l", "-cp", class_path, *classes], capture_output=True, text=True).stdout
    calls = defaultdict(set)
    for text in re.split(r"^}$", listing, flags=re.M)[:-1]:
        name = re.findall(r"(?:class|interface) ([^\s<]+)", text)[0]
        for method in text.split("\n\n"):
            starts = sorted((int(index), int(line))
                            for line, index in re.findall(r"line (\d+): (\d+)", method))
            for _, line in starts:
                calls[name, line] |= set()
            for index, kind, owner, callee in (
                    found.groups() for found in map(INVOKE.match, method.splitlines()) if found):
                linked = kind == "dynamic" or (owner or name).replace("/", ".").startswith(
                    "java.lang.invoke.")
                for _, line in [start for start in starts if start[0] <= int(index)][-1:]:
                    calls[name, line].add(ANY_METHOD if linked else callee)
    return calls


def impossible_calls(profile: Profile, javap: Path, class_path: Path) -> tuple[Counter, int]:
    """The samples of each pair of caller and callee that the bytecode rules out, and the number
    of pairs that could be checked."""
    pairs: Counter = Counter()
    for stack, samples in profile.stacks.items():
        for caller, callee in set(zip(stack, stack[1:])):
            if all(frame.language == "java" and frame.file for frame in (caller, callee)):
                pairs[caller, callee] += samples
    calls = read_calls(javap, class_path, {class_of(caller) for caller, _ in pairs})
    wrong: Counter = Counter()
    checked = 0
    for (caller, callee), samples in pairs.items():
        # A line of 0 has no entry, so a caller without a line is wrong if its class has lines.
        called = calls.get((class_of(caller), caller.line))
        if called is None and (class_of(caller), caller.first_line) not in calls:
            continue
        checked += 1
        if not {ANY_METHOD, callee.function.rpartition(".")[2]} & (called or set()):
            wrong[f"{caller.function}:{caller.line}", callee.function] += samples
    return wrong, checked
