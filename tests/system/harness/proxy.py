"""An HTTP proxy on loopback that stands for a bad network, or for something in a collector's place.

Its rule sees each request and gives the fault to apply: None passes the request on unharmed.
An agent's polls for orders get a 404 and are not seen, unless the proxy is made with polls=True.
"""

import contextlib
import http.client
import socket
import ssl
import struct
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from .collector import Collector
from .processes import TIMEOUT

HOP_HEADERS = {"connection", "content-length", "transfer-encoding", "host"}


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes
    client_port: int
    time: float = field(default_factory=time.monotonic)

    @property
    def sequence(self) -> int | None:
        """Of a chunk or a tombstone."""
        return int(self.path.rsplit("/", 1)[1]) if "/chunks/" in self.path else None


@dataclass
class Answer:
    """Answers in the collector's place."""
    status: int
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Reset:
    """Resets the connection. If delivered, the collector has acted, and only its answer is lost."""
    delivered: bool = False


@dataclass
class Stall:
    """Says nothing until the client hangs up."""


@dataclass
class Delay:
    """Seconds, on the way to the collector and on the way back."""
    there: float = 0
    back: float = 0


Fault = Answer | Reset | Stall | Delay | None


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Proxy"

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(OSError, http.client.HTTPException):
            super().handle()

    def handle_any(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, dict(self.headers), body, self.client_address[1])
        match self.server.judge(request):
            case Answer() as answer:
                self.send(answer)
            case Reset(delivered):
                if delivered:
                    self.server.forward(request)
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER,
                                           struct.pack("ii", 1, 0))
                self.rfile.close()
                self.connection.close()
                self.close_connection = True
            case Stall():
                self.rfile.read()
                self.close_connection = True
            case Delay(there, back):
                time.sleep(there)
                answer = self.server.forward(request)
                time.sleep(back)
                self.send(answer)
            case None:
                self.send(self.server.forward(request))

    do_GET = do_PUT = do_POST = do_DELETE = handle_any

    def send(self, answer: Answer) -> None:
        self.send_response_only(answer.status)
        for name, value in {**answer.headers, "Content-Length": str(len(answer.body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)


def end_to_end(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() not in HOP_HEADERS}


class Proxy(ThreadingHTTPServer):
    """lab.proxy() makes one. The rule may be replaced at any time."""
    request_queue_size = socket.SOMAXCONN

    def __init__(self, collector: Collector | None,
                 rule: Callable[[Request], Fault] = lambda request: None,
                 tls: ssl.SSLContext | None = None, polls: bool = False) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.collector = collector
        self.rule = rule
        self.polls = polls
        self.requests: list[Request] = []
        self.lock = threading.Lock()
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *args: object) -> None:
        self.shutdown()
        self.server_close()

    def judge(self, request: Request) -> Fault:
        if request.path.endswith("/orders") and not self.polls:
            return Answer(404)
        with self.lock:
            self.requests.append(request)
            return self.rule(request)

    def forward(self, request: Request) -> Answer:
        assert self.collector
        connection = http.client.HTTPConnection("127.0.0.1", self.collector.port, timeout=TIMEOUT)
        with contextlib.closing(connection):
            connection.request(request.method, request.path, request.body,
                               end_to_end(request.headers))
            answer = connection.getresponse()
            return Answer(answer.status, answer.read(), end_to_end(dict(answer.headers)))

    def uploads(self) -> list[Request]:
        """The requests that carried a chunk or a tombstone."""
        return [request for request in self.requests if request.sequence is not None]
