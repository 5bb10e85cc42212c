#!/usr/bin/python3
"""Counts the bytes that agents send when they all meet one new, large program at once."""

import argparse
import contextlib
import socket
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from harness.balancer import Cable  # noqa: E402
from harness.elf import SPIN, build_c, tool  # noqa: E402
from harness.lab import Lab  # noqa: E402


class CountingCable(Cable):
    def __init__(self, target: int) -> None:
        super().__init__(target)
        self.sent: list[int] = []

    def pump(self, source: socket.socket, sink: socket.socket, answers: bool) -> None:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                self.sent.append(0 if answers else len(data))
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def measure(lab: Lab, agents: int, megabytes: int) -> None:
    binary = build_c(lab.directory / "server", SPIN, "-g")
    (ballast := lab.directory / "ballast").write_bytes(bytes(megabytes * 10**6))
    tool("objcopy", "--add-section", f".debug_ranges={ballast}", binary)
    collector = lab.collector()
    cable = lab.enter_context(CountingCable(collector.port))
    start = time.monotonic()
    for process in [lab.agent(f"web-{number}").start("record", to=f"127.0.0.1:{cable.port}",
                                                     command=[binary, 200])
                    for number in range(agents)]:
        process.wait(timeout=600)
    seconds = time.monotonic() - start
    assert collector.samples_by("symbol")["own_work"]
    stored = sum(len(file.read_bytes()) for file in collector.objects("symbols"))
    print(f"{agents} agents sent {sum(cable.sent) / 1e6:.0f} MB for {stored / 1e6:.0f} MB of "
          f"symbols, and had all ended after {seconds:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=12)
    parser.add_argument("--megabytes", type=int, default=120, help="of the program's DWARF")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
        measure(lab, options.agents, options.megabytes)


if __name__ == "__main__":
    main()
