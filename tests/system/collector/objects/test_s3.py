"""Objects in a real S3 server."""

import contextlib
import sqlite3

from harness import COLLECTOR, wait_until, workload
from harness.chunks import Stream
from harness.s3 import SECRET


def test_recording_is_stored_compacted_and_read_back_with_an_empty_cache(lab, agent, perf, s3):
    bucket = s3.bucket()
    collector = lab.collector(*bucket.args, env=bucket.env)
    agent.record("-e", "cpu-clock", "-F", 999, to=collector, command=workload("split", 0.3, 1))

    def answers():
        return [collector.get(path).body
                for path in ("stats", "report?limit=0", "export/perf.data", "export/symbols.tar")]

    before = answers()
    assert b"heavy_work" in before[1]
    assert bucket.sizes("packs/") and bucket.sizes("symbols/")
    collector.restart()
    assert answers() == before
    collector.compact()
    assert len(bucket.sizes("segments/")) == 1
    collector.restart()
    assert answers() == before
    assert not (collector.data / "objects").exists()
    download = collector.download(lab.directory / "perf.data")
    assert len(perf.script(download)) == collector.samples()
    collector.stop()
    verify = lab.processes.run([COLLECTOR, "--data", collector.data, *bucket.args, "--verify"],
                               env=bucket.env)
    assert "no damage found" in verify.stdout


def test_wrong_secret_and_missing_bucket_stop_the_start(lab, s3):
    bucket = s3.bucket()
    argv = [COLLECTOR, "--data", lab.new_directory("data"), "--listen", "127.0.0.1:0", "--objects"]
    wrong = lab.processes.run([*argv, bucket.url], status=1,
                              env={**bucket.env, "AWS_SECRET_ACCESS_KEY": SECRET + "x"})
    assert "SignatureDoesNotMatch; check the secret access key" in wrong.stderr
    assert SECRET not in wrong.stderr
    missing = lab.processes.run([*argv, "s3://absent/prefix"], status=1, env=bucket.env)
    assert "NoSuchBucket; create the bucket first" in missing.stderr


def test_ingest_answers_503_while_the_store_is_frozen_or_stopped(lab, s3):
    bucket = s3.bucket()
    collector = lab.collector(*bucket.args, "--s3-timeout", "2s", env=bucket.env)
    stream = Stream()
    outages = [contextlib.nullcontext, s3.frozen, s3.stopped]
    for number, outage in enumerate(outages):
        with outage():
            if number:
                refused = stream.send(collector, number, expect=503)
                assert refused.json()["error"]["code"] == "unavailable"
                assert refused.headers["Retry-After"]
                assert bucket.url in collector.get("/readyz", status=503).error
                collector.get("/healthz")
        wait_until(lambda: stream.send(collector, number, expect=None).status == 200)
    wait_until(lambda: collector.get("/readyz", status=None).status == 200, "readiness")
    collector.args = bucket.args  # the short time-out is only for the outages
    collector.restart()
    assert collector.samples() == 10 * len(outages)


def test_a_sweep_sees_every_page_of_a_long_listing(lab, s3):
    bucket = s3.bucket()
    collector = lab.collector(*bucket.args, env=bucket.env)
    names = {f"packs/{number:013x}-a+b =c" for number in range(1010)}
    for name in names:
        bucket.put(name, b"")
    collector.compact()
    with contextlib.closing(sqlite3.connect(collector.data / "catalog.db")) as catalog:
        assert catalog.execute("SELECT COUNT(*) FROM strays").fetchone() == (len(names),)
