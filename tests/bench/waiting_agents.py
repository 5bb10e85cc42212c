#!/usr/bin/python3
"""What waiting agents cost a collector, beside the same collector with none, and how soon all of
them have an order.

Each agent is one connection that polls as docs/reference/api.md says. Meanwhile a few hosts upload
chunks, since a waiting agent must not make those dearer.
"""

import argparse
import json
import resource
import select
import socket
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from harness import Collector  # noqa: E402
from harness.chunks import Stream  # noqa: E402
from harness.lab import Lab  # noqa: E402
from harness.orders import order, wait_for_agents  # noqa: E402
from harness.prometheus import Scrape  # noqa: E402

UPLOADS_PER_SECOND = 200
REPORTS_AT_ONCE = 2000  # each takes a descriptor, beside those of the polls


def request(path: str, body: object) -> bytes:
    text = json.dumps(body)
    return (f"POST /api/v1/{path} HTTP/1.1\r\nHost: localhost\r\n"
            f"Content-Length: {len(text)}\r\n\r\n{text}").encode()


def body_of(answer: bytes) -> bytes:
    assert answer.startswith(b"HTTP/1.1 200") and answer.endswith(b"}\n"), answer
    return answer.split(b"\r\n\r\n", 1)[1]


class Agents:
    def __init__(self, collector: Collector, count: int) -> None:
        self.address = ("127.0.0.1", collector.port)
        self.answers = select.epoll()
        self.by_fd: dict[int, tuple[socket.socket, str]] = {}
        for number in range(count):
            connection = socket.create_connection(self.address)
            self.by_fd[connection.fileno()] = connection, f"web-{number}.example.com"
            self.answers.register(connection, select.EPOLLIN)
            self.poll(connection.fileno(), None)
        for fd, answer in self.next_answers().items():
            self.poll(fd, json.loads(body_of(answer))["tag"])
        wait_for_agents(collector, count)

    def poll(self, fd: int, tag: str | None) -> None:
        connection, host = self.by_fd[fd]
        labels = {"env": "prod", "role": "web", "zone": "eu-west-1a"}
        connection.sendall(request("orders", {"host": host, "agent": "a", "labels": labels,
                                              "tag": tag}))

    def read(self, timeout: float) -> dict[int, bytes]:
        return {fd: self.by_fd[fd][0].recv(1 << 16) for fd, _ in self.answers.poll(timeout)}

    def next_answers(self) -> dict[int, bytes]:
        answers: dict[int, bytes] = {}
        while len(answers) < len(self.by_fd):
            answers.update(self.read(1))
        return answers

    def renew(self) -> None:
        """Polls again for those whose time is up."""
        for fd, answer in self.read(0).items():
            self.poll(fd, json.loads(body_of(answer))["tag"])

    def await_order(self) -> float:
        """When the last of them had it."""
        lacking = set(self.by_fd)
        while lacking:
            for fd, answer in self.read(1).items():
                if b"start_ns" in answer:
                    lacking.remove(fd)
                else:
                    self.poll(fd, json.loads(body_of(answer))["tag"])
        return time.monotonic()

    def report(self, burst: str) -> None:
        hosts = [host for _, host in self.by_fd.values()]
        for first in range(0, len(hosts), REPORTS_AT_ONCE):
            connections = []
            for host in hosts[first:first + REPORTS_AT_ONCE]:
                connections.append(socket.create_connection(self.address))
                connections[-1].sendall(request("orders/reports", {
                    "host": host, "agent": "a", "reports": [{"id": burst, "state": "running"}]}))
            for connection in connections:
                with connection:
                    body_of(connection.recv(1 << 16))


def figure(collector: Collector, name: str) -> float:
    return Scrape(collector, part="collector").value(name)


def cores_during(collector: Collector, agents: Agents, seconds: float, uploads: bool) -> float:
    stream, connection = Stream(imported=False, boot_id="boot"), collector.connect()
    cpu, start = figure(collector, "process_cpu_seconds_total"), time.monotonic()
    for number in range(int(seconds * UPLOADS_PER_SECOND)):
        time.sleep(max(0, start + number / UPLOADS_PER_SECOND - time.monotonic()))
        agents.renew()
        if uploads:
            connection.request("PUT", stream.path(number), stream.chunk(number))
            answer = connection.getresponse()
            assert (body := answer.read()) and answer.status == 200, body
    return (figure(collector, "process_cpu_seconds_total") - cpu) / (time.monotonic() - start)


def measure_waiting(collector: Collector, count: int, seconds: float) -> Agents:
    agents = Agents(collector, count)
    cores_during(collector, agents, 15 if count else 0.1, uploads=False)  # until polls time out
    idle = cores_during(collector, agents, seconds, uploads=False)
    memory = figure(collector, "process_resident_memory_bytes")
    busy = cores_during(collector, agents, seconds, uploads=True)
    print(f"| {count:,} | {idle:.1%} of a core | {busy:.1%} | {memory / 1e6:.0f} MB |", flush=True)
    return agents


def measure_burst(collector: Collector, agents: Agents) -> None:
    def cpu() -> float:
        return figure(collector, "process_cpu_seconds_total")

    with ThreadPoolExecutor(1) as pool:
        before, start = cpu(), time.monotonic()
        ordering = pool.submit(order, collector, host=["web-*"])
        took = agents.await_order() - start
        burst = ordering.result()
    print(f"\nAll had the order after {took:.2f} s, for {cpu() - before:.2f} s of CPU.")
    before, start = cpu(), time.monotonic()
    agents.report(burst["id"])
    print(f"All reports were durable after {time.monotonic() - start:.2f} s,"
          f" for {cpu() - before:.2f} s of CPU.")
    before = cpu()
    assert collector.get(f"bursts/{burst['id']}").json()["counts"]["running"] == len(agents.by_fd)
    print(f"GET bursts/ID took {cpu() - before:.2f} s of CPU.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=40, help="of each measurement")
    options = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    print(f"| waiting agents | CPU | with {UPLOADS_PER_SECOND} uploads a second | memory |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
        measure_waiting(lab.collector(), 0, options.seconds)
        collector = lab.collector()
        measure_burst(collector, measure_waiting(collector, options.agents, options.seconds))


if __name__ == "__main__":
    main()
