"""Who gets into the collector: tokens, the Host header, TLS, and reloading them."""

import base64
import contextlib
import signal
import ssl

import pytest

from harness import COLLECTOR, workload
from harness.chunks import Stream
from harness.tls import make_certificate

TOKENS = """\
# role  token          hosts
read    reader-secret
ingest  writer-secret
ingest  web-secret     web-* db-1
"""


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def tokens(tmp_path):
    (tmp_path / "tokens").write_text(TOKENS)
    return tmp_path / "tokens"


@pytest.fixture
def guarded(lab, tokens):
    return lab.collector("--tokens", tokens)


def test_each_route_needs_its_role(guarded):
    stream = Stream()
    for headers, query, ingest in [
        ({}, 401, 401), (bearer("reader-secre"), 401, 401), (bearer(""), 401, 401),
        (bearer("reader-secret"), 200, 403), (bearer("writer-secret"), 403, 200),
    ]:
        guarded.headers = headers
        guarded.get("hosts", status=query)
        stream.send(guarded, 0, expect=ingest)
        guarded.get("clock", status=ingest)
        guarded.get(f"streams/{stream.id}", status=ingest)
        guarded.get("/healthz")
        guarded.get("/readyz")
    assert "secre" not in guarded.process.stderr


def test_a_stranger_learns_only_that_a_token_is_needed(guarded):
    answer = guarded.get("hosts", status=401, unknown="parameter")
    assert answer.headers["WWW-Authenticate"].startswith("Bearer")
    guarded.put(Stream().path(0), bytes(8 << 20), status=401)


def test_a_token_may_be_a_basic_password(guarded):
    for pair, status in [(b"any:reader-secret", 200), (b"reader-secret", 401), (b"", 401)]:
        header = "basic " + base64.b64encode(pair).decode()
        guarded.get("hosts", status=status, headers={"Authorization": header})


def test_a_tied_token_serves_only_its_hosts(guarded):
    other = Stream("db-2")
    guarded.headers = bearer("writer-secret")
    other.send(guarded, 0)

    guarded.headers = bearer("web-secret")
    Stream("web-7").send(guarded, 0)
    Stream("db-1").send(guarded, 0)
    Stream("db-10").send(guarded, 0, expect=403)
    other.send(guarded, 1, expect=403)
    other.send(guarded, 1, expect=403, dropped=True)
    other.send(guarded, 1, expect=409, host="web-7")
    guarded.get(f"streams/{other.id}", status=403)

    guarded.headers = bearer("reader-secret")
    assert {name: host["chunks"] for name, host in guarded.hosts().items()} == {
        "db-1": 1, "db-2": 1, "web-7": 1}


def test_sighup_reloads_tokens_and_keeps_them_if_the_file_is_bad(guarded, tokens):
    tokens.write_text("read new-secret\n")
    guarded.process.signal(signal.SIGHUP)
    guarded.process.wait_for("reloaded the tokens")
    guarded.get("hosts", status=401, headers=bearer("reader-secret"))
    guarded.get("hosts", headers=bearer("new-secret"))

    tokens.write_text("read other-secret\nswapped-secret read\n")
    guarded.process.signal(signal.SIGHUP)
    guarded.process.wait_for("keeping the old tokens.*line 2")
    guarded.get("hosts", status=401, headers=bearer("other-secret"))
    guarded.get("hosts", headers=bearer("new-secret"))
    assert "secret" not in guarded.process.stderr


@pytest.mark.parametrize("address", ["0.0.0.0:0", ":0", "[::]:0", "192.0.2.1:0"])
def test_beyond_loopback_needs_a_decision(processes, address):
    # No such directory can be made, so even a broken check would not get as far as listening.
    argv = [COLLECTOR, "--data", "/dev/null/data", "--listen", address]
    assert "--tokens" in processes.run(argv, status=2).stderr
    for decision in (["--no-auth"], ["--tokens", "tokens"]):
        assert "/dev/null" in processes.run(argv + decision, status=1).stderr


def test_without_tokens_the_host_header_must_name_loopback(lab):
    collector = lab.collector("--allow-host", "Proxy.example")
    for host in ["localhost", "LOCALHOST.:80", "127.0.0.9:1", "[::1]:7171", "proxy.example:443"]:
        collector.get("hosts", headers={"Host": host})
    for host in ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example:7171", "["]:
        assert "--allow-host" in collector.get("hosts", status=403, headers={"Host": host}).error


def test_other_sites_cannot_write(collector):
    stream = Stream()
    for headers, status in [
        ({"Origin": "https://evil.example"}, 403), ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403), ({"Origin": collector.url}, 200),
        ({"Sec-Fetch-Site": "same-origin", "Origin": "https://proxy.example"}, 200),
    ]:
        collector.headers = headers
        stream.send(collector, 0, expect=status)


@pytest.mark.parametrize("algorithm", [("rsa:2048",), ("ec", "-pkeyopt", "group:P-256")])
def test_tls_serves_curl(lab, processes, tmp_path, algorithm):
    certificate, key = make_certificate(processes, tmp_path, algorithm)
    collector = lab.collector("--tls-cert", certificate, "--tls-key", key)
    curl = ["curl", "-sS", "--fail", f"{collector.url}/healthz"]
    for version in ("1.2", "1.3"):
        assert "ok" in processes.run([*curl, "--cacert", certificate, "--tls-max", version]).stdout
    processes.run(curl, status=60)

    collector.tls = ssl.create_default_context(cafile=certificate)
    Stream().send(collector, 0, samples=100_000)


def test_an_agent_delivers_over_tls_with_its_token(lab, processes, tmp_path, tokens):
    certificate, key = make_certificate(processes, tmp_path)
    collector = lab.collector("--tls-cert", certificate, "--tls-key", key, "--tokens", tokens)
    (tmp_path / "token").write_text("web-secret\n")
    lab.agent("web-1").record("--ca-file", certificate, "--token-file", tmp_path / "token",
                              to=collector, command=workload("split", 0.3))
    collector.tls = ssl.create_default_context(cafile=certificate)
    collector.headers = bearer("reader-secret")
    assert collector.hosts()["web-1"]["open_streams"] == 0
    assert collector.samples() > 0


def test_sighup_changes_the_certificate_without_a_gap(lab, processes, tmp_path):
    certificate, key = make_certificate(processes, tmp_path)
    old_key = key.read_bytes()
    collector = lab.collector("--tls-cert", certificate, "--tls-key", key)
    collector.tls = ssl.create_default_context(cafile=certificate)
    with contextlib.closing(collector.connect()) as early:
        early.connect()
        make_certificate(processes, tmp_path)
        collector.process.signal(signal.SIGHUP)
        collector.process.wait_for("reloaded the certificate")
        early.request("GET", "/healthz")
        assert early.getresponse().status == 200
    with pytest.raises(ssl.SSLCertVerificationError):
        collector.get("/healthz")
    collector.tls = ssl.create_default_context(cafile=certificate)
    collector.get("/healthz")

    key.write_bytes(old_key)
    collector.process.signal(signal.SIGHUP)
    collector.process.wait_for("keeping the old certificate.*not the key")
    collector.get("/healthz")
    certificate.write_text("garbage")
    collector.process.signal(signal.SIGHUP)
    collector.process.wait_for("keeping the old certificate.*not a certificate")
    collector.get("/healthz")
