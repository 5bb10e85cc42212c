"""A running perfleet-collector and its HTTP API."""

import http.client
import json
import signal
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode, urlsplit

from .processes import TIMEOUT, Process, Processes
from .programs import COLLECTOR

if TYPE_CHECKING:
    from .fleet import Fleet


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def error(self) -> str:
        """The message of an error answer."""
        return str(self.json()["error"]["message"])


class Collector:
    """Paths without a leading slash are under /api/v1. Keyword arguments are query parameters:
    a list repeats one, and from_ stands for from."""

    def __init__(self, processes: Processes, data: Path, *args: object,
                 program: Path = COLLECTOR, fleet: "Fleet | None" = None, **options: Any) -> None:
        self.processes = processes
        self.data = data
        self.args = list(args)
        self.program = program
        self.fleet = fleet
        self.options = options
        self.port = 0
        self.url = ""
        self.headers: dict[str, str] = {}  # sent with every request
        self.tls: ssl.SSLContext | None = None
        self.running = False
        self.process: Process

    def command(self, *args: object, **options: Any) -> Process:
        """Starts the program on this collector's data, as for --verify."""
        if self.fleet:
            args = (*self.fleet.args, *args)
            options["env"] = {**self.fleet.bucket.env, **options.get("env", {})}
        return self.processes.start([self.program, "--data", self.data, *args], **options)

    def objects(self, folder: str) -> list[Any]:
        """Files, or what stands for them in S3."""
        if self.fleet:
            return self.fleet.objects(folder)
        return sorted((self.data / "objects" / folder).glob("*"))

    def start(self) -> "Collector":
        """Also after stop or kill, then on the same port and data."""
        self.process = self.command("--listen", f"127.0.0.1:{self.port}", *self.args,
                                    **self.options)
        self.url = self.process.wait_for(r"listening on (https?://\S+:\d+)\b.*\n")[1]
        self.port = urlsplit(self.url).port or 0
        self.running = True
        return self

    def stop(self) -> None:
        if self.running:
            self.running = False
            self.process.signal(signal.SIGCONT)
            self.process.stop()

    def kill(self) -> None:
        self.running = False
        self.process.kill()

    def restart(self) -> None:
        self.stop()
        self.start()

    def connect(self) -> http.client.HTTPConnection:
        if self.url.startswith("https"):
            return http.client.HTTPSConnection("127.0.0.1", self.port, timeout=TIMEOUT,
                                               context=self.tls)
        return http.client.HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT)

    def request(self, method: str, path: str, body: bytes | None = None, *,
                headers: Mapping[str, str] | None = None, status: int | None = None,
                **query: object) -> Response:
        """Checks the answer's status unless that is None."""
        target = path if path.startswith("/") else f"/api/v1/{path}"
        if query:
            names = {name.rstrip("_"): value for name, value in query.items()}
            target += "?" + urlencode(names, doseq=True)
        direct = {"Connection": "direct"} if method == "DELETE" and "/bursts/" not in target else {}
        connection = self.connect()
        try:
            connection.request(method, target, body, {**direct, **self.headers, **(headers or {})})
            answer = connection.getresponse()
            response = Response(answer.status, answer.headers, answer.read())
        finally:
            connection.close()
        assert status in (None, response.status), \
            f"{method} {target}: {response.status} {response.body[:1000]!r}"
        return response

    def get(self, path: str, status: int | None = 200, **query: Any) -> Response:
        return self.request("GET", path, status=status, **query)

    def put(self, path: str, body: bytes, **query: Any) -> Response:
        return self.request("PUT", path, body, **query)

    def post(self, path: str, body: bytes = b"", **query: Any) -> Response:
        return self.request("POST", path, body, **query)

    def delete(self, path: str, status: int | None = 200, **options: Any) -> Response:
        return self.request("DELETE", path, status=status, **options)

    def streams(self, **query: Any) -> dict[str, Any]:
        """By id, the newest first."""
        return {stream["id"]: stream for stream in self.get("streams", **query).json()["streams"]}

    def hosts(self, **query: Any) -> dict[str, Any]:
        """By name."""
        return {host["name"]: host for host in self.get("hosts", **query).json()["hosts"]}

    def stats(self, **query: Any) -> Any:
        return self.get("stats", **query).json()

    def samples(self, **query: Any) -> int:
        """Of all selected events together."""
        return sum(event["samples"] for event in self.stats(names=0, **query)["events"])

    def report(self, **query: Any) -> Any:
        """With all rows, unless a limit is given."""
        return self.get("report", **{"limit": 0, **query}).json()

    def samples_by(self, key: str, **query: Any) -> dict[Any, int]:
        """Each value of one report key that has samples of its own."""
        rows = self.report(by=key, **query)["rows"]
        return {row[key]: row["samples"] for row in rows if row["samples"]}

    def single_samples(self, **query: Any) -> int:
        """Without those of which retention has kept only sums."""
        return sum(self.samples_by("pid", **query).values())

    def compact(self) -> None:
        self.post("compact", status=200)

    def download(self, file: Path, path: str = "export/perf.data", **query: Any) -> Path:
        file.write_bytes(self.get(path, **query).body)
        return file
