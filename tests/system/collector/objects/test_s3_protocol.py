"""What S3 documents, and what a real server cannot be made to do, on a mock."""

import contextlib
import os
import sqlite3
import ssl
import threading

import pytest

from harness import COLLECTOR, wait_until
from harness.chunks import Stream, send_noise
from harness.machine import require_conda
from harness.s3 import BUCKET, KEY_ID, SECRET
from harness.s3_mock import ETAG, Answer, MockS3, error

URL = f"s3://{BUCKET}/fleet"


@pytest.fixture
def mock(lab):
    return lab.enter_context(MockS3())


def start(lab, mock, *args, url=URL, **env):
    return lab.collector("--objects", url, *args, env=mock.env(**env))


def refused_start(lab, mock, *args, status, **env):
    return lab.processes.run([COLLECTOR, "--data", lab.new_directory("data"), "--listen",
                              "127.0.0.1:0", "--objects", URL, *args],
                             status=status, env=mock.env(**env)).stderr


def wait_ready(collector):
    wait_until(lambda: collector.get("/readyz", status=None).status == 200, "readiness")


def packs(mock):
    return [key for key in mock.objects if "/packs/" in key]


def cache_use(collector):
    return sum(file.stat().st_blocks * 512 for file in (collector.data / "cache").iterdir())


@pytest.mark.parametrize("style, host", [("auto", "localhost"), ("Virtual", f"{BUCKET}.localhost")])
def test_every_kind_of_request_is_signed_in_either_addressing(lab, mock, style, host):
    mock.region = "eu-north-1"
    mock.keys[KEY_ID] = (SECRET, "token+/=")
    collector = start(lab, mock, "--s3-addressing", style, url=f"s3://{BUCKET}//a b+é&=%41/x/",
                      AWS_REGION=mock.region, AWS_SESSION_TOKEN="token+/=")
    Stream().send(collector, 0)
    collector.restart()
    collector.compact()
    assert collector.samples() == 10
    wait_until(lambda: mock.seen("DELETE") or collector.compact())
    assert {request.kind for request in mock.requests} == {"GET", "PUT", "DELETE", "LIST"}
    assert {request.headers["Host"] for request in mock.requests} == {f"{host}:{mock.server_port}"}
    assert mock.objects and all(key.startswith("a b+é&=%41/x/") for key in mock.objects)
    assert "warning" not in collector.process.stderr


def test_slow_down_is_met_with_growing_pauses(lab, mock):
    collector = start(lab, mock, "--s3-timeout", "60s")
    mock.requests.clear()
    mock.next_answers("PUT", *[error(503, "SlowDown")] * 4, error(429, "", Retry_After="1"))
    Stream().send(collector, 0)
    times = [request.arrived for request in mock.seen("PUT")]
    pauses = [later - earlier for earlier, later in zip(times, times[1:])]
    assert all(pause >= least for pause, least in zip(pauses, [.025, .05, .1, .2, 1], strict=True))
    assert len({request.body for request in mock.seen("PUT")}) == len(packs(mock)) == 1


def test_error_inside_a_200_is_tried_again(lab, mock):
    collector = start(lab, mock)
    mock.requests.clear()
    late_error = error(200, "InternalError", **ETAG)
    late_error.body = b"   \n" + late_error.body
    mock.next_answers("PUT", late_error, error(400, "RequestTimeout"), error(500, "InternalError"))
    Stream().send(collector, 0)
    assert len(mock.seen("PUT")) == 4 and len(packs(mock)) == 1


def test_no_failure_of_the_store_is_acknowledged_or_blamed_on_the_agent(lab, mock):
    collector = start(lab, mock)
    elsewhere = lab.enter_context(MockS3())
    stream = Stream()
    for answer, words in [
            (error(503, "SlowDown", Retry_After="600"), "503 SlowDown"),
            (error(200, "AccessDenied", **ETAG), "200 AccessDenied"),
            (error(403, "AccessDenied"), "the keys must be allowed"),
            (error(404, "NoSuchKey"), "404"),
            (Answer(200, b"<html>Welcome</html>"), "is AWS_ENDPOINT_URL an S3 server?"),
            (error(307, "TemporaryRedirect", Location=elsewhere.endpoint), "307")]:
        mock.rule = lambda request: answer if request.kind == "PUT" else None
        assert words in stream.send(collector, 0, expect=503).error
        wait_ready(collector)
    assert not elsewhere.requests and collector.samples() == 0


def test_store_that_is_down_is_not_waited_for_twice(lab, mock):
    collector = start(lab, mock, "--s3-timeout", "1s")
    stream = Stream()
    wait_until(lambda: stream.send(collector, 0, expect=None).status == 200)
    thaw = threading.Event()
    lab.callback(thaw.set)
    mock.requests.clear()
    mock.rule = lambda request: thaw.wait() and None
    assert "silent for 1 s" in stream.send(collector, 1, expect=503).error
    puts = len(wait_until(lambda: mock.seen("PUT"), "the request that met the silence"))
    for _ in range(5):
        stream.send(collector, 1, expect=503)
    collector.get("/readyz", status=503)
    assert len(mock.seen("PUT")) == puts
    assert collector.samples() == 10, "what is cached can be read meanwhile"
    thaw.set()
    wait_ready(collector)
    wait_until(lambda: stream.send(collector, 1, expect=None).status == 200)
    assert "is down" in collector.process.stderr and "is back" in collector.process.stderr


def test_collector_starts_without_its_store_and_readyz_notices_by_itself(lab, mock):
    def fail(request):
        return error(503, "ServiceUnavailable")

    mock.rule = fail
    collector = start(lab, mock, "--s3-timeout", "1s")
    collector.get("/readyz", status=503)
    mock.rule = lambda request: None
    wait_ready(collector)
    mock.rule = fail
    wait_until(lambda: collector.get("/readyz", status=None).status == 503)


def sweep_pages(lab, mock, prefix, ending, **env):
    """Strays that fill several pages must all be found and deleted, and nothing else."""
    mock.page_size = 3
    strays = {f"{prefix}/packs/{number:013x}-{ending}" for number in range(10)}
    others = {prefix + rest
              for rest in ("/packs/", "/packs/nested/packs/x", "/packsx", "2/packs/x")}
    collector = start(lab, mock, url=f"s3://{BUCKET}/{prefix}", **env)
    mock.objects.update(dict.fromkeys(strays | others, b"x"))
    collector.compact()
    with contextlib.closing(sqlite3.connect(collector.data / "catalog.db")) as catalog, catalog:
        catalog.execute("UPDATE strays SET first_seen = 0")  # their time of grace is over
    collector.compact()
    wait_until(lambda: not strays & set(mock.objects), "the strays to go")
    assert others <= set(mock.objects)


def test_listing_follows_every_page_with_no_plus_in_a_query(lab, mock):
    mock.rule = lambda request: (error(403, "SignatureDoesNotMatch")
                                 if "+" in "".join(request.query.values()) else None)
    sweep_pages(lab, mock, "fleet", "a&b")
    assert sum("start-after" in request.query for request in mock.seen("LIST")) >= 3


@pytest.mark.parametrize("libcurl", [None, "libcurl=8.14.1"])
def test_listing_signs_any_prefix_key_and_token_and_passes_empty_pages(lab, mock, libcurl):
    prefix = "c++ a=b&é%2B~*"
    mock.delete_markers = {f"{prefix}/packs/{4:013x}-z{number}" for number in range(7)}
    env = {"LD_PRELOAD": require_conda(libcurl) / "lib/libcurl.so.4",
           "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
           } if libcurl else {}
    sweep_pages(lab, mock, prefix, "x+y =z", **env)
    assert any("+" in request.query.get("continuation-token", "") for request in mock.seen("LIST"))


def test_connections_are_kept_and_a_closed_one_is_replaced(lab, mock):
    collector = start(lab, mock)
    stream = Stream()
    for number in range(20):
        stream.send(collector, number)
    assert len({request.port for request in mock.requests}) <= 3
    mock.keep_alive = False
    for number in range(20, 25):
        stream.send(collector, number)
    collector.restart()
    assert collector.samples() == 250


def test_reads_survive_a_cut_body_and_an_ignored_range_and_refuse_a_wrong_one(lab, mock):
    collector = start(lab, mock)
    Stream().send(collector, 0)
    collector.compact()
    (key, content), = [item for item in mock.objects.items() if "/segments/" in item[0]]
    whole = Answer(200, content, ETAG)
    shifted = Answer(206, content[1:], {"Content-Range": f"bytes 1-9/{len(content)}"})
    for answers, status in [([Answer(200, content, ETAG, cut=True), whole], 200),
                            ([shifted], 503), ([Answer(404, b"a proxy's page")], 503)]:
        collector.restart()
        mock.next_answers("GET", *answers)
        collector.get("stats", status=status)
        wait_ready(collector)
        assert collector.samples() == 10
    del mock.objects[key]
    collector.restart()
    assert key.removeprefix("fleet/") in collector.get("stats", status=None).text


def test_cache_stays_within_its_bound_and_spares_requests(lab, mock):
    collector = start(lab, mock, "--cache-size", "100K")
    stream = Stream()
    send_noise(collector, stream, 0, samples=1000)
    assert collector.samples() == 1000 and not mock.seen("GET")
    for number in range(1, 12):
        send_noise(collector, stream, number, samples=1000)
        assert 0 < cache_use(collector) <= 100 << 10
    assert collector.samples() == 12000 and mock.seen("GET")
    assert cache_use(collector) <= 100 << 10
    for file in (collector.data / "cache").iterdir():
        file.unlink(missing_ok=True)
    assert collector.samples() == 12000


def test_damaged_copy_in_the_cache_condemns_no_object(lab, mock):
    collector = start(lab, mock)
    stream = Stream()

    def damage_cache():
        for file in (collector.data / "cache").iterdir():
            file.write_bytes(bytes(file.stat().st_size))

    send_noise(collector, stream, 0, samples=1000)
    damage_cache()
    assert collector.get("report").json()["damaged"]
    assert "damaged" not in collector.get("report").json()

    send_noise(collector, stream, 1, samples=1000)
    damage_cache()
    collector.compact()
    assert collector.samples() == 2000
    assert "is damaged" not in collector.process.stderr


def test_rotated_file_is_read_again_and_no_key_is_ever_shown(lab, mock):
    path = lab.directory / "credentials"

    def issue(token):
        mock.keys[KEY_ID] = (SECRET, token)
        return (f"\ufeff[default]\r\naws_access_key_id=OTHER\r\n\r\n[fleet]\r\nregion = x\r\n"
                f"AWS_ACCESS_KEY_ID = {KEY_ID} \r\naws_secret_access_key = {SECRET}\r\n"
                f"aws_session_token = {token}\r\n")

    path.write_text(issue("FIRSTTOKEN=="))
    collector = start(lab, mock, "--s3-credentials", path, AWS_PROFILE="fleet",
                      AWS_SECRET_ACCESS_KEY="the flag wins")
    stream = Stream()
    stream.send(collector, 0)
    path.write_text(f"[fleet]\n{SECRET} {KEY_ID}\n")
    stream.send(collector, 1)
    collector.process.wait_for("keeping the old S3 keys: .*line 2")

    renewed = issue("SECONDTOKEN==")
    shown = stream.send(collector, 2, expect=503).text
    assert "renew the session token" in shown
    path.with_suffix(".new").write_text(renewed)
    os.replace(path.with_suffix(".new"), path)
    wait_ready(collector)
    stream.send(collector, 2)
    shown += collector.process.stderr
    assert not any(key in shown for key in (KEY_ID, SECRET, "TOKEN=="))


def test_keys_are_not_looked_for_in_the_home_directory(lab, mock):
    home = lab.new_directory("home")
    (home / ".aws").mkdir()
    path = home / ".aws/credentials"
    path.write_text(f"[default]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}\n")
    no_keys = {"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": "", "HOME": home}
    message = refused_start(lab, mock, status=2, **no_keys,
                            AWS_EC2_METADATA_SERVICE_ENDPOINT=mock.endpoint)
    assert "there are no keys: set AWS_ACCESS_KEY_ID" in message and not mock.requests
    assert "AWS_SECRET_ACCESS_KEY is missing" in refused_start(lab, mock, status=2,
                                                               AWS_SECRET_ACCESS_KEY="")
    Stream().send(start(lab, mock, **no_keys, AWS_SHARED_CREDENTIALS_FILE=path), 0)


def test_wrong_region_is_named(lab, mock):
    mock.rule = lambda request: error(301, "PermanentRedirect", x_amz_bucket_region="eu-west-3")
    assert "set AWS_REGION=eu-west-3" in refused_start(lab, mock, status=1)


def test_certificate_is_verified(lab):
    certificate, key = lab.directory / "cert.pem", lab.directory / "key.pem"
    lab.processes.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=s3",
                       "-addext", "subjectAltName=DNS:localhost", "-out", certificate,
                       "-keyout", key])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    mock = lab.enter_context(MockS3(tls))
    assert "AWS_CA_BUNDLE" in start(lab, mock).get("/readyz", status=503).error
    assert not mock.requests
    Stream().send(start(lab, mock, AWS_CA_BUNDLE=certificate), 0)


def test_query_fetches_only_the_ranges_that_it_reads(lab, mock):
    collector = start(lab, mock, "--cache-size", "0")
    stream = Stream()
    for number in range(3):
        send_noise(collector, stream, number)
    collector.compact()
    size, = [len(content) for key, content in mock.objects.items() if "/segments/" in key]
    mock.requests.clear()
    assert collector.samples() == 6000
    ranges = [request.headers["Range"][6:].split("-") for request in mock.seen("GET")]
    assert 0 < sum(int(last) - int(first) + 1 for first, last in ranges) < size / 10
    assert not cache_use(collector)
