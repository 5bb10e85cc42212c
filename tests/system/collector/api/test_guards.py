"""What every route must obey. The routes come from the collector's own table, so none is missed."""

import contextlib
import gzip
import random
import re
import socket
import threading

import pytest

from harness import crafted, wait_until
from harness.chunks import Stream, send_noise
from harness.s3 import BUCKET
from harness.s3_mock import MockS3, error

NEEDS = {"/api/v1/diff": {"base_host": "*"}}
# These answer from the catalog alone.
READS_NO_SAMPLES = {"/metrics", "/api/v1/hosts", "/api/v1/labels", "/api/v1/span",
                    "/api/v1/streams", "/api/v1/bursts"}


def routes(collector, parameter=None):
    """(method, path), of those that take a query parameter if one is named."""
    found = [] if parameter else [("GET", "/"), ("GET", "/page.js")]
    for template, item in collector.get("openapi.json").json()["paths"].items():
        path = re.sub(r"\{\w+\}", "comm", template)
        for method, operation in item.items():
            names = [p.get("name") or p["$ref"].split("/")[-1] for p in operation["parameters"]]
            if parameter in (None, *names):
                found.append((method.upper(), path))
    assert len(found) > 15
    return found


def test_no_route_serves_another_site(collector):
    for method, path in routes(collector):
        answer = collector.request(method, path, headers={"Host": "evil.example"}, status=403)
        assert "Host header" in answer.text
        answer = collector.request(method, path, headers={"Origin": "https://evil.example"})
        assert (answer.status == 403) == (method != "GET"), path
        assert answer.headers["X-Content-Type-Options"] == "nosniff"
        assert not [name for name in answer.headers if name.lower().startswith("access-control")]


def test_every_route_limits_its_body(collector):
    for method, path in routes(collector):
        limit = 1 << 20 if "/orders" in path else 32 << 20 if "/alertmanager" in path else 64 << 10
        size = 1 << 40 if method == "PUT" else limit + 1
        answer = collector.request(method, path, headers={"Content-Length": str(size)}, status=413)
        assert "limit" in answer.text


def test_every_selection_has_its_limits(collector):
    Stream("a" * 40 + "!", imported=False, boot_id="boot").send(collector, 0)
    for _, path in routes(collector, "match"):
        for selector, words in [('a="",' * 65, "64 matchers"), (f'a=~"{"a" * 4097}"', "4096"),
                                ('host=~"(a|a)+"', "regular expression")]:
            answer = collector.get(path, status=422, match=selector, **NEEDS.get(path, {}))
            assert words in answer.error


@pytest.mark.parametrize("folder", ["packs", "segments"])
def test_every_answer_names_the_damage_that_affects_it(collector, folder):
    send_noise(collector, Stream("alpha"), 0)
    if folder == "segments":
        collector.compact()
    victim, = collector.objects(folder)
    victim.write_bytes(victim.read_bytes()[:100])
    collector.restart()  # which empties any cache
    Stream("beta").send(collector, 0)

    def names_it(path):
        answer = collector.get(path, status=None, **NEEDS.get(path, {}))
        return victim.name.encode() in answer.body + answer.headers.as_bytes()

    silent = {path for _, path in routes(collector, "match") if not names_it(path)}
    assert silent == READS_NO_SAMPLES


def test_a_debug_file_is_not_compressed_in_memory_whole(collector):
    module = crafted.build_id("large")
    file = crafted.symbol_file(module, {0x1000: "main"}) + random.Random(1).randbytes(1 << 20)
    collector.put(f"symbols/{module.hex()}", file, status=200)
    path = f"/buildid/{module.hex()}/debuginfo"
    packed = collector.get(path, headers={"Accept-Encoding": "gzip"})
    assert gzip.decompress(packed.body) == file and packed.headers["Transfer-Encoding"] == "chunked"
    plain = collector.get(path)
    assert plain.body == file and plain.headers["Content-Length"] == str(len(file))


def test_strangers_hold_up_no_agent_and_learn_no_address(lab, tmp_path):
    (tmp_path / "tokens").write_text("read reader\ningest writer\n")
    mock = lab.enter_context(MockS3())
    collector = lab.collector("--tokens", tmp_path / "tokens", "--objects", f"s3://{BUCKET}",
                              "--s3-timeout", "80s", env=mock.env())
    probed, release = threading.Event(), threading.Event()

    def stall(request):
        probed.set()
        release.wait()
        return error(403, "AccessDenied")

    def ask():
        client = clients.enter_context(socket.create_connection(("127.0.0.1", collector.port)))
        client.sendall(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        return probed.is_set()

    collector.headers = {"Authorization": "Bearer writer"}
    Stream().send(collector, 0)
    mock.rule = stall
    with contextlib.ExitStack() as clients:
        clients.callback(release.set)
        wait_until(ask, "a probe of the store")
        for _ in range(16):
            ask()
        collector.get("clock")

    assert BUCKET not in collector.get("/readyz", status=503).error
    collector.headers = {"Authorization": "Bearer reader"}
    assert BUCKET in collector.get("/readyz", status=503).error
    assert BUCKET in collector.process.stderr
