"""The stacks that tests/workloads/scenes.c must give, on any processor."""

import re
from collections import Counter
from pathlib import Path

from .elf import tool
from .programs import ROOT

SOURCE = ROOT / "tests/workloads/scenes.c"
FLAGS = ["-O2", "-D_GNU_SOURCE", "-fomit-frame-pointer", "-fno-optimize-sibling-calls",
         "-Wl,--build-id", "-pthread"]

# For each scene, a frame that only its samples have, and what all of those read from the root on.
# Names inside libc depend on its debug file, so any will do there.
LIBC = r"(?:[^;]+;){1,5}"
PLAY = rf"_start;{LIBC}main;play;"
SCENES = {
    "plain": ("realigned", rf"{PLAY}scene_plain;realigned;work"),
    "libc": ("compare", rf"{PLAY}scene_libc;{LIBC}compare;work"),
    "vdso": (r"\w*clock_gettime[^;]*;(__vdso|__kernel|\[vdso)", rf"{PLAY}scene_vdso;{LIBC}"),
    "plt": (r"\w+concurrency@plt", rf"{PLAY}scene_plt;pthread_getconcurrency@plt"),
    "signal": ("handler", rf"{PLAY}scene_signal;interrupted;[^;]+;handler;work"),
    "jit": (r"\[jit\][^;]*;work", rf"{PLAY}scene_jit;\[jit\][^;]*;work"),
    "thread": ("thread_main", rf"{LIBC}thread_main;work"),
}


def build_scenes(path: Path, *flags: object, compiler: str = "gcc") -> Path:
    tool(compiler, *FLAGS, *flags, "-o", path, SOURCE)
    return path


def read_folded(text: str) -> Counter[str]:
    """Samples by stack, without the command."""
    stacks: Counter[str] = Counter()
    for line in text.splitlines():
        stack, count = line.rsplit(" ", 1)
        stacks[stack.partition(";")[2]] += int(count)
    return stacks


def check_scene(stacks: Counter[str], scene: str) -> None:
    mark, whole = SCENES[scene]
    own = {stack: count for stack, count in stacks.items() if re.search(rf"(^|;){mark}", stack)}
    if scene == "vdso":  # the other scenes read the clock too
        own = {stack: count for stack, count in own.items()
               if not re.search(r"work;|scene_(?!vdso)", stack)}
    right = sum(count for stack, count in own.items() if re.match(whole, stack))
    # A sample may fall into the few instructions before or after the work.
    wrong = [stack for stack in own if not re.match(whole.removesuffix(";work"), stack)]
    assert right >= 3 and not wrong, f"{scene}: {own or stacks}"
