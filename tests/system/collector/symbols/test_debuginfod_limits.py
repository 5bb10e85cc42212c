"""What bounds a download from a debuginfod server: size, disk space, files left, and shutdown."""

import gzip
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import wait_until
from harness.elf import SPIN, build_c, build_id, functions, split_debug
from harness.offsets import write_recording

MIB = 1 << 20


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers))
        self.send_response(server.status)
        for name, value in {"Content-Length": len(server.body), **server.headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(server.body)
        server.may_close.wait()

    def log_message(self, *_):
        pass


@contextmanager
def mock_server():
    """Gives every request the same answer, and holds the connection open."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as mock:
        mock.url = f"http://127.0.0.1:{mock.server_port}"
        mock.status, mock.headers, mock.body = 200, {}, b""
        mock.requests, mock.may_close = [], threading.Event()
        thread = threading.Thread(target=mock.serve_forever, args=[0.05])
        thread.start()
        yield mock
        mock.may_close.set()
        mock.shutdown()
        thread.join()


@pytest.fixture
def server():
    with mock_server() as mock:
        yield mock


class Asker:
    """A collector with one sample in a stripped program, so that a report asks the server."""

    def __init__(self, lab, agent, server):
        self.lab, self.agent, self.server = lab, agent, server
        self.binary = build_c(lab.directory / "program", SPIN, "-g")
        self.offset, _, self.name = next(f for f in functions(self.binary) if f[2] == "main")
        self.debug_file = split_debug(self.binary).read_bytes()

    def start(self, *args, **options):
        self.collector = self.lab.collector("--debuginfod", self.server.url, *args, **options)
        recording = write_recording(self.lab.directory / "perf.data", self.binary, [self.offset])
        self.agent.import_file(recording, to=self.collector)
        return self.collector

    def is_named(self):
        return self.name in self.collector.samples_by("symbol")

    def scratch_sizes(self):
        return [file.stat().st_size for file in self.collector.data.glob("*scratch*/*/*")]


@pytest.fixture
def asker(lab, agent, server):
    return Asker(lab, agent, server)


def test_the_environment_has_no_say_and_no_file_stays(lab, server, asker):
    server.body = asker.debug_file
    home, headers = lab.new_directory("home"), lab.directory / "headers"
    headers.write_text("X-Secret: 1\n")
    collector = asker.start(env={
        "HOME": home, "XDG_CACHE_HOME": home, "DEBUGINFOD_CACHE_PATH": home,
        "DEBUGINFOD_URLS": server.url + "/ambient", "DEBUGINFOD_HEADERS_FILE": headers,
        "DEBUGINFOD_MAXSIZE": 1, "DEBUGINFOD_VERBOSE": 1})
    wait_until(asker.is_named, "the name")
    (path, sent), = server.requests
    assert path == f"/buildid/{build_id(asker.binary)}/debuginfo"
    assert sent["User-Agent"].startswith("perfleet-collector/") and "X-Secret" not in sent
    assert asker.scratch_sizes() == []
    collector.stop()
    assert server.url not in collector.process.stderr
    assert [*home.iterdir(), *collector.data.glob("*scratch*")] == []


@pytest.mark.parametrize("status", [404, 200])
def test_servers_are_asked_in_order_until_one_has_the_file(server, asker, status):
    """The first lacks the file or sends a bad one. The third must not learn the build-id."""
    server.status, server.body = status, b"no ELF file"
    with mock_server() as second, mock_server() as third:
        second.body = third.body = asker.debug_file
        collector = asker.start("--debuginfod", second.url + "/longer", "--debuginfod", third.url)
        wait_until(asker.is_named, "the name")
        collector.stop()
    assert [len(mock.requests) for mock in (server, second, third)] == [1, 1, 0]
    assert second.requests[0][0].startswith("/longer/buildid/")
    assert ("from debuginfod server 1" in collector.process.stderr) == (status == 200)


def test_a_miss_leaves_no_file_and_is_not_repeated(server, asker):
    server.status = 404
    collector = asker.start()
    assert not asker.is_named()
    wait_until(lambda: server.requests and not list(collector.data.glob("*scratch*/*/")), "a miss")
    assert not asker.is_named()
    assert len(server.requests) == 1 and "fetching" not in collector.process.stderr


def test_a_file_over_the_size_limit_is_refused_at_its_start(server, asker):
    server.body, server.headers = b"\177ELF", {"Content-Length": 1024 * MIB + 1}
    collector = asker.start()
    assert not asker.is_named()
    collector.process.wait_for("larger than a symbol file may be")
    assert asker.scratch_sizes() == []


def test_max_disk_counts_a_download_as_it_is_decompressed(server, asker):
    server.body = gzip.compress(asker.debug_file + bytes(16 * MIB))
    server.headers = {"Content-Encoding": "gzip", "Content-Length": len(server.body) + 1}
    collector = asker.start("--max-disk", "8M")
    collector.report(by="symbol")
    collector.process.wait_for("fetching .*--max-disk")
    assert asker.scratch_sizes() == []


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_an_unfinished_download_holds_up_no_stop_and_outlives_no_start(server, asker, end):
    server.body, server.headers = bytes(1000), {"Content-Length": 2000}
    collector = asker.start()
    assert not asker.is_named()
    wait_until(lambda: asker.scratch_sizes() == [1000], "half of the file")
    getattr(collector, end)()
    assert asker.scratch_sizes() == ([1000] if end == "kill" else [])
    collector.args = []
    collector.start()
    assert list(collector.data.glob("*scratch*")) == []
