"""A TCP relay to a server on loopback, which a test can take away and bring back."""

import contextlib
import select
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable


class Handler(socketserver.BaseRequestHandler):
    server: "Relay"

    def handle(self) -> None:
        with contextlib.suppress(OSError), self.server.connect() as upstream:
            with self.server.lock:
                if not self.server.present:
                    return
                self.server.clients.append(self.request)
            self.pass_opening(upstream)
            other = {self.request: upstream, upstream: self.request}
            while True:
                ready = select.select(list(other), [], [])[0][0]
                if not (data := ready.recv(1 << 16)):
                    return
                other[ready].sendall(data)

    def pass_opening(self, upstream: socket.socket) -> None:
        opening = self.request.recv(1 << 16)
        self.server.openings.append(opening)
        if opening.startswith(b"CONNECT "):
            self.request.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            upstream.sendall(self.server.rewrite(opening))


class Relay(socketserver.ThreadingTCPServer):
    """It also serves as an HTTP proxy, which leads to that server whatever it is asked for. With
    tls, clients speak plain text, and rewrite can change the first bytes of each."""

    daemon_threads = True

    def __init__(self, port: int, host: str = "127.0.0.1", tls: ssl.SSLContext | None = None):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), Handler)
        self.port = self.server_address[1]
        self.upstream_port = port
        self.tls = tls
        self.rewrite: Callable[[bytes], bytes] = lambda opening: opening
        self.openings: list[bytes] = []
        self.lock = threading.Lock()
        self.present = True
        self.clients: list[socket.socket] = []
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *args: object) -> None:
        self.shutdown()
        self.leave()
        self.server_close()

    def connect(self) -> socket.socket:
        plain = socket.create_connection(("127.0.0.1", self.upstream_port))
        return self.tls.wrap_socket(plain, server_hostname="127.0.0.1") if self.tls else plain

    def leave(self) -> None:
        """Ends all connections, and each new one at once."""
        with self.lock:
            self.present = False
            while self.clients:
                with contextlib.suppress(OSError):
                    self.clients.pop().shutdown(socket.SHUT_RDWR)

    def come_back(self) -> None:
        self.present = True
