"""Three hosts at different rates that run a program with inlined functions. Every sample is known,
and llvm-addr2line says what is inlined where."""

import random
import re
from dataclasses import dataclass
from pathlib import Path

from . import crafted
from .collector import Collector
from .elf import build_id, code_segment, functions, tool
from .lab import Lab
from .machine import require_program

AT = 1_800_000_000
EVENTS = ["cpu-clock", "page-faults"]
# The label env, and the period: 99 Hz, 999 Hz, and one for each sample.
HOSTS = {"slow": ("prod", 10_101_010), "fast": ("prod", 1_001_001), "uneven": ("", None)}
THREADS = {(10, 10): "server", (10, 11): "worker", (20, 20): "cron"}
PROGRAM, LIBRARY, KERNEL = 0x400000, 0x7f0000000000, 0xffffffff81000000
SAMPLES, STEP_NS = 400, 2_500_003

SOURCE = """
#define INLINE inline __attribute__((always_inline))
#define CALLED __attribute__((noipa))
volatile long sink;
namespace shop {
CALLED void hash_rows(int n) { for (int i = 0; i < n; i++) sink++; }
template <class T> struct Basket {
    INLINE void grow(T n) { for (T i = 0; i < n; i++) sink += i; }
    INLINE void push_back(T n) { grow(n); sink = 3; hash_rows(n); }
};
INLINE void audit(int n) { sink ^= n; sink = 5; }
CALLED void checkout(int n) { sink = 1; Basket<int>().push_back(n); audit(n); }
CALLED void browse(int n) { sink = 2; audit(n); hash_rows(n); sink = 4; }
}
int main(int n, char **) { shop::checkout(n); shop::browse(n); }
"""

Frame = tuple[str, ...]  # the symbol, and then what is inlined there


@dataclass(frozen=True)
class Sample:
    host: str
    env: str
    comm: str
    pid: int
    tid: int
    event: str
    ns: int  # since AT
    period: int
    frames: tuple[Frame, ...]  # root first

    def stack(self, inline: bool) -> tuple[str, ...]:
        return tuple(name for frame in self.frames for name in (frame if inline else frame[:1]))


def frames_of(binary: Path) -> dict[Frame, int]:
    """An address for each chain of inlined functions."""
    offset, address, _ = code_segment(binary)
    offsets = [at for start, end, name in functions(binary) if re.match("_Z|main", name)
               for at in range(start, end)]
    text = tool(require_program("llvm-addr2line-14"), "-aif", "-e", binary,
                *(hex(at - offset + address) for at in offsets))
    blocks = re.split(r"^0x\w+\n", text, flags=re.MULTILINE)[1:]
    chains = {tuple(block.splitlines()[::2]): at for block, at in zip(blocks, offsets, strict=True)}
    return {tuple(tool("c++filt", "-p", *chain).splitlines()[::-1]): PROGRAM + at
            for chain, at in chains.items()}


def record(host: str, binary: Path,
           addresses: dict[Frame, int]) -> tuple[crafted.Recording, list[Sample]]:
    chance = random.Random(host)
    env, fixed = HOSTS[host]
    fields = crafted.CALLCHAIN | (0 if fixed else crafted.PERIOD)
    recording = crafted.Recording(
        *[crafted.Event(name, id=i + 1, config=2 * i, period=fixed or 1, fields=fields)
          for i, name in enumerate(EVENTS)], step_ns=STEP_NS)
    recording.kernel(KERNEL, crafted.build_id("kernel"))
    for (pid, tid), comm in THREADS.items():
        if pid != tid:
            recording.fork(pid, pid, tid)
        recording.comm(pid, comm, tid)
        recording.mmap(pid, PROGRAM, str(binary), bytes.fromhex(build_id(binary)))
        recording.mmap(pid, LIBRARY, "/lib/libz.so", crafted.build_id("libz"))
    samples = []
    for number in range(SAMPLES):
        (pid, tid), event = chance.choice(list(THREADS)), chance.random() < 0.3
        frames = chance.choices(list(addresses), k=chance.randint(1, 3))
        frames += [("deflate",)] * (pid == 20 and chance.random() < 0.5)
        leaf, *callers = [addresses.get(frame, LIBRARY + 0x1010) for frame in frames[::-1]]
        in_kernel = chance.random() < 0.2
        period = fixed or chance.randrange(1, 20_000_000)
        recording.sample(pid, [leaf, *(caller + 1 for caller in callers)],
                         [KERNEL + 0x1010] * in_kernel, tid=tid, event=event, period=period)
        samples.append(Sample(host, env, THREADS[pid, tid], pid, tid, EVENTS[event],
                              number * STEP_NS, period, (*frames, *[("schedule",)] * in_kernel)))
    return recording, samples


def fill(lab: Lab, collector: Collector) -> list[Sample]:
    binary = lab.new_directory("program") / "shop"
    binary.with_suffix(".cc").write_text(SOURCE)
    tool(require_program("g++"), "-O1", "-g", "-Wl,--build-id", "-o", binary,
         binary.with_suffix(".cc"))
    addresses = frames_of(binary)
    assert any(frame[1:] == ("shop::Basket<int>::push_back", "shop::Basket<int>::grow")
               for frame in addresses)
    for name, function in [("kernel", "schedule"), ("libz", "deflate")]:
        module = crafted.build_id(name)
        collector.put(f"symbols/{module.hex()}", crafted.symbol_file(module, {0x1000: function}),
                      status=200)
    truth = []
    for host, (env, _) in HOSTS.items():
        recording, samples = record(host, binary, addresses)
        lab.agent(host).import_file(recording.write(lab.new_directory("recording") / "perf.data"),
                                    "--at", AT, "--chunk-bytes", "16K",
                                    *["--label", f"env={env}"] * bool(env), to=collector)
        truth += samples
    return truth
