"""What stands between the parts of a fleet: nginx before collectors, and a cable that can hang."""

import contextlib
import re
import socket
import socketserver
import threading
from collections.abc import Sequence
from typing import Any

from .collector import Collector
from .lab import Lab
from .machine import require_debian
from .processes import wait_until
from .programs import ROOT
from .s3 import free_ports


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start_nginx(lab: Lab, collectors: Sequence[Collector]) -> Collector:
    """With the configuration in docs/guide/fleet.md. It is asked as a collector is."""
    directory = lab.new_directory("nginx")
    front = Collector(lab.processes, directory)
    front.port = free_ports(1)[0]
    front.url = f"http://127.0.0.1:{front.port}"
    page = (ROOT / "docs/guide/fleet.md").read_text()
    [site] = re.findall(r"```nginx\n(.*?)```", page, re.DOTALL)
    for number, collector in enumerate(collectors, start=1):
        site = site.replace(f"collector-{number}:7171", f"127.0.0.1:{collector.port}")
    site = site.replace("listen 7171", f"listen 127.0.0.1:{front.port}")
    scratch = "".join(f"{kind}_temp_path {kind};"
                      for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (directory / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} "
        f"http {{ access_log off; {scratch}\n{site} }}")
    front.process = lab.processes.start([require_debian("nginx") / "usr/sbin/nginx", "-e", "stderr",
                                         "-p", directory, "-c", "nginx.conf"])
    wait_until(lambda: accepts(front.port) or front.process.returncode is not None, "nginx")
    assert front.process.returncode is None, front.process
    return front


class Cable(socketserver.ThreadingTCPServer):
    """Passes bytes to a loopback port and back. Clear flowing, and answers wait in it."""
    daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, target: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self.target = target
        self.port = self.server_address[1]
        self.flowing = threading.Event()
        self.flowing.set()
        self.hang_after: bytes | None = None  # a request with these bytes clears flowing
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *args: object) -> None:
        self.flowing.set()
        self.shutdown()
        self.server_close()

    def pump(self, source: socket.socket, sink: socket.socket, answers: bool) -> None:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                if answers:
                    self.flowing.wait()
                elif self.hang_after and self.hang_after in data:
                    self.hang_after = None
                    self.flowing.clear()
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def finish_request(self, request: Any, client_address: Any) -> None:
        with socket.create_connection(("127.0.0.1", self.target)) as server:
            threading.Thread(target=self.pump, args=(request, server, False), daemon=True).start()
            self.pump(server, request, True)
