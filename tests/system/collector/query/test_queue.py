"""Queries wait their turn, stop with their client, share what they decode, and keep to --memory."""

import http.client
import json
import re
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.chunks import Stream
from harness.crafted import Recording
from harness.processes import TIMEOUT, wait_until
from harness.prometheus import Scrape
from harness.pyroscope import Querier, compile_messages
from harness.tls import make_certificate

BASE, STACKS, DEPTH, PIDS = 0x400000, 1200, 20, range(100, 108)
MEMORY_MIB = 48
# Its tree takes much of a query's memory, and its text is more than sockets buffer.
DEAR = "export/folded?host=big"


def metric(collector, name, **labels):
    return Scrape(collector, part="collector").value(f"perfleet_collector_{name}", **labels)


def wait_for(collector, name, value):
    wait_until(lambda: metric(collector, name) == value, f"{name} of {value}")


@pytest.fixture(scope="module")
def data(module_lab):
    """A collector that has stopped, with a host that is dear to ask about and one that is cheap."""
    recording = Recording()
    for pid in PIDS:
        recording.comm(pid, f"worker-{pid}")
        recording.mmap(pid, BASE, "/bin/" + "long" * 15, size=1 << 20)
        for number in range(STACKS):
            recording.sample(pid, [BASE + 16 * (number * DEPTH + depth) for depth in range(DEPTH)],
                             period=1000 + number)
    collector = module_lab.collector("--memory", f"{MEMORY_MIB}M")
    module_lab.agent("big").import_file(recording.write(module_lab.directory / "perf.data"),
                                        to=collector)
    Stream("small").send(collector, 0)
    collector.compact()
    collector.stop()
    return collector


@pytest.fixture
def collector(data):
    yield data.start()
    data.stop()


@pytest.fixture
def tls_collector(data, lab):
    certificate, key = make_certificate(lab.processes, lab.directory)
    plain = data.args
    data.args = [*plain, "--tls-cert", certificate, "--tls-key", key]
    data.tls = ssl.create_default_context(cafile=certificate)
    yield data.start()
    data.stop()
    data.args = plain


def ask(collector, target):
    """Sends a request, and reads nothing."""
    client = socket.socket()
    client.settimeout(TIMEOUT)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    client.connect(("127.0.0.1", collector.port))
    if collector.url.startswith("https"):
        client = collector.tls.wrap_socket(client, server_hostname="127.0.0.1")
    client.sendall(f"GET /api/v1/{target} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return client


def begin(client):
    answer = http.client.HTTPResponse(client)
    answer.begin()
    client.close()
    return answer


def waiting(collector):
    return metric(collector, "lane_waiting_queries", lane="long")


def fill_memory(collector):
    """Starts downloads and reads none, until one has to wait. Returns the others, and that one."""
    def begun():
        scrape = Scrape(collector, part="collector")
        return sum(sample.value for sample in scrape.select(
            "perfleet_collector_requests_total", route="/api/v1/export/folded"))

    downloads = []
    while len(downloads) < 10:
        client = ask(collector, DEAR)
        wait_until(lambda: begun() > len(downloads) or waiting(collector))
        if waiting(collector):
            return downloads, client
        downloads.append(begin(client))
    raise AssertionError("no download had to wait")


def lines(answer):
    assert answer.status == 200
    return sorted(answer.read().splitlines())


def test_cheap_queries_pass_those_that_wait_for_a_slow_download(collector):
    downloads, first = fill_memory(collector)
    second = ask(collector, DEAR)
    wait_until(lambda: waiting(collector) == 2)

    assert collector.get("span").status == collector.get("labels").status == 200
    assert set(collector.hosts()) == {"big", "small"}
    assert collector.report(host="small")["samples"] == 10
    assert metric(collector, "waiting_queries") == 2

    expected, *others = map(lines, downloads)
    assert len(expected) == STACKS * len(PIDS)
    assert all(each == expected for each in [*others, lines(begin(first)), lines(begin(second))])
    wait_for(collector, "query_memory_bytes", 0)
    assert metric(collector, "query_restarts_total") >= 2
    assert metric(collector, "query_wait_seconds_total") > 0


def test_dear_queries_at_once_answer_as_they_do_alone(collector, lab):
    querier = Querier(collector, compile_messages(lab))
    event = querier.call("ProfileTypes").profile_types[0].ID
    queries = [
        lambda: collector.report(by="pid,symbol", limit=50),
        lambda: collector.get("diff", by="pid,symbol", host="big", base_match='pid="100"').json(),
        lambda: sorted(collector.get(DEAR).body.splitlines()),
        lambda: querier.call("SelectMergeStacktraces", profile_typeID=event,
                             label_selector='{comm=~"worker-10[0-3]"}').flamegraph.total,
    ]
    alone = [query() for query in queries]
    assert all(alone)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda query: query(), queries * 2)) == alone * 2
    wait_for(collector, "query_memory_bytes", 0)


@pytest.mark.parametrize("server", ["collector", "tls_collector"])
def test_a_query_leaves_the_queue_with_its_client(server, request):
    collector = request.getfixturevalue(server)
    downloads, client = fill_memory(collector)
    client.close()
    wait_for(collector, "abandoned_queries_total", 1)
    wait_for(collector, "waiting_queries", 0)
    for download in downloads:
        download.close()
    wait_for(collector, "query_memory_bytes", 0)
    assert "warning" not in collector.process.stderr


def test_a_client_that_only_stops_sending_gets_its_answer(collector):
    downloads, client = fill_memory(collector)
    client.shutdown(socket.SHUT_WR)
    assert client.recv(12, socket.MSG_PEEK | socket.MSG_WAITALL) == b"HTTP/1.1 100"
    expected, *_ = map(lines, downloads)
    assert lines(begin(client)) == expected
    assert metric(collector, "abandoned_queries_total") == 0


def test_stopping_refuses_the_queries_that_wait(collector):
    downloads, client = fill_memory(collector)
    collector.stop()
    answer = begin(client)
    assert answer.status == 503 and "shutting down" in json.load(answer)["error"]["message"]
    for download in downloads:
        download.close()


def test_resident_memory_keeps_to_the_setting(collector):
    if b"libasan" in Path(f"/proc/{collector.process.pid}/maps").read_bytes():
        pytest.skip("ASan has an allocator of its own")
    targets = [DEAR, "report?by=pid,symbol", "export/flamegraph.svg", "tree"] * 2
    with ThreadPoolExecutor(len(targets)) as pool:
        list(pool.map(collector.get, targets))
    status = Path(f"/proc/{collector.process.pid}/status").read_text()
    assert int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) <= MEMORY_MIB << 10


def test_a_chunk_is_decoded_once_for_all_queries(lab):
    collector = lab.collector()
    streams = [Stream(f"host-{number}") for number in range(6)]
    for number, stream in enumerate(streams):
        stream.send(collector, 0, samples=100 + number)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(lambda _: collector.report(by="host,symbol"), range(4))
    assert others == [first] * 3
    assert collector.samples_by("host", host="host-4") == {"host-4": 104}
    assert collector.get("diff", host="host-1", base_host="host-2").json()["samples"] == 101
    assert collector.report(by="host,symbol") == first
    streams[0].send(collector, 1, samples=7)
    assert collector.report()["samples"] == first["samples"] + 7

    # Should compaction have come between, a segment's dictionary counts as one more.
    segments = len(collector.objects("segments"))
    assert metric(collector, "decode_cache_misses_total") <= 7 + 2 * segments
    assert metric(collector, "decode_cache_hits_total") >= (1 if segments else 30)
    assert metric(collector, "decode_cache_bytes") > 0
