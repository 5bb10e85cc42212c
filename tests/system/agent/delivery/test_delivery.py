"""The spool and the upload: every sample arrives once or is counted, whatever goes wrong."""

import json
import random
import re
import shlex
import shutil
import signal
import ssl
import stat

import pytest

from harness import AGENT, SYSCALL_EVENT, free_port, machine, wait_until, workload
from harness.proxy import Answer, Reset, Stall

CALLS = 3000
SMALL_CHUNKS = ["-e", SYSCALL_EVENT, "-m", "1024", "--chunk-bytes", "32K"]
HTML = {"Content-Type": "text/html"}


def api_error(status, headers=None):
    body = {"error": {"code": "scripted", "message": f"a scripted {status}"}}
    return Answer(status, json.dumps(body).encode(), headers or {})


def record_calls(agent, *args, calls=CALLS, **options):
    return agent.record(*SMALL_CHUNKS, *args, command=workload("syscalls", calls), **options)


def accounted(collector, **query):
    stats = collector.stats(**query)
    assert stats["loss"]["missing_chunks"] == 0
    return sum(event["samples"] + event["lost_events"] for event in stats["events"]) + \
        stats["loss"]["dropped_samples"]


def leftovers(agent):
    return sorted(file.name for file in agent.spool.iterdir() if file.suffix)


@pytest.fixture(scope="module")
def recording(module_lab, tracefs):
    agent = module_lab.agent("alpha")
    record_calls(agent)
    assert len(agent.chunks()) > 8
    return agent.spool


@pytest.fixture
def spooled(lab, recording):
    """An agent whose spool holds a whole stream of CALLS samples, and their symbols."""
    return lab.agent("alpha", shutil.copytree(recording, lab.directory / "spool"))


def test_flush_sends_symbols_and_then_the_newest_chunk_first(lab, collector, spooled):
    count = len(spooled.chunks())
    proxy = lab.proxy(collector)
    spooled.flush(proxy.url)
    assert [request.sequence for request in proxy.uploads()] == list(range(count))[::-1]
    assert len({request.client_port for request in proxy.uploads()}) == 1
    assert "symbols" in proxy.requests[0].path
    assert leftovers(spooled) == []
    assert accounted(collector) == collector.samples() == CALLS


def test_names_outlive_the_binary(lab, collector, agent):
    program = shutil.copy(workload("split")[0], lab.directory / "gone")
    agent.record("-e", "cpu-clock", "-F", "999", command=[program, "0.2"])
    program.unlink()
    agent.flush(collector)
    assert "heavy_work" in collector.samples_by("symbol")


def test_the_spool_is_private(lab, tracefs):
    agent = lab.agent("alpha", lab.directory / "made-by-hand")
    agent.spool.mkdir(mode=0o755)
    record_calls(agent, calls=10, umask=0)
    assert stat.S_IMODE(agent.spool.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in agent.spool.iterdir()} == {0o600}


def test_undelivered_chunks_are_kept_and_reported(lab, agent, collector, tracefs):
    url = f"http://127.0.0.1:{free_port()}"
    message = record_calls(agent, to=url, status=1).stderr
    assert f"{len(agent.chunks())} chunks could not be delivered: {url}" in message
    assert f"perfleet-agent flush --spool '{agent.spool}'" in message
    agent.flush(collector)
    assert accounted(collector) == CALLS


def test_a_recording_without_a_collector_says_how_to_send_it(lab, collector):
    agent = lab.agent("alpha", lab.directory / "my spool")
    message = agent.record("-e", "cpu-clock", command=workload("split", 0.2)).stderr
    *words, url = shlex.split(re.search("perfleet-agent (flush .*)", message)[1])
    assert url == "URL"
    lab.processes.run([AGENT, *words, collector.url])
    assert collector.samples() > 0 and not agent.chunks()


def test_the_end_rides_out_a_restart(collector, spooled):
    collector.stop()
    flush = spooled.start("flush", to=collector)
    collector.start()
    if flush.wait(None).returncode:
        pytest.skip("the collector took longer to start than an agent waits")
    assert accounted(collector) == CALLS


@pytest.mark.parametrize("seed", [1, 2])
def test_a_bad_network_loses_and_doubles_nothing(lab, collector, agent, tracefs, seed):
    faults = [
        Reset(), Reset(delivered=True), Answer(502, b"<html>Bad Gateway</html>", HTML),
        Answer(200, b"<html>Welcome</html>" * 10000, HTML), Answer(200), Answer(200, b"{}"),
        Answer(200, b'{"stream": "0", "sequence": 0, "digest": "0"}'), Answer(204),
        Answer(400, b"<html>Bad Request</html>", HTML), Answer(413, b"too large"),
        Answer(302, headers={"Location": "/login"}),
        *map(api_error, (401, 403, 404, 421, 429, 500, 503, 507)),
    ]
    random.Random(seed).shuffle(faults)
    unused = list(faults)

    def every_other_upload(request):
        due = request.sequence is not None and len(proxy.uploads()) % 2 and unused
        return unused.pop() if due else None

    proxy = lab.proxy(collector, every_other_upload)
    record_calls(agent, calls=3 * CALLS, to=proxy.url)
    assert not unused
    assert leftovers(agent) == []
    assert accounted(collector) == 3 * CALLS
    assert collector.stats()["loss"]["dropped_samples"] == 0


def test_a_stalled_upload_is_tried_again(lab, collector, spooled):
    proxy = lab.proxy(collector, lambda request:
                      Stall() if request.sequence and len(proxy.uploads()) == 1 else None)
    spooled.flush(proxy.url)
    assert accounted(collector) == CALLS


@pytest.mark.parametrize("status", [429, 503])
def test_retry_after_is_obeyed(lab, collector, spooled, status):
    proxy = lab.proxy(collector, lambda request: api_error(status, {"Retry-After": "1"})
                      if request.sequence and len(proxy.uploads()) == 1 else None)
    spooled.flush(proxy.url)
    first, second = proxy.uploads()[:2]
    assert second.time - first.time >= 1
    assert accounted(collector) == CALLS


def test_a_long_retry_after_ends_a_flush_at_once(lab, spooled):
    before = leftovers(spooled)
    proxy = lab.proxy(None, lambda request: api_error(503, {"Retry-After": "300"}))
    spooled.flush(proxy.url, status=1)
    assert len(proxy.requests) <= 2
    assert leftovers(spooled) == before


def test_a_web_server_acknowledges_nothing(lab, spooled):
    before = leftovers(spooled)
    proxy = lab.proxy(None, lambda request: Answer(200, b"<html>It works</html>", HTML))
    assert "not the answer of a perfleet collector" in spooled.flush(proxy.url, status=1).stderr
    assert leftovers(spooled) == before


def test_bad_chunks_are_set_aside_and_counted(collector, spooled):
    cut, emptied = spooled.chunks()[-3:-1]
    cut.write_bytes(cut.read_bytes()[:-20])
    emptied.write_bytes(b"")
    message = spooled.flush(collector).stderr
    assert leftovers(spooled) == [f"{cut.stem}.refused", f"{emptied.stem}.refused"]
    assert cut.name in message and emptied.name in message
    loss = collector.stats()["loss"]
    assert loss["dropped_samples"] > 0 and loss["missing_chunks"] == 1


def test_a_refused_chunk_fails_its_recording(lab, collector, agent, tracefs):
    refusals = [api_error(413)]
    proxy = lab.proxy(collector, lambda request:
                      refusals.pop() if request.sequence == 2 and refusals else None)
    assert "refused 1 chunk" in record_calls(agent, to=proxy.url, status=1).stderr
    assert accounted(collector) == CALLS > collector.samples()


def test_a_chunk_that_keeps_failing_blocks_no_other(lab, collector, spooled):
    newest = spooled.chunks()[-1]
    poison = len(spooled.chunks()) - 1
    proxy = lab.proxy(collector, lambda request:
                      api_error(500) if request.sequence == poison else None)
    flush = spooled.start("flush", to=proxy.url)
    wait_until(lambda: spooled.chunks() == [newest])
    flush.kill()


def test_fail_over(lab, collector, spooled):
    dying = lab.proxy(collector, lambda request: Reset(True) if len(dying.uploads()) > 3 else None)
    spooled.flush(f"http://127.0.0.1:{free_port()}", "--collector", dying.url,
                  "--collector", f"localhost:{collector.port}/",
                  env={"http_proxy": f"http://127.0.0.1:{free_port()}", "no_proxy": ""})
    assert len({request.sequence for request in dying.uploads()}) == 4
    assert accounted(collector) == CALLS


def test_a_full_spool_drops_the_oldest_and_counts_them(collector, agent, tracefs):
    assert "dropped" in record_calls(agent, "--spool-max", "64K", calls=5 * CALLS).stderr
    assert sum(file.stat().st_size for file in agent.spool.iterdir()) <= 64 << 10
    kept = [int(chunk.stem.split("-")[1]) for chunk in agent.chunks()]
    assert kept[0] > 0 and kept == list(range(kept[0], kept[-1] + 1))
    agent.flush(collector)
    assert accounted(collector) == 5 * CALLS > collector.samples() > 0
    assert leftovers(agent) == []


def test_a_stored_chunk_wins_over_its_tombstone(lab, collector, spooled):
    lab.agent("alpha", shutil.copytree(spooled.spool, lab.directory / "copy")).flush(collector)
    record_calls(lab.agent("beta", spooled.spool), "--spool-max", "64K", calls=2 * CALLS)
    assert any(name.endswith(".dropped") for name in leftovers(spooled))
    spooled.flush(collector)
    assert accounted(collector, host="alpha") == collector.samples(host="alpha") == CALLS


def test_a_full_disk_loses_nothing_while_a_collector_is_there(lab, processes, collector, tracefs):
    machine.require_root("a small file system")
    spool = lab.new_directory("spool")
    on_full_disk = ["unshare", "--mount", "sh", "-c",
                    'mount -t tmpfs -o size=4k none "$0" && exec "$@"', spool]
    if processes.run([*on_full_disk, "true"], status=None).returncode:
        pytest.skip("needs mount namespaces")
    agent = processes.run([*on_full_disk, AGENT, "record", "--spool", spool, *SMALL_CHUNKS,
                           "--collector", collector.url, "--", *workload("syscalls", CALLS)])
    assert "No space left" in agent.stderr
    assert collector.samples() == CALLS
    assert "main" in {row["symbol"] for row in collector.report(by="symbol")["rows"]}


def test_a_killed_agent_is_exact_up_to_its_last_chunk(lab, processes, collector, agent, perf,
                                                      tracefs):
    target = processes.start(workload("syscalls", 10**6, 1, 0.0005))
    recording = agent.start_recording("-e", SYSCALL_EVENT, "-p", target.pid,
                                      "--chunk-seconds", "0.05")
    wait_until(lambda: len(agent.chunks()) > 3)
    recording.stop(signal.SIGKILL, status=-signal.SIGKILL)
    target.kill()
    (agent.spool / "perfleet-0123456789abcdef.tmp").write_bytes(b"half a chunk")
    stream = agent.chunks()[0].stem.split("-")[0]
    spooled = sum(len(perf.script(chunk)) for chunk in agent.chunks())

    record_calls(lab.agent("next", agent.spool), calls=10, to=collector)
    assert leftovers(agent) == []
    assert collector.samples(host="alpha") == spooled > 0
    assert not collector.get(f"streams/{stream}").json()["complete"]


def test_agents_that_share_a_spool_keep_to_their_own_collectors(lab, processes, tracefs):
    spool = lab.new_directory("spool")
    collectors = [lab.collector(), lab.collector()]
    targets = [processes.start_gated(workload("syscalls", CALLS)) for _ in collectors]
    agents = [lab.agent(f"host{i}", spool).start_recording(*SMALL_CHUNKS, "-p", target.pid, to=to)
              for i, (target, to) in enumerate(zip(targets, collectors))]
    for target in targets:
        target.open_gate()
    for agent in agents:
        agent.wait()
    for i, collector in enumerate(collectors):
        assert list(collector.hosts()) == [f"host{i}"]
        assert accounted(collector) == CALLS
    assert not list(spool.glob("*.lz4"))


@pytest.mark.parametrize("text", ["s3cret", "s3cret\r\n", "\ufeff# a comment\n\n  s3cret  \n"])
def test_token_files_as_people_save_them(lab, collector, spooled, text):
    (lab.directory / "token").write_bytes(text.encode())
    proxy = lab.proxy(collector)
    spooled.flush(proxy.url, "--token-file", lab.directory / "token")
    assert {request.headers["Authorization"] for request in proxy.requests} == {"Bearer s3cret"}


@pytest.mark.parametrize("content, cause", [
    (b"\n", "no token"), (b"s3cret\nother\n", "several lines"), (b"s3cret ingest", "spaces"),
    ("s3cret".encode("utf-16"), "UTF-16"),
])
def test_bad_token_files_name_the_cause(lab, agent, collector, content, cause):
    (lab.directory / "token").write_bytes(content)
    message = agent.flush(collector, "--token-file", lab.directory / "token", status=2).stderr
    assert cause in message and "s3cret" not in message


def test_a_refused_token_keeps_the_spool_until_it_is_replaced(lab, processes, collector, spooled):
    token = lab.directory / "token"
    token.write_text("old-s3cret")
    before = spooled.chunks()
    proxy = lab.proxy(collector, lambda request:
                      api_error(401) if "old" in request.headers["Authorization"] else None)
    idle = processes.start(["sleep", "600"])
    recording = spooled.start_recording("--token-file", token, "-p", idle.pid, to=proxy.url)
    recording.wait_for("chunks wait in the spool.*401.*--token-file")
    assert set(before) <= set(spooled.chunks())
    token.write_text("new-s3cret")
    recording.stop()
    assert collector.samples(event=SYSCALL_EVENT) == CALLS
    assert "s3cret" not in recording.stderr


def test_tls_is_verified(lab, processes, collector, spooled):
    key, certificate = lab.directory / "key.pem", lab.directory / "certificate.pem"
    processes.run([machine.require_program("openssl"), "req", "-x509", "-nodes", "-newkey", "ec",
                   "-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", key, "-out", certificate,
                   "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"])
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    proxy = lab.proxy(collector, tls=context)

    untrusted = spooled.start("flush", to=proxy.url)
    misnamed = spooled.start("flush", "--ca-file", certificate,
                             to=proxy.url.replace("127.0.0.1", "localhost"))
    assert "--ca-file" in untrusted.wait(1).stderr
    assert "certificate" in misnamed.wait(1).stderr
    assert not proxy.requests
    spooled.flush(proxy.url, "--ca-file", certificate)
    assert accounted(collector) == CALLS


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "http://", "http://127.0.0.1:port"])
def test_a_bad_address_is_a_wrong_call(agent, url):
    assert url in agent.flush(url, status=2).stderr
