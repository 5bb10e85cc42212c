"""Two minutes of a small fleet whose every sample is made up, and so known, for the web page."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

from . import crafted
from .collector import Collector
from .lab import Lab

START = datetime(2026, 1, 2, 14, 4, tzinfo=timezone.utc)
SECONDS = 120
MS = 1_000_000
EVENTS = ["cpu-clock", "offcpu-time"]

# Functions are "NAME" in the program, "NAME@LIBRARY" or "NAME@kernel".
SERVE = "main;event_loop;handle_request;"
SYSCALL = "entry_SYSCALL_64@kernel;do_syscall_64@kernel;"
USUAL = {
    SERVE + "parse_request;parse_headers": 6,
    SERVE + "parse_request;parse_headers;memchr@libc.so.6": 3,
    SERVE + "parse_request;json_decode;json_string": 6,
    SERVE + "parse_request;json_decode;json_object;malloc@libc.so.6": 4,
    SERVE + "authorize;verify_token;SHA256_Update@libcrypto.so.3": 8,
    SERVE + "price_basket": 3,
    SERVE + "price_basket;apply_discounts;match_rule": 10,
    SERVE + "price_basket;apply_discounts;match_rule;strcmp@libc.so.6": 4,
    SERVE + "price_basket;catalog_find;index_lookup": 9,
    SERVE + "price_basket;catalog_find;index_lookup;hash_key": 4,
    SERVE + "render_page;expand_template": 7,
    SERVE + "render_page;expand_template;escape_html": 5,
    SERVE + "render_page;expand_template;malloc@libc.so.6": 2,
    SERVE + "render_page;deflate@libz.so.1;longest_match@libz.so.1": 11,
    SERVE + "send_reply;write@libc.so.6;" + SYSCALL + "tcp_sendmsg@kernel": 4,
    SERVE + "send_reply;write@libc.so.6;" + SYSCALL + "tcp_sendmsg@kernel;ip_output@kernel": 8,
    "main;event_loop;epoll_wait@libc.so.6;" + SYSCALL + "ep_poll@kernel": 6,
}
REHASH = SERVE + "price_basket;catalog_find;index_grow;rehash_all"
LOCKED = SERVE + "write_log;fsync@libc.so.6"
IDLE = "main;event_loop;epoll_wait@libc.so.6"

# In milliseconds from START.
BURST = (63_420, 63_470)  # web-2 rehashes on four more CPUs
LULL = (85_700, 85_750)  # web-3 waits for a disk
SLOWER_FROM = 60_000  # from here on, web-1 spends three times as long in escape_html
LOST = 1000  # on web-3

HTML_HOST = "<img src=x onerror=alert(1)>\"'*"
HTML_COMMAND = "<b>cmd</b>&lt;"
HTML_SYMBOL = "<script>alert(2)</script>\\(.*"
HTML_LABEL = "<i>\"x\"</i>"


@dataclass
class Sample:
    ms: float
    stack: str
    period: int = 5 * MS
    event: int = 0
    cut: bool = False


def send(lab: Lab, collector: Collector, host: str, samples: Sequence[Sample], *args: object,
         command: str = "shop", lost: int = 0) -> None:
    """Imports the samples, the first of which must be at 0 ms, with their symbols."""
    files: dict[str, dict[str, int]] = {}
    for stack in sorted({sample.stack for sample in samples}):
        for frame in stack.split(";"):
            functions = files.setdefault(frame.partition("@")[2] or "shop", {})
            functions.setdefault(frame, 0x1000 + 0x100 * len(functions))

    recording = crafted.Recording(*[crafted.Event(name, id, config=id - 1)
                                    for id, name in enumerate(EVENTS, 1)], step_ns=0)
    recording.comm(1, command)
    addresses = {}
    for number, (file, functions) in enumerate(files.items(), 1):
        module = crafted.build_id(repr(functions))
        base = 0xffffffff81000000 if file == "kernel" else number << 32
        names = {offset: frame.partition("@")[0] for frame, offset in functions.items()}
        if file == "kernel":
            recording.kernel(base, module)
        else:
            recording.mmap(1, base, f"/opt/{file}", module, size=1 << 30)
        collector.put(f"symbols/{module.hex()}", crafted.symbol_file(module, names))
        addresses.update({frame: base + offset + 0x10 for frame, offset in functions.items()})

    for sample in sorted(samples, key=lambda sample: sample.ms):
        recording.time = crafted.START_NS + round(sample.ms * MS)
        chain = [addresses[frame] for frame in reversed(sample.stack.split(";"))]
        recording.sample(1, [a for a in chain if a < 2**63], [a for a in chain if a >= 2**63],
                         event=sample.event, period=sample.period,
                         misc=crafted.STACK_CUT * sample.cut)
    if lost:
        recording.lost(lost)
    path = recording.write(lab.new_directory("recording") / "perf.data")
    lab.agent(host).import_file(path, "--at", START.isoformat(), *args, to=collector)


def usual_load(seed: int, slower_from: float = float("inf")) -> list[Sample]:
    """Two CPUs sampled at 200 Hz, each busy most of the time."""
    rng = random.Random(seed)
    slower = [weight * (3 if "escape_html" in stack else 1) for stack, weight in USUAL.items()]
    return [Sample(ms, rng.choices([*USUAL], slower if ms >= slower_from else [*USUAL.values()])[0])
            for ms in (tick * 2.5 for tick in range(SECONDS * 400)) if not ms or rng.random() < 0.9]


def waits() -> Iterable[Sample]:
    return (Sample(ms, IDLE, MS, event=1) for ms in range(0, SECONDS * 1000, 20))


def fill(lab: Lab, collector: Collector) -> dict[str, list[Sample]]:
    """Gives each host's samples."""
    burst = [Sample(BURST[0] + tick * 1.25, REHASH) for tick in range(40)]
    stalled = [sample for sample in usual_load(3) if not LULL[0] <= sample.ms < LULL[1]]
    for sample in stalled[::50]:
        sample.cut = True
    fleet = {
        "web-1": usual_load(1, SLOWER_FROM),
        "web-2": usual_load(2) + burst,
        "web-3": [*stalled, *waits(), Sample(LULL[1], LOCKED, 50 * MS, event=1)],
    }
    for host, samples in fleet.items():
        version = "2.1" if host == "web-1" else "2.0"
        send(lab, collector, host, samples, "--label", "env=prod", "--label", f"version={version}",
             lost=LOST * (host == "web-3"))
    return fleet
