"""A fleet of two Python hosts with the same profile, a Java host and a native one."""

import struct
from typing import Any

from . import chunks
from .collector import Collector
from .crafted import USER, Recording, build_id, symbol_file
from .lab import Lab
from .source_module import SourceModule

ODD_FUNCTION, ODD_FILE = '<img src=x>;"größe",計算', "/srv/a&b's.py"
KERNEL_START = 0xffffffff81000000
FILES = {"/usr/bin/python3.11": ["Py_BytesMain", "_PyObject_Call", "list_sort", "collect"],
         "/lib/libz.so.1": ["deflate"], "/lib/libjvm.so": ["JavaCalls::call"]}
NATIVE = {name: 0x100000 * number + 0x1010 + 0x100 * index
          for number, names in enumerate(FILES.values(), 1) for index, name in enumerate(names)}
PID = 7

# What an agent's status says of stacks.
NO_BPF = {"method": "copies", "copy_bytes": 16384, "missing": "it needs Linux 6.0",
          "runtimes": []}
OLD_JAVA = {"method": "kernel", "missing": None, "runtimes": [
    {"name": "CPython", "version": "3.11.2", "language": "python", "path": "/usr/bin/python3.11",
     "problem": None},
    {"name": "HotSpot", "version": "1.8.0", "language": "java", "path": "/opt/<b>\x1b[2J/libjvm.so",
     "problem": "this version is unknown"}]}


def process(command: str) -> Recording:
    recording = Recording()
    recording.kernel(KERNEL_START, build_id("kernel"))
    recording.comm(PID, command)
    for number, path in enumerate(FILES, 1):
        recording.mmap(PID, 0x100000 * number, path, build_id(path))
    return recording


def python(module: SourceModule, reverse: bool) -> Recording:
    """With reverse, each function gets another number."""
    places = {"main": ("<module>", "/srv/app.py", 3, 1), "main4": ("<module>", "/srv/app.py", 4, 1),
              "hot": ("hot", "/srv/app.py", 11, 10), "hot12": ("hot", "/srv/app.py", 12, 10),
              "cold": ("cold", "/srv/app.py", 21, 20), "namesake": ("hot", "/srv/lib.py", 2, 1),
              "first": ("<lambda>", "/srv/app.py", 30, 30), "odd": (ODD_FUNCTION, ODD_FILE, 1, 1),
              "second": ("<lambda>", "/srv/app.py", 40, 40)}
    at = {name: module.address(*places[name]) for name in sorted(places, reverse=reverse)}
    at.update(NATIVE, unnamed=module.unnamed)
    recording = process("python3")
    module.map(recording, PID)
    for count, stack in [(50, "main _PyObject_Call hot"), (20, "main _PyObject_Call hot12"),
                         (30, "main4 cold"), (5, "main4 cold list_sort"), (3, "collect"),
                         (10, "main4 cold _PyObject_Call deflate"), (1, "main4 namesake"),
                         (1, "main4 first"), (1, "main4 second"), (1, "main4 odd"),
                         (1, "main4 unnamed")]:
        for _ in range(count):
            recording.sample(PID, [at[name] for name in [*stack.split()[::-1], "Py_BytesMain"]])
    for _ in range(2):
        recording.sample(PID, [at["cold"], at["main4"], at["Py_BytesMain"]],
                         [KERNEL_START + 0x1010])
    return recording


def send(lab: Lab, collector: Collector, host: str, recording: Recording, *flags: object) -> None:
    path = recording.write(lab.new_directory("recording") / "perf.data")
    lab.agent(host).import_file(path, *flags, to=collector)


def send_jit_code(collector: Collector, host: str, stacks: Any) -> None:
    """A live agent's chunk, whose 10 samples lie in anonymous memory."""
    mapping = struct.pack("<IIQQQ24xII8sIIQQQ", PID, PID, 0x400000, 0x1000, 0, 5, 2, b"//anon",
                          PID, PID, 0, 0, chunks.COUNTER_ID)
    head, whole = chunks.perf_stream(0, 0), chunks.perf_stream(0, 10)
    stream = chunks.Stream(host, boot_id="boot", imported=False,
                           anchor={**chunks.anchor(chunks.ORIGIN_WALL_NS), "boot_ns": 1})
    stream.send(collector, 0, records=head + chunks.record(10, mapping, USER) + whole[len(head):],
                last=True, status={"stacks": stacks} if stacks else {})


def fill(lab: Lab, collector: Collector) -> Collector:
    for path, names in {**FILES, "kernel": ["schedule"]}.items():
        functions = {0x1000 + 0x100 * index: name for index, name in enumerate(names)}
        collector.put(f"symbols/{build_id(path).hex()}", symbol_file(build_id(path), functions),
                      status=200)
    for host in "py-1", "py-2":
        module = SourceModule(host)
        send(lab, collector, host, python(module, host == "py-2"))
        module.send_names(collector)

    module, java = SourceModule("jvm", "java"), process("java")
    module.map(java, PID)
    for _ in range(9):
        java.sample(PID, [module.address("com.shop.Cart.total", "Cart.java", 7),
                          NATIVE["JavaCalls::call"]])
    send(lab, collector, "jvm", java)
    module.send_names(collector)

    native = process("gzip")
    for _ in range(5):
        native.sample(PID, [NATIVE["deflate"]])
    send(lab, collector, "native", native)
    return collector
