"""Temporary keys from web identity, a container's endpoint and an instance profile, on mocks."""

import threading
from concurrent.futures import ThreadPoolExecutor

import botocore.session
import pytest
from botocore.config import Config
from botocore.utils import ContainerMetadataFetcher, InstanceMetadataFetcher

from harness import COLLECTOR, wait_until
from harness.aws_mock import CONTAINER_PATH, ROLE_ARN, SOURCES, MockIssuer, sts_error
from harness.chunks import Stream
from harness.postgres import Postgres
from harness.prometheus import Scrape
from harness.s3 import BUCKET, KEY_ID, REGION, SECRET
from harness.s3_mock import Answer, MockS3, error

OBJECTS = ["--objects", f"s3://{BUCKET}/fleet"]


@pytest.fixture
def store(lab):
    return lab.enter_context(MockS3())


@pytest.fixture
def issuer(lab, store):
    return lab.enter_context(MockIssuer(store, lab.directory))


def start(lab, issuer, *sources, args=(), **env):
    return lab.collector(*OBJECTS, *issuer.args(*sources), *args, env=issuer.env(*sources, **env))


def refused_start(lab, issuer, *sources, status=1, **env):
    message = lab.processes.run(
        [COLLECTOR, "--data", lab.new_directory("data"), "--listen", "127.0.0.1:0", *OBJECTS,
         *issuer.args(*sources)], status=status, env=issuer.env(*sources, **env)).stderr
    assert "SECRET" not in message.replace("AWS_SECRET", "")
    return message


def last_key(store):
    return store.requests[-1].headers["Authorization"].split("=")[1].split("/")[0]


def metric(collector, name):
    return Scrape(collector).value(f"perfleet_collector_s3_credentials_{name}")


def wait_ready(collector):
    wait_until(lambda: collector.get("/readyz", status=None).status == 200, "readiness")


def wait_unready(collector, words):
    wait_until(lambda: words in collector.get("/readyz", status=None).text, words)


def test_botocore_gets_keys_from_the_mock_too(issuer, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    token = issuer.token_file.read_text()
    sts = botocore.session.Session().create_client(
        "sts", REGION, endpoint_url=issuer.endpoint, aws_access_key_id=KEY_ID,
        aws_secret_access_key=SECRET, config=Config(proxies={}, defaults_mode="legacy"))
    found = [
        sts.assume_role_with_web_identity(RoleArn=ROLE_ARN, RoleSessionName="test",
                                          WebIdentityToken=token)["Credentials"]["AccessKeyId"],
        ContainerMetadataFetcher().retrieve_full_uri(issuer.endpoint + CONTAINER_PATH,
                                                     {"Authorization": token})["AccessKeyId"],
        InstanceMetadataFetcher(timeout=60, base_url=issuer.endpoint + "/", env={})
        .retrieve_iam_role_credentials()["access_key"]]
    assert list(zip(SOURCES, found)) == issuer.issued


@pytest.mark.parametrize("source", SOURCES)
def test_keys_are_renewed_unasked_with_a_new_token_and_by_the_issuers_clock(lab, store, issuer,
                                                                            source):
    # By our clock, these keys would last for hours.
    issuer.lifetime, issuer.clock_offset = 2, 5 * 3600
    proxy = lab.enter_context(MockIssuer(store, lab.new_directory("proxy")))
    collector = start(lab, issuer, source, http_proxy=proxy.endpoint, no_proxy="localhost")
    issuer.lifetime = 3
    issuer.rotate_token()
    issued = len(issuer.issued)
    wait_until(lambda: len(issuer.issued) > issued, "a renewal")
    issuer.lifetime = 600
    wait_until(lambda: metric(collector, "remaining_seconds") > 3, "lasting keys")
    assert metric(collector, "remaining_seconds") <= 600
    Stream().send(collector, 0)
    assert (source, last_key(store)) == issuer.issued[-1]
    assert not proxy.arrivals and "SECRET" not in collector.process.stderr


def test_named_keys_win_over_roles_and_roles_come_in_the_order_of_aws(lab, store, issuer):
    path = lab.directory / "credentials"
    path.write_text(f"[default]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}\n")

    def chosen(*sources, **env):
        start(lab, issuer, *sources, **env).stop()
        return {key: source for source, key in issuer.issued}.get(last_key(store), "fixed")

    assert chosen(*SOURCES, AWS_ACCESS_KEY_ID=KEY_ID, AWS_SECRET_ACCESS_KEY=SECRET) == "fixed"
    store.objects.clear()
    assert chosen(*SOURCES, AWS_SHARED_CREDENTIALS_FILE=path) == "fixed"
    assert not issuer.arrivals
    store.objects.clear()
    assert chosen(*SOURCES, AWS_ROLE_SESSION_NAME="a+b@c") == "web identity"
    assert issuer.session_name == "a+b@c"
    store.objects.clear()
    assert chosen("container", "instance", AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE="",
                  AWS_CONTAINER_AUTHORIZATION_TOKEN=issuer.tokens[0]) == "container"
    assert len(issuer.arrivals) == 2


def test_metadata_service_is_asked_only_if_the_setting_says_so(lab, issuer):
    assert "--s3-instance-profile" in refused_start(lab, issuer, status=2)
    assert "AWS_EC2_METADATA_DISABLED" in refused_start(lab, issuer, "instance", status=2,
                                                        AWS_EC2_METADATA_DISABLED="true")
    assert not issuer.arrivals


def test_refusal_at_the_start_is_named_and_yields_to_no_other_source(lab, store, issuer):
    assert "403 AccessDenied; the role must exist" in refused_start(lab, issuer, *SOURCES,
                                                                    AWS_ROLE_ARN=ROLE_ARN + "2")
    issuer.tokens.clear()
    assert "400 InvalidIdentityToken" in refused_start(lab, issuer, *SOURCES)
    assert "400 InvalidToken" in refused_start(lab, issuer, "container", "instance")
    issuer.role = None
    assert "attach an instance profile" in refused_start(lab, issuer, "instance")
    issuer.token_file.write_text("SECRET\r\nHost: other")
    assert "a token on one line" in refused_start(lab, issuer, "container", status=2)
    issuer.token_file.unlink()
    assert str(issuer.token_file) in refused_start(lab, issuer, "web identity")

    elsewhere = lab.enter_context(MockIssuer(store, lab.directory))
    for answer, words in [(Answer(307, headers={"Location": elsewhere.endpoint}), "answers 307"),
                          (Answer(200, b"<html>SECRET</html>"), "AccessKeyId is missing"),
                          (Answer(200, bytes(1 << 20)), "over 256 KiB")]:
        issuer.rule = lambda: answer
        assert words in refused_start(lab, issuer, "web identity")
    assert not elsewhere.arrivals and not store.requests


def test_failed_renewal_keeps_the_old_keys_and_backs_off(lab, store, issuer):
    def fail_after_the_first():
        return sts_error(400, "Throttling", "SECRET") if issuer.issued else None

    issuer.lifetime, issuer.rule = 2, fail_after_the_first
    collector = start(lab, issuer, "web identity")
    wait_until(lambda: metric(collector, "failures_total") >= 2, "two failures")
    Stream().send(collector, 0)
    assert last_key(store) == issuer.issued[0][1] and issuer.session_name.startswith("perfleet-")
    issuer.lifetime, issuer.rule = 3600, lambda: None
    wait_until(lambda: metric(collector, "remaining_seconds") > 2, "new keys")
    times = issuer.arrivals
    assert times[2] - times[1] >= 0.32 and times[3] - times[2] >= 0.64
    log = collector.process.stderr
    assert "400 Throttling; trying again" in log and "SECRET" not in log


def test_issuer_that_hangs_stalls_neither_requests_nor_the_end(lab, issuer):
    thaw = threading.Event()
    lab.callback(thaw.set)
    issuer.lifetime, issuer.rule = 1, lambda: issuer.issued and thaw.wait() and None
    collector = start(lab, issuer, "container", args=["--s3-timeout", "1h"])
    wait_until(lambda: len(issuer.arrivals) == 2, "a renewal")
    Stream().send(collector, 0)
    collector.stop()
    assert len(issuer.arrivals) == 2 and "warning" not in collector.process.stderr


def test_expired_token_forces_one_renewal_for_all_threads(lab, store, issuer):
    collector = start(lab, issuer, "container", args=["--s3-timeout", "60s", "--cache-size", "0"])
    Stream().send(collector, 0)
    issuer.expire_keys()
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(Stream(f"host-{n}").send, collector, 0) for n in range(3)]
        calls += [pool.submit(collector.get, "report") for _ in range(3)]
        assert all(call.result().status == 200 for call in calls)
    assert len(issuer.issued) == 2 and collector.samples() == 40
    assert "warning" not in collector.process.stderr


def test_collector_waits_for_its_issuer_and_tells_why_keys_stay_expired(lab, issuer):
    issuer.rule = lambda: Answer(500)
    collector = start(lab, issuer, "container", args=["--s3-timeout", "1s"])
    wait_unready(collector, f"endpoint at {issuer.endpoint}: it answers 500")
    issuer.rule = lambda: None
    wait_ready(collector)

    issuer.rule = lambda: Answer(502)
    issuer.expire_keys()
    wait_unready(collector, "ExpiredToken; getting keys")
    issuer.rule = lambda: None
    wait_ready(collector)
    assert "SECRET" not in collector.process.stderr


def test_requests_follow_the_stores_clock_when_ours_is_refused(lab, store, issuer):
    store.clock_offset = issuer.clock_offset = -2 * 3600
    collector = start(lab, issuer, "web identity")
    Stream().send(collector, 0)
    assert "ahead of the object store's" in collector.process.stderr
    assert len(issuer.issued) == 1 and metric(collector, "remaining_seconds") > 0
    store.rule = lambda request: error(403, "RequestTimeTooSkewed")
    wait_unready(start(lab, issuer, "web identity", args=["--s3-timeout", "1s"]),
                 "clock is over 15 minutes off")


@pytest.mark.slow
def test_copy_verify_and_backup_use_the_role(lab, issuer):
    postgres = lab.enter_context(Postgres(lab.processes))
    postgres.start()
    single = lab.collector(fleet=None)
    Stream().send(single, 0)
    single.stop()
    remote = ["--catalog", postgres.database().url(), *OBJECTS, "--s3-instance-profile"]
    backup = lab.directory / "backup"
    for data, job in [(single.data, ["--migrate"]), (lab.new_directory("data"), ["--verify"]),
                      (lab.new_directory("data"), ["--backup", backup])]:
        lab.processes.run([COLLECTOR, "--data", data, *remote, *job], env=issuer.env())
    assert len(issuer.issued) == 3 and lab.collector(data=backup).samples() == 10
