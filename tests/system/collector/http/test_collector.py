"""The collector as a program and as an HTTP server: settings, manners and limits."""

import contextlib
import gzip
import resource
import signal
import socket
import stat

import pytest

from harness import COLLECTOR, wait_until
from harness.chunks import Stream
from harness.processes import TIMEOUT


def connect(collector):
    return socket.create_connection(("127.0.0.1", collector.port), timeout=TIMEOUT)


def put_head(size):
    return f"PUT {Stream().path(0)} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n" \
        .encode()


def test_help_and_version(processes):
    assert "--max-disk SIZE" in processes.run([COLLECTOR, "--help"]).stdout
    assert processes.run([COLLECTOR, "--version"]).stdout.startswith("perfleet-collector 0.")


@pytest.mark.parametrize("args, cause", [
    (["--retian", "1d"], "--retain"),
    (["--retain", "soon"], "--retain"),
    (["--retain", "0"], "too short"),
    (["--max-disk", "10"], "too small"),
    (["--listen", "127.0.0.1"], "127.0.0.1:7171"),
    (["--listen", "127.0.0.1:70000"], "127.0.0.1:7171"),
    (["--tls-cert", "cert.pem"], "go together"),
    (["--tokens", "tokens", "--no-auth"], "contradict"),
    (["serve"], "unexpected argument"),
])
def test_a_wrong_call_exits_2_and_creates_nothing(processes, tmp_path, args, cause):
    argv = [COLLECTOR, "--data", tmp_path / "data", *args]
    assert cause in processes.run(argv, status=2).stderr
    assert not (tmp_path / "data").exists()


def test_flags_win_over_the_config_file(processes, tmp_path):
    config = tmp_path / "collector.ini"
    config.write_text(f"\ufeff[Collector]\r\nData = {tmp_path}/from file\r\n"
                      "listen = 127.0.0.2:0\r\nmax_disk = 1 GiB\r\n")
    process = processes.start([COLLECTOR, "--listen", "127.0.0.1:0", "--config", config])
    process.wait_for(r"listening on http://127\.0\.0\.1:[1-9]")
    process.stop(signal.SIGINT)
    assert (tmp_path / "from file/catalog.db").exists()

    config.write_text("data = x\nretian = 1d\n")
    error = processes.run([COLLECTOR, "--config", config], status=2).stderr
    assert "collector.ini" in error and "retain" in error


def test_a_directory_and_a_port_serve_one_collector(collector, processes, tmp_path):
    assert "another collector" in collector.command("--listen", "127.0.0.1:0").wait(1).stderr
    argv = [COLLECTOR, "--data", tmp_path, "--listen", f"127.0.0.1:{collector.port}"]
    assert "already in use" in processes.run(argv, status=1).stderr
    Stream().send(collector, 0)


def test_it_stops_with_clients_connected_and_restarts_on_its_port(collector):
    Stream().send(collector, 0)
    with connect(collector), connect(collector) as halfway:
        halfway.sendall(put_head(1000) + b"half")
        collector.get("/readyz")
        collector.restart()
    assert collector.hosts()["alpha"]["chunks"] == 1


def test_objects_without_their_catalog_are_left_alone(collector, processes, data_directory):
    Stream().send(collector, 0)
    collector.stop()
    (collector.data / "catalog.db").unlink()
    argv = [COLLECTOR, "--data", collector.data, "--listen", "127.0.0.1:0"]
    assert "restore it" in processes.run(argv, status=1).stderr


def test_data_is_private(lab):
    data = lab.new_directory("data")
    data.chmod(0o755)
    collector = lab.collector(data=data, umask=0)
    Stream().send(collector, 0)
    collector.kill()
    for path in [data, *data.rglob("*")]:
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path


def test_unknown_routes_and_methods(collector):
    answer = collector.get("host", status=404)
    assert answer.json()["error"]["code"] == "not_found"
    assert "did you mean /api/v1/hosts" in answer.error
    assert collector.post("hosts", status=405).headers["Allow"] == "GET, HEAD"
    assert collector.get(Stream().path(0), status=405).headers["Allow"] == "PUT"
    collector.get("/api/v1/%ff%fe", status=404)
    collector.get("/healthz", anything="goes")


def test_a_connection_outlives_head_and_errors(collector):
    with contextlib.closing(collector.connect()) as connection:
        connection.connect()
        first = connection.sock
        for method, path, body, status in [
            ("HEAD", "/api/v1/hosts", None, 200), ("GET", "/nowhere", None, 404),
            ("PUT", Stream().path(0), b"junk", 400), ("GET", "/healthz", None, 200),
        ]:
            connection.request(method, path, body)
            answer = connection.getresponse()
            assert (answer.status, answer.headers["Content-Type"]) == (status, "application/json")
            assert bool(answer.read()) == (method != "HEAD")
        assert connection.sock is first


def test_gzip_on_request(collector, processes):
    for i in range(5):
        Stream(f"host{i}").send(collector, 0)
    plain = collector.get("hosts").body
    packed = collector.get("hosts", headers={"Accept-Encoding": "br, GZIP;q=0.5"})
    assert packed.headers["Content-Encoding"] == "gzip"
    assert gzip.decompress(packed.body) == plain
    assert collector.get("hosts", headers={"Accept-Encoding": "gzip;q=0"}).body == plain
    curl = processes.run(["curl", "-sS", "--compressed", f"{collector.url}/api/v1/hosts"])
    assert curl.stdout == plain.decode()


def test_a_url_over_the_limit_is_refused(collector):
    Stream("web-199").send(collector, 0)
    hosts = [f"web-{i}" for i in range(5000)]
    assert list(collector.hosts(host=hosts[:200])) == ["web-199"]
    for count in (300, 1000):
        assert "URL" in collector.get("hosts", status=414, host=hosts[:count]).error
    collector.get("hosts", status=414, host=hosts)


def test_a_body_over_the_limit_is_refused_however_it_comes(collector):
    with connect(collector) as client:
        client.sendall(put_head(1 << 50))
        assert client.recv(100).startswith(b"HTTP/1.1 413")
    # This client reads nothing until it has sent all.
    assert "64.0" in collector.put(Stream().path(0), bytes(65 << 20), status=413).error
    unannounced = (bytes(1 << 20) for _ in range(65))
    assert "body size" in collector.put(Stream().path(0), unannounced, status=413).error


def asks_to_wait(collector, size):
    with connect(collector) as client:
        client.sendall(put_head(size)[:-2] + b"Expect: 100-continue\r\n\r\n")
        answer = client.recv(1000)
    return answer.startswith(b"HTTP/1.1 429") and b"Retry-After" in answer


def test_bodies_in_flight_are_bounded(collector):
    def is_busy():
        return collector.put(Stream().path(0), bytes(10 << 20), status=None).status == 429

    with connect(collector) as first, connect(collector) as second:
        for client in (first, second):
            client.sendall(put_head(64 << 20) + bytes(63 << 20))
        # A probe that sent its body would compete with them for the room.
        wait_until(lambda: asks_to_wait(collector, 3 << 20), "the bound to be reached")
        assert is_busy()
        Stream().send(collector, 0)
    wait_until(lambda: not is_busy(), "the room to come back")


def test_connections_past_the_limit_are_told_so(lab):
    collector = lab.collector("--max-connections", 2)
    with connect(collector), connect(collector):
        assert "--max-connections" in collector.get("/healthz", status=429).error
    wait_until(lambda: collector.get("/healthz", status=None).status == 200, "a free place")


def test_more_connections_than_the_usual_descriptor_limit(lab):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < 4096:
        pytest.skip("needs 4096 descriptors")
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, hard))
    lab.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (soft, hard))
    collector = lab.collector()
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(connect(collector)) for _ in range(2000)]
        for client in clients:
            client.sendall(b"GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert all(client.recv(1000).startswith(b"HTTP/1.1 200") for client in clients)


def test_requests_that_fill_one_batch_of_epoll_are_served(lab):
    collector = lab.collector("--client-timeout", "10m")
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(contextlib.closing(collector.connect())) for _ in range(128)]
        for client in clients:
            client.request("GET", "/healthz")
            client.getresponse().read()
        with collector.process.frozen():
            for client in clients:
                client.request("GET", "/healthz")
        assert all(client.getresponse().status == 200 for client in clients)


@pytest.mark.parametrize("start", [b"GET /healthz HTTP/1.1\r\nX-Slow: ", put_head(1 << 20)])
def test_a_client_that_drips_is_cut_off(lab, start):
    collector = lab.collector("--client-timeout", "1s")

    def is_cut():
        try:
            client.sendall(b"x")
        except ConnectionError:
            return True

    with connect(collector) as client:
        client.sendall(start)
        wait_until(is_cut, "the cut")
    with connect(collector) as client:
        client.sendall(start)
        answer = client.recv(1000)
        assert answer.startswith(b"HTTP/1.1 408") and b"--client-timeout" in answer
