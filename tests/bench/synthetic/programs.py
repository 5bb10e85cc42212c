"""The code that the fleet runs: its modules, their functions, and the stacks that samples have."""

import random
from dataclasses import dataclass
from functools import cache

from harness.crafted import build_id, symbol_file

SERVICES = ["checkout", "search", "catalog", "payments", "gateway", "ranking", "mailer", "ledger"]
THREADS = ["worker", "worker", "worker", "io", "timer"]
DAEMONS = ["journal", "log-shipper", "exporter"]
SERVICE_STACKS, DAEMON_STACKS = 15000, 2000
FUNCTION_BYTES = 0x200
KERNEL_START, LIBRARY_START, PROGRAM_START = 0xffffffff81000000, 0x7f0000000000, 0x550000000000

VERBS = "parse read write find update encode decode flush merge check handle build".split()
NOUNS = "request header buffer index record session table page entry queue token range".split()


@dataclass(frozen=True, eq=False)
class Module:
    name: str
    path: str
    start: int  # the address of its first function, before any slide
    functions: range  # their numbers

    def address(self, function: int) -> int:
        return self.start + (function - self.functions.start) * FUNCTION_BYTES

    def first_offset(self, build: int) -> int:
        """Each build moves the functions."""
        return build * 0x1040

    def id(self, build: int) -> bytes:
        return build_id(f"{self.name} {build}")


@dataclass(frozen=True)
class Stack:
    program: Module
    thread: int
    user: tuple[int, ...]  # functions, root first
    kernel: tuple[int, ...]

    @property
    def leaf(self) -> int:
        return (self.kernel or self.user)[-1]


class Programs:
    """The same in every run. No two stacks have the same functions."""

    def __init__(self) -> None:
        self.random = random.Random(1)
        self.names: list[str] = []  # by function
        self.addresses: list[int] = []
        self.callees: list[list[int]] = []
        self.kernel = self.add_module("kernel", "[kernel.kallsyms]_text", KERNEL_START, 1200)
        self.library = self.add_module("libc", "/usr/lib/libc.so.6", LIBRARY_START, 400)
        self.daemons = [self.add_module(name, f"/usr/sbin/{name}", PROGRAM_START, 500)
                        for name in DAEMONS]
        self.services = [self.add_module(name, f"/srv/bin/{name}", PROGRAM_START, 3000)
                         for name in SERVICES]
        self.library_calls = [self.calls_into(self.library, 1, 3) for _ in range(300)]
        self.system_calls = [self.calls_into(self.kernel, 4, 14) for _ in range(1000)]
        # The daemons share one ranking, so their stacks alternate.
        of_daemons = [self.grow_stacks(daemon, 1, DAEMON_STACKS) for daemon in self.daemons]
        self.stacks = [stack for stacks in zip(*of_daemons) for stack in stacks]
        self.daemon_stacks = len(self.stacks)
        for service in self.services:
            self.stacks += self.grow_stacks(service, len(THREADS), SERVICE_STACKS)

    def add_module(self, name: str, path: str, start: int, count: int) -> Module:
        module = Module(name, path, start, range(len(self.names), len(self.names) + count))
        for function in module.functions:
            self.names.append("_".join([name.replace("-", "_"), self.random.choice(VERBS),
                                        *self.random.sample(NOUNS, 2), str(function)]))
            self.addresses.append(module.address(function))
            self.callees.append([self.popular(module.functions) for _ in range(6)])
        return module

    def popular(self, choices):
        """The first choices are much likelier than the last."""
        return choices[int(self.random.random() ** 2 * len(choices))]

    def descend(self, path: tuple[int, ...], calls: int) -> tuple[int, ...]:
        for _ in range(calls):
            path += (self.popular(self.callees[path[-1]]),)
        return path

    def calls_into(self, module: Module, least: int, most: int) -> tuple[int, ...]:
        entry = self.popular(module.functions[:40])
        return self.descend((entry,), self.random.randint(least, most) - 1)

    def grow_stacks(self, program: Module, threads: int, count: int) -> list[Stack]:
        """Each branches off an earlier one, near its leaf. The earlier ones are the hotter."""
        paths = [(thread, self.descend((self.library.functions[-1], program.functions[-1 - thread]),
                                       self.random.randint(6, 14))) for thread in range(threads)]
        stacks: dict[Stack, None] = {}
        while len(stacks) < count:
            thread, path = self.random.choice(paths)
            kept = max(4, len(path) - int(self.random.expovariate(0.8)))
            path = self.descend(path[:kept], 1 + int(self.random.expovariate(0.6)))
            paths.append((thread, path))
            ending = self.random.random()
            if ending < 0.4:
                path += self.popular(self.library_calls)
            kernel = self.popular(self.system_calls) if ending < 0.2 else ()
            stacks[Stack(program, thread, path, kernel)] = None
        return list(stacks)

    def first_stack(self, service: int) -> int:
        return self.daemon_stacks + service * SERVICE_STACKS

    def frames(self, functions: tuple[int, ...]) -> list[int]:
        """Addresses, leaf first. A function calls each callee from a place of its own."""
        callers = [self.addresses[caller] + 0x40 + callee % 61 * 7
                   for caller, callee in zip(functions, functions[1:])]
        return [self.addresses[functions[-1]] + 0x10, *reversed(callers)]

    def symbol_file(self, module: Module, build: int) -> bytes:
        shift = module.first_offset(build) - module.start
        return symbol_file(module.id(build), {self.addresses[function] + shift: self.names[function]
                                              for function in module.functions}, FUNCTION_BYTES)


@cache
def programs() -> Programs:
    return Programs()
