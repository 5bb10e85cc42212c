"""Comparing the user stacks that stock perf prints for two files with the same samples."""

from collections import Counter
from pathlib import Path

from .perf import Perf

Stack = list[tuple[int, str]]  # offset and file, leaf first
KERNEL_START = 1 << 63


def read_stacks(text: str) -> list[Stack]:
    """From the output of `perf script -F tid,ip,dso`, in order of thread and then time."""
    samples = []
    for sample in filter(str.strip, text.split("\n\n")):
        tid, *lines = sample.strip().split("\n")
        frames = [(int(line.split()[0], 16), Path(line.split()[1].strip("()")).name)
                  for line in lines]
        samples.append((int(tid), [frame for frame in frames if frame[0] < KERNEL_START]))
    return [stack for _, stack in sorted(samples, key=lambda sample: sample[0])]


def perf_stacks(perf: Perf, file: Path) -> list[Stack]:
    return read_stacks(perf.read("script", file, "--no-inline", "--max-stack", 4096,
                                 "-F", "tid,ip,dso", quiet=False).stdout)


def same_frames(ours: Stack, theirs: Stack) -> bool:
    """A callchain has return addresses. From those that perf unwinds itself, it takes one."""
    return all(a[1] == b[1] and 0 <= a[0] - b[0] <= 2 for a, b in zip(ours, theirs))


def compare_stacks(ours: list[Stack], theirs: list[Stack]) -> Counter[str]:
    """Samples that are the same, longer (with all of perf's frames first), shorter or different."""
    verdicts: Counter[str] = Counter()
    for our, their in zip(ours, theirs, strict=True):
        if not same_frames(our, their):
            verdicts["different"] += 1
        elif len(our) == len(their):
            verdicts["same"] += 1
        else:
            verdicts["longer" if len(our) > len(their) else "shorter"] += 1
    return verdicts
