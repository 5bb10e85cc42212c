"""A real S3 server on loopback: SeaweedFS, with credentials on.

    bucket = s3.bucket()        # s3 is a fixture that the whole run shares
    lab.collector(*bucket.args, env=bucket.env)
"""

import contextlib
import http.client
import itertools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from .machine import require_conda
from .processes import TIMEOUT, Process, Processes, free_port, wait_until

KEY_ID = "TESTKEYIDTESTKEYID"
SECRET = "test/secret+that/must/never/be/logged"
REGION = "us-east-1"
BUCKET = "profiles"


def hidden_variables() -> dict[str, object]:
    """Blanks for whatever the tester's own shell has set."""
    return {"no_proxy": "*", **{name: "" for name in os.environ if name.startswith("AWS_")}}


def environment(endpoint: str, **changes: object) -> dict[str, object]:
    """For a collector."""
    return {**hidden_variables(), "AWS_ENDPOINT_URL": endpoint, "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET, **changes}


def free_ports(count: int) -> list[int]:
    """Reserved for the rest of the run."""
    ports: list[int] = []
    for port in range(10000 + os.getpid() % 1000 * 20, 32768):
        with contextlib.suppress(OSError):
            ports.append(free_port(port))
        if len(ports) == count:
            return ports
    raise AssertionError("no free ports")


class S3:
    def __init__(self, processes: Processes, directory: Path) -> None:
        self.weed = require_conda("seaweedfs") / "bin/weed"
        self.processes = processes
        self.directory = directory
        names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer")
                 for kind in ("", ".grpc")]
        self.ports = dict(zip(names, free_ports(len(names))))
        self.endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        self.numbers = itertools.count()
        self.process: Process | None = None
        (directory / "s3.json").write_text(json.dumps({"identities": [{
            "name": "tests", "actions": ["Admin", "Read", "Write", "List"],
            "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}]}]}))

    def start(self) -> "S3":
        """Also after stop, then on the same ports and data. Returns once it takes objects."""
        self.process = self.processes.start([
            self.weed, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
            "-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-master.raftHashicorp",
            "-volume.max=64", "-volume.minFreeSpace=1MiB", "-volume.preStopSeconds=0",
            "-s3", "-s3.config=s3.json", "-s3.iam=false", "-s3.port.iceberg=0",
            "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock",
            *(f"-{name}={port}" for name, port in self.ports.items())],
            cwd=self.directory, env={**hidden_variables(), "WEED_MASTER_VOLUME_GROWTH_COPY_1": 1})
        wait_until(self.takes_objects, "SeaweedFS")
        return self

    def takes_objects(self) -> bool:
        assert self.process and self.process.returncode is None, self.process
        with contextlib.suppress(OSError):
            self.request("PUT", f"/{BUCKET}")
            # A new master takes one write, and holds the next until it has warmed up for 15 s.
            return all(self.request("PUT", f"/{BUCKET}/started", bytes(4096))[0] == 200
                       for _ in range(2))
        return False

    def stop(self) -> None:
        """Connections are refused from now on."""
        if self.process:
            self.process.kill()
            self.process = None
        for name, port in self.ports.items():
            # SeaweedFS has no option to put these elsewhere.
            Path(f"/tmp/seaweedfs-{name.split('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)

    def restart(self) -> None:
        self.stop()
        self.start()

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        """Connections are accepted and never answered. Much cheaper than a restart."""
        assert self.process
        with self.process.frozen():
            yield

    def request(self, method: str, target: str, body: bytes = b"") -> tuple[int, bytes]:
        signed = AWSRequest(method, self.endpoint + target, data=body)
        S3SigV4Auth(Credentials(KEY_ID, SECRET), "s3", REGION).add_auth(signed)
        with contextlib.closing(http.client.HTTPConnection(
                "127.0.0.1", self.ports["s3.port"], timeout=TIMEOUT)) as connection:
            connection.request(method, target, body, dict(signed.headers))
            answer = connection.getresponse()
            return answer.status, answer.read()

    def bucket(self) -> "Bucket":
        """An empty place of its own. It is a prefix, as a real bucket takes a volume."""
        return Bucket(self, f"test-{next(self.numbers)}")


@dataclass
class Bucket:
    """Names are those of the collector, such as packs/NAME."""
    store: S3
    prefix: str

    @property
    def url(self) -> str:
        return f"s3://{BUCKET}/{self.prefix}"

    @property
    def args(self) -> list[str]:
        return ["--objects", self.url]

    @property
    def env(self) -> dict[str, object]:
        return environment(self.store.endpoint)

    def request(self, method: str, name: str, body: bytes = b"") -> bytes:
        status, answer = self.store.request(method, quote(f"/{BUCKET}/{self.prefix}/{name}"), body)
        assert status in (200, 204), answer
        return answer

    def get(self, name: str) -> bytes:
        return self.request("GET", name)

    def put(self, name: str, body: bytes) -> None:
        self.request("PUT", name, body)

    def delete(self, name: str) -> None:
        self.request("DELETE", name)

    def sizes(self, folder: str = "") -> dict[str, int]:
        """Of all objects whose names start with folder."""
        sizes = {}
        query = {"list-type": "2", "prefix": f"{self.prefix}/{folder}"}
        while True:
            status, body = self.store.request(
                "GET", f"/{BUCKET}?{urlencode(query, quote_via=quote)}")
            assert status == 200, body
            page = ElementTree.fromstring(body)
            for entry in page.iterfind("{*}Contents"):
                name = entry.findtext("{*}Key", "").removeprefix(f"{self.prefix}/")
                sizes[name] = int(entry.findtext("{*}Size", ""))
            if page.findtext("{*}IsTruncated") != "true":
                return sizes
            query["continuation-token"] = page.findtext("{*}NextContinuationToken", "")
