"""An S3 server that misbehaves on request. botocore works out what each signature should be."""

import base64
import contextlib
import hashlib
import re
import socket
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from email.utils import formatdate
from http.client import HTTPMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.sax.saxutils import escape

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from .s3 import BUCKET, KEY_ID, REGION, SECRET, environment

XML_HEAD = '<?xml version="1.0" encoding="UTF-8"?>\n'
ETAG = {"ETag": '"0"'}
LONG_AGO = "2020-01-02T03:04:05.000Z"


@dataclass
class Request:
    kind: str  # GET, PUT, DELETE or LIST
    bucket: str
    key: str
    query: dict[str, str]
    headers: HTTPMessage
    body: bytes
    port: int  # tells connections apart
    arrived: float = field(default_factory=time.monotonic)


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    cut: bool = False  # the connection closes halfway through the body


def error(status: int, code: str, detail: str = "", **headers: str) -> Answer:
    body = f"{XML_HEAD}<Error><Code>{code}</Code><Message>{escape(detail)}</Message></Error>"
    return Answer(status, body.encode(), {k.replace("_", "-"): v for k, v in headers.items()})


class Responder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "MockServer"

    def log_message(self, *args: object) -> None:
        pass

    def date_time_string(self, timestamp: float | None = None) -> str:
        return formatdate(time.time() + self.server.clock_offset, usegmt=True)

    def reply(self, answer: Answer) -> None:
        self.send_response(answer.status)
        for name, value in {"Content-Length": str(len(answer.body)), **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body[:len(answer.body) // 2] if answer.cut else answer.body)
        self.close_connection = answer.cut or not self.server.keep_alive

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            super().handle()


class MockServer(ThreadingHTTPServer):
    request_queue_size = socket.SOMAXCONN
    keep_alive = True
    clock_offset = 0.0  # the seconds by which its clock is ahead

    def __init__(self, handler: type[Responder]) -> None:
        super().__init__(("127.0.0.1", 0), handler)

    def start(self) -> None:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *args: object) -> None:
        self.shutdown()
        self.server_close()


class Handler(Responder):
    server: "MockS3"

    def parse(self) -> Request:
        url = urlsplit(self.path)
        host = self.headers["Host"].rsplit(":", 1)[0]
        path = unquote(url.path)[1:]
        if host.endswith(".localhost"):
            bucket, key = host.removesuffix(".localhost"), path
        else:
            bucket, _, key = path.partition("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return Request(self.command if key else "LIST", bucket, key, dict(parse_qsl(url.query)),
                       self.headers, body, self.client_address[1])

    def refusal(self, request: Request) -> Answer | None:
        """Like S3, it repeats the key id and the token in its errors."""
        match = re.fullmatch(r"AWS4-HMAC-SHA256 Credential=(\w+)/\S+, SignedHeaders=(\S+), "
                             r"Signature=(\w+)", self.headers.get("Authorization", ""))
        if not match or match[1] not in self.server.keys:
            return error(403, "InvalidAccessKeyId", str(self.headers))
        secret, token = self.server.keys[match[1]]
        if self.headers.get("x-amz-security-token") != token:
            return error(400, "ExpiredToken", str(self.headers))
        signed_at = datetime.fromisoformat(self.headers["x-amz-date"]).timestamp()
        if abs(time.time() + self.server.clock_offset - signed_at) > 15 * 60:
            return error(403, "RequestTimeTooSkewed")
        names = match[2].split(";")
        needed = {name for name in map(str.lower, self.headers)
                  if name in ("host", "content-type", "content-md5") or name.startswith("x-amz-")}
        # The target is encoded anew, as S3 does it.
        query = "&".join(f"{k}={quote(v, safe='')}" for k, v in request.query.items())
        path = quote(unquote(urlsplit(self.path).path))
        signed = AWSRequest(self.command, f"http://{self.headers['Host']}{path}?{query}",
                            headers={n: ",".join(self.headers.get_all(n, [])) for n in names})
        signed.context["timestamp"] = self.headers["x-amz-date"]
        signer = S3SigV4Auth(Credentials(match[1], secret), "s3", self.server.region)
        text = signer.string_to_sign(signed, signer.canonical_request(signed))
        if match[3] != signer.signature(text, signed) or not needed <= set(names):
            return error(403, "SignatureDoesNotMatch", str(self.headers))
        if self.headers["x-amz-content-sha256"] != hashlib.sha256(request.body).hexdigest():
            return error(400, "XAmzContentSHA256Mismatch")
        return None if request.bucket == BUCKET else error(404, "NoSuchBucket")

    def serve(self) -> None:
        request = self.parse()
        self.server.requests.append(request)
        self.reply(self.refusal(request) or self.server.rule(request)
                   or self.server.answer(request))

    do_GET = do_PUT = do_DELETE = serve


class MockS3(MockServer):
    """rule sees each well-signed request first, and may answer it."""

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.endpoint = f"{'https' if tls else 'http'}://localhost:{self.server_port}"
        self.region = REGION
        self.keys: dict[str, tuple[str, str | None]] = {KEY_ID: (SECRET, None)}
        self.objects: dict[str, bytes] = {}
        self.delete_markers: set[str] = set()  # they fill pages, but are not listed
        self.requests: list[Request] = []
        self.rule: Callable[[Request], Answer | None] = lambda request: None
        self.page_size = 1000
        self.start()

    def env(self, **changes: object) -> dict[str, object]:
        return environment(self.endpoint, **changes)

    def seen(self, kind: str) -> list[Request]:
        return [request for request in list(self.requests) if request.kind == kind]

    def next_answers(self, kind: str, *answers: Answer) -> None:
        waiting = list(answers)
        self.rule = lambda request: waiting.pop(0) if waiting and request.kind == kind else None

    def answer(self, request: Request) -> Answer:
        if request.kind == "LIST":
            return self.listing(request.query)
        if request.kind == "PUT":
            self.objects[request.key] = request.body
            return Answer(200, headers=ETAG)
        if request.kind == "DELETE":
            self.objects.pop(request.key, None)
            return Answer(204)
        content = self.objects.get(request.key)
        if content is None:
            return error(404, "NoSuchKey")
        first, last = map(int, request.headers["Range"].removeprefix("bytes=").split("-"))
        if first >= len(content):
            return error(416, "InvalidRange")
        last = min(last, len(content) - 1)
        return Answer(206, content[first:last + 1],
                      {**ETAG, "Content-Range": f"bytes {first}-{last}/{len(content)}"})

    def listing(self, query: dict[str, str]) -> Answer:
        assert query["list-type"] == "2"
        after = (base64.b64decode(query.get("continuation-token", "")[4:]).decode()
                 or query.get("start-after", ""))
        objects = dict(self.objects)
        keys = sorted(key for key in {*objects, *self.delete_markers}
                      if key.startswith(query["prefix"]) and key > after)
        page = keys[:min(self.page_size, int(query["max-keys"]))]
        parts = [f"<Contents><Key>{escape(key)}</Key><LastModified>{LONG_AGO}</LastModified>"
                 f"<ETag>&quot;0&quot;</ETag><Size>{len(objects[key])}</Size></Contents>"
                 for key in page if key in objects]
        parts.append(f"<IsTruncated>{str(page != keys).lower()}</IsTruncated>")
        if page != keys:
            token = "1+/=" + base64.b64encode(page[-1].encode()).decode()
            parts.append(f"<NextContinuationToken>{token}</NextContinuationToken>")
        return Answer(200, f'{XML_HEAD}<ListBucketResult xmlns="http://s3.amazonaws.com/doc/'
                           f'2006-03-01/">{"".join(parts)}</ListBucketResult>'.encode())
