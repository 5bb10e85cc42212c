"""Draws the samples of a chunk, and writes the chunk as an agent would."""

import ctypes
import subprocess
import tempfile
from array import array
from bisect import bisect_left
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import lz4.frame

from harness.chunks import RECORD_FINISHED_INIT, envelope_frame
from harness.crafted import (CALLCHAIN, CGROUP, KERNEL, KERNEL_CONTEXT, PERIOD, USER,
                             USER_CONTEXT, Event, Recording, record)
from harness.perf_data import ATTR, SAMPLE
from harness.pods import cgroup_of, pod

from .fleet import RESTART_NS, Chunk, Content, Shape
from .programs import (FUNCTION_BYTES, KERNEL_START, SERVICE_STACKS, THREADS, Module, Programs,
                       Stack, programs)

HZ = 99
PERIOD_NS = 10**9 // HZ
EVENT = Event(period=PERIOD_NS, fields=CALLCHAIN | PERIOD | CGROUP)
CPUS = 4  # as in samples.c
STATUS = {"version": "0.1.0", "cpu_seconds": 1.5, "rss_bytes": 30 << 20, "spool_bytes": 0,
          "spool_chunks": 0, "stacks": {"method": "kernel", "missing": None, "runtimes": []}}


class Draw(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in (
        "seed samples start_ns end_ns period_ns slide pid first_stack stacks daemon_stacks "
        "variant_favourite build_favourite").split()]


@cache
def native() -> ctypes.PyDLL:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["gcc", "-O3", "-march=native", "-shared", "-fPIC", "-o", f"{scratch}/lib",
                        Path(__file__).with_suffix(".c"), "-lm"], check=True)
        library = ctypes.PyDLL(f"{scratch}/lib")
    pointer, number = ctypes.c_void_p, ctypes.c_uint32
    library.write_samples.argtypes = [pointer] * 6
    library.write_samples.restype = ctypes.c_uint64
    library.count_samples.argtypes = [pointer, number, number, pointer, pointer]
    return library


def zeros(kind: str, count: int) -> array:
    return array(kind, [0]) * count


def address(items: array) -> int:
    return items.buffer_info()[0]


def process_number(code: Programs, program: Module) -> int:
    """0 for a host's service. Its pid and its cgroup's id follow from this."""
    return code.daemons.index(program) + 1 if program in code.daemons else 0


def template(code: Programs, stack: Stack) -> list[int]:
    chain = [KERNEL_CONTEXT, *code.frames(stack.kernel)] if stack.kernel else []
    chain += [USER_CONTEXT, *code.frames(stack.user)]
    process = process_number(code, stack.program)
    header = SAMPLE | (KERNEL if stack.kernel else USER) << 32 | 8 * (len(chain) + 9) << 48
    task = (10 * process + stack.thread) << 32 | 10 * process
    return [header, EVENT.id, 0, task, 0, 0, PERIOD_NS, len(chain), *chain, 100 + process]


@cache
def templates() -> tuple[array, array]:
    """The words of a record for each stack, and where each record starts."""
    code = programs()
    words, starts = array("Q"), array("I", [0])
    for stack in code.stacks:
        words.extend(template(code, stack))
        starts.append(len(words))
    return words, starts


def pod_of(content: Content) -> dict[str, Any]:
    workload = programs().services[content.service].name
    return pod("shop", f"{workload}-{content.pod}-{content.build}", workload=workload)


def head(content: Content, draw: Draw) -> bytes:
    """With the preamble."""
    code = programs()
    records = Recording(EVENT, step_ns=0)
    records.time = 0
    records.parts[1] = record(ATTR, EVENT.attr() + array("Q", range(1, CPUS + 1)).tobytes())
    records.kernel(KERNEL_START, code.kernel.id(0))
    for process, program in enumerate([code.services[content.service], *code.daemons]):
        pid = draw.pid + 10 * process
        records.cgroup(100 + process,
                       cgroup_of(pod_of(content)) if content.pod and not process
                       else f"/system.slice/{program.name}.service")
        records.comm(pid, program.name)
        for thread in range(1, 1 if process else len(THREADS)):
            records.comm(pid, f"{program.name}-{THREADS[thread]}", pid + thread)
        for module, build in ((program, 0 if process else content.build), (code.library, 0)):
            records.mmap(pid, module.start + draw.slide, module.path, module.id(build),
                         len(module.functions) * FUNCTION_BYTES, module.first_offset(build))
    return b"".join(records.parts) + record(RECORD_FINISHED_INIT, b"")


def plan_draw(content: Content) -> Draw:
    code = programs()
    # The processes start again with each build.
    start = hash((content.service, content.build, content.pod))
    return Draw(hash(content), content.samples, content.start_ns, content.end_ns - RESTART_NS - 1,
                PERIOD_NS, start % 2**24 << 12, 1000 + start % 4_000_000,
                code.first_stack(content.service), SERVICE_STACKS, code.daemon_stacks,
                (content.variant + 1) * 7919 % SERVICE_STACKS,
                (content.build + 1) * 613 % SERVICE_STACKS)


@cache
def scratch_for(samples: int) -> array:
    starts = templates()[1]
    return zeros("Q", samples * max(end - start for start, end in zip(starts, starts[1:])) + 1024)


@dataclass
class Samples:
    """Those of one content. Times are perf times."""
    frame: bytes  # the chunk without its envelope
    stacks: array
    times: array

    def before(self, time_ns: int) -> int:
        return bisect_left(self.times, time_ns)

    def count(self, first: int, end: int, counts: array, keys: array | None = None) -> None:
        """Adds those from first to before end to counts, by stack or by the stack's key."""
        if first < end:
            native().count_samples(address(self.stacks), first, end, keys and address(keys),
                                   address(counts))


@lru_cache(512)
def draw_samples(content: Content) -> Samples:
    draw = plan_draw(content)
    start = head(content, draw)
    words, starts = templates()
    scratch = scratch_for(1 << max(content.samples.bit_length(), 14))
    stacks, times = zeros("I", content.samples), zeros("Q", content.samples)
    records = memoryview(scratch).cast("B")
    records[:len(start)] = start
    size = len(start) + native().write_samples(
        ctypes.addressof(draw), address(words), address(starts), address(scratch) + len(start),
        address(stacks), address(times))
    return Samples(lz4.frame.compress(records[:size], content_checksum=True), stacks, times)


def envelope(shape: Shape, chunk: Chunk) -> dict[str, Any]:
    stream, host = chunk.stream, chunk.stream.host
    live = bool(stream.boot_id)

    def anchor(wall_ns: int) -> dict[str, int]:
        perf_ns = wall_ns - host.boot_wall_ns
        return {"perf_ns": perf_ns, "monotonic_ns": perf_ns * live, "boot_ns": perf_ns * live,
                "wall_ns": wall_ns, "counter": 0}

    def counts(samples: int) -> dict[str, int]:
        return {"samples": samples, "period": samples * PERIOD_NS, "lost_events": 0,
                "lost_samples": 0}

    origin = anchor(stream.start_ns)
    event = {"name": EVENT.name, "internal": False, "by_frequency": True, "speed": HZ,
             "chunk": counts(chunk.content.samples), "stream": counts(chunk.stream_samples)}
    fields = {
        "host": host.name, "labels": host.labels, "boot_id": stream.boot_id, "arch": "x86_64",
        "kernel_release": "6.1.0", "stream": stream.id, "sequence": chunk.sequence,
        "last": chunk.last, "imported": not live, "dropped": False,
        "start_ns": chunk.content.start_ns, "end_ns": chunk.end_ns - host.boot_wall_ns - 1,
        "origin": origin, "cut_bytes": 4 << 20, "cut_ns": shape.chunk_ns, "foreign_size": 0}
    if chunk.content.pod:
        fields["pods"] = [pod_of(chunk.content)]
    if not live:
        return fields | {"anchor": dict.fromkeys(origin, 0), "events": [event],
                         "whole_heads": False}
    return fields | {
        "anchor": anchor(chunk.end_ns), "events": [event | {"without_idle": True}],
        "status": STATUS, "target": {
            "kind": "host", "since_ns": origin["perf_ns"], "pid_namespace": 4026531836,
            "cgroup": "", "cgroup_id": 0, "cgroup_root": 1, "sample_cgroups": True}}


def chunk_file(shape: Shape, chunk: Chunk, samples: Samples) -> bytes:
    return envelope_frame(envelope(shape, chunk)) + samples.frame
