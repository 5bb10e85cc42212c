"""Listing streams, and deleting streams and hosts."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from harness import wait_until
from harness.balancer import start_nginx
from harness.catalog import run
from harness.chunks import ORIGIN_WALL_NS, SECOND, Stream, anchor, send_noise
from harness.crafted import Recording
from harness.live import SAMPLE, LiveStream, Record
from harness.programs import CLIENT

START = ORIGIN_WALL_NS // SECOND
DAY = 86400 * SECOND
ANSWERS = ["stats", "report?limit=0", "report?by=host,env", "timeline?step=1h", "timeline?step=24h",
           "span", "labels", "labels/env/values", "export/folded", "export/perf.data"]


@pytest.fixture(params=["sqlite", "postgres"])
def either(request, lab):
    fleet = request.getfixturevalue("servers").fleet() if request.param == "postgres" else None
    return lab.collector(fleet=fleet)


def answers(collector):
    bodies = {path: collector.get(path).body for path in ANSWERS}
    return {**bodies, "span": {**collector.get("span").json(), "now": None}}


def send(collector, stream, chunks=2, samples=10):
    for number in range(chunks):
        stream.send(collector, number, samples=samples, last=number == chunks - 1)
    return stream


def record(collector, stream, number, **fields):
    stream.send(collector, number, 10 * number, 10 * number + 10,
                [Record(10 * number + 5, SAMPLE, 5)], **fields)


def stored_bytes(collector):
    return run(collector, "SELECT SUM(size) FROM objects WHERE level < 4")[0][0]


def client(lab, collector, *args, status=0):
    return lab.processes.run([CLIENT, *args, "--collector", collector.url], status)


def test_the_listing_describes_and_selects(either):
    whole = send(either, Stream("web-1", labels={"env": "prod"}))
    holed = Stream("web-2", "cycles:pp", origin=anchor(ORIGIN_WALL_NS + DAY))
    holed.send(either, 1, dropped=True)
    holed.send(either, 3, last=True)
    live = LiveStream("host", host="db")
    record(either, live, 0)

    listed = either.streams()
    assert list(listed) == [live.id, holed.id, whole.id]
    assert {**listed[whole.id], "last_seen": ""} == {
        "id": whole.id, "host": "web-1", "labels": {"env": "prod"}, "events": ["cpu-clock"],
        "imported": True, "state": "complete", "from": "2023-11-14T22:13:20.000000000Z",
        "to": "2023-11-14T22:13:21.999999999Z", "last_seen": "", "chunks": 2,
        "missing_chunks": 0, "dropped_chunks": 0}
    assert [listed[holed.id][key] for key in ("state", "missing_chunks", "dropped_chunks")] == \
        ["incomplete", 2, 1]
    assert (listed[live.id]["state"], listed[live.id]["imported"]) == ("open", False)
    for selection, expected in [({"host": "web-*"}, [holed, whole]), ({"event": "cycles"}, [holed]),
                                ({"match": 'env="prod"'}, [whole]), ({"to": START}, []),
                                ({"match": f'stream_id="{live.id}"'}, [live]),
                                ({"from_": START + 1, "to": START + 9}, [whole])]:
        assert list(either.streams(**selection)) == [stream.id for stream in expected]


def test_answers_are_as_if_the_data_had_never_come(lab, collector):
    """The deleted streams share packs, segments and rollups with the others."""
    never = lab.collector(fleet=None)
    sparse = Stream("web-1")  # each chunk is a run, and a rollup file needs 256
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda job: sparse.send(*job),
                      itertools.product([collector, never], range(0, 2 * 256, 2))))
    doomed = []
    for day in range(3):
        origin = anchor(ORIGIN_WALL_NS + day * DAY)
        kept = Stream("web-1", labels={"env": "prod"}, origin=origin)
        send(collector, kept, samples=10 + day)
        send(never, kept, samples=10 + day)
        doomed.append(send(collector, Stream("web-1", labels={"env": "prod"}, origin=origin)))
        gone = Stream("gone", labels={"env": "typo"}, origin=origin)
        send_noise(collector, gone, 0)
        gone.send(collector, 2, dropped=True)
        if day == 1:
            collector.compact()

    assert collector.objects("rollups")
    for stream in doomed:
        assert collector.delete(f"streams/{stream.id}").json() == {"deleted_streams": 1}
    assert collector.delete("hosts/gone").json() == {"deleted_streams": 3}
    assert answers(collector) == answers(never) and list(collector.hosts()) == ["web-1"]
    collector.delete("hosts/gone", 404)
    collector.delete(f"streams/{doomed[0].id}", 404)

    collector.compact()
    never.compact()
    assert answers(collector) == answers(never)
    assert run(collector, "SELECT name FROM objects WHERE has_dead_data = 1") == []
    assert stored_bytes(collector) < stored_bytes(never) + 2000 * 4  # less than one chunk of noise
    collector.stop()
    collector.command("--verify").wait()


def test_the_next_stream_inherits_nothing_with_a_row_number(collector):
    gone = Stream("alpha")
    gone.send(collector, 1)
    gone.send(collector, 3, dropped=True)
    collector.compact()
    collector.delete("hosts/alpha")
    send(collector, Stream("beta"), chunks=4, samples=7)
    for _ in range(2):
        stats = collector.stats()
        assert stats["events"][0]["samples"] == 28 and not any(stats["loss"].values())
        collector.compact()


def test_a_recording_goes_on_after_its_deletion(either):
    stream = LiveStream("host")
    for number in 0, 2, 3:
        record(either, stream, number)
    assert 'host="alpha"' in either.get("/metrics").text
    either.delete("hosts/alpha")
    for number in 3, 1:  # a repeat, and a late one
        record(either, stream, number)
    assert run(either, "SELECT name FROM hosts") == [] and either.samples() == 0
    assert 'host="alpha"' not in either.get("/metrics").text

    for number in 5, 4, 3, 1:
        record(either, stream, number)
    record(either, stream, 6, last=True)
    stats = either.stats()
    assert stats["events"][0]["samples"] == 3 and stats["loss"]["missing_chunks"] == 0
    assert "warnings" not in stats and either.hosts()["alpha"]["missing_chunks"] == 0
    assert either.streams()[stream.id]["state"] == "complete"


def test_a_host_takes_its_expired_ranges_along(lab):
    collector = lab.collector("--retain", "1s")
    send(collector, Stream("gone"))
    wait_until(lambda: not collector.streams(), "retention")
    assert "'gone'" in collector.stats()["warnings"][0]
    assert collector.delete("hosts/gone").json() == {"deleted_streams": 0}
    assert "retention" not in str(collector.stats().get("warnings"))


@pytest.fixture
def perf_data(lab):
    """Of 30 samples, in three chunks."""
    recording = Recording(step_ns=SECOND)
    for _ in range(30):
        recording.sample(7, [0x1000])
    return recording.write(lab.directory / "perf.data")


@pytest.mark.parametrize("through_spool", [False, True])
def test_an_import_can_be_deleted_and_made_again(collector, agent, perf_data, through_spool):
    for env in "typo", "prod", "prod":
        agent.import_file(perf_data, "--label", f"env={env}",
                          to=None if through_spool else collector)
        agent.flush(collector)
        assert collector.samples_by("env") == {env: 30}
        [stream] = collector.streams()
        collector.delete(f"streams/{stream}")
        assert collector.samples() == 0 and not collector.hosts()


@pytest.mark.parametrize("env, at", [("typo", 1000), ("prod", 1000), ("typo", 2000)])
@pytest.mark.parametrize("leftovers", ["before", "with", "after"])
def test_the_rest_of_a_deleted_import_does_not_bring_it_back(lab, collector, agent, perf_data, env,
                                                             at, leftovers):
    agent.import_file(perf_data, "--label", "env=typo", "--at", 1000)
    first, *rest = agent.chunks()
    stream = first.name[:32]
    collector.put(f"streams/{stream}/chunks/0", first.read_bytes(), status=200)
    first.unlink()
    collector.delete(f"streams/{stream}")
    if leftovers == "before":
        agent.flush(collector)
        assert not collector.hosts() and collector.stats()["loss"]["missing_chunks"] == 0
        assert collector.samples() == 0 and collector.streams()[stream]["state"] == "pending"

    again = lab.agent("alpha") if leftovers == "after" else agent
    again.import_file(perf_data, "--label", f"env={env}", "--at", at, to=collector)
    agent.flush(collector)
    assert rest and not list(agent.spool.glob(f"{stream}*"))
    assert collector.samples_by("env") == {env: 30} == \
        collector.samples_by("env", from_=at, to=at + 30)


def test_many_streams_come_in_pages_and_go_in_batches(lab, either):
    first = send(either, Stream("big"), chunks=1)
    columns = ("host, labels, events, boot_id, origin_perf_ns, origin_wall_ns, cut_bytes, cut_ns,"
               " chunks, dropped_chunks, highest_sequence, last_arrival")
    run(either, "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2100)"
                f" INSERT INTO streams (name, {columns})"
                f" SELECT '{'0' * 28}' || (1000 + i), {columns} FROM n, streams")
    other = send(either, Stream("other"))

    everything = list(either.streams(limit=0))
    assert len(everything) == 2102 and list(either.streams()) == everything[:1000]
    assert list(either.streams(match=f'stream_id="{first.id}"')) == [first.id]
    paged, cursor = [], ""
    while cursor is not None:
        page = either.get("streams", host="big", limit=700, cursor=cursor).json()
        paged += [stream["id"] for stream in page["streams"]]
        cursor = page["next_cursor"]
    assert paged == everything[1:]
    assert client(lab, either, "streams", "--format", "ids").stdout.split() == everything

    assert either.delete("hosts/big").json() == {"deleted_streams": 2101}
    assert list(either.streams()) == [other.id] and either.samples() == 20


def test_the_client_lists_and_deletes_by_whole_names(lab, collector):
    names = ["web-*", "web-1/", "a/b?c#d", "..", "50%41 + é", "-x"]
    kept = send(collector, Stream("web-1", labels={"env": "prod"}))
    assert client(lab, collector, "streams").stdout.splitlines() == [
        "Stream                            Host   Kind    State     From                  Length"
        "  Chunks  Events     Labels",
        f"{kept.id}  web-1  import  complete  2023-11-14T22:13:20Z    2.0s"
        "       2  cpu-clock  env=prod"]
    assert "no pattern" in client(lab, collector, "delete", "host", "web-*", status=1).stderr
    for wrong in [], ["host"], ["host", "web-1", ""], ["web-1"], ["--host", "web-1"], \
            ["stream", kept.id, "x"], ["host", "web-1", "--last", "1h"]:
        client(lab, collector, "delete", *wrong, status=2)
    collector.delete("hosts/web-1%00x", 400)
    collector.delete("hosts/web-1", 400, to=START)

    for name in names:
        send(collector, Stream(name))
    assert len(client(lab, collector, "streams", "--format", "ids", "-n", 2).stdout.split()) == 2
    lab.processes.run([CLIENT, "delete", "--collector", collector.url, "host", "--", *names])
    assert list(collector.hosts()) == ["web-1"]
    client(lab, collector, "delete", "stream", kept.id)
    assert not collector.streams()


def test_only_the_role_admin_deletes(lab):
    tokens = lab.directory / "tokens"
    tokens.write_text("ingest,read usual\nadmin deleter\n")
    collector = lab.collector("--tokens", tokens)
    collector.headers = {"Authorization": "Bearer usual"}
    stream = send(collector, Stream("alpha"))
    for path in "hosts/alpha", f"streams/{stream.id}":
        assert "role admin" in collector.delete(path, 403).error
    client(lab, collector, "delete", "host", "alpha", status=1)
    assert collector.samples() == 20

    (lab.directory / "token").write_text("deleter")
    client(lab, collector, "delete", "host", "alpha", "--token-file", lab.directory / "token")
    assert collector.samples() == 0


def test_without_tokens_no_page_or_proxy_deletes(lab):
    collector = lab.collector("--allow-host", "profiles.example")
    send(collector, Stream("a b"))
    path = f"hosts/{quote('a b')}"
    for headers in [{"Origin": "https://evil.example"}, {"Sec-Fetch-Site": "cross-site"},
                    {"Host": "evil.example"}, {"Host": "profiles.example"},
                    {"X-Forwarded-For": "192.0.2.1"}, {"Forwarded": "for=192.0.2.1"},
                    {"Connection": "close"}]:
        collector.delete(path, 403, headers=headers)
    assert "Access-Control-Allow-Origin" not in collector.request("OPTIONS", path).headers
    assert collector.samples() == 20
    collector.delete(path)


def test_without_tokens_a_proxy_that_adds_no_header_does_not_delete(lab, collector):
    send(collector, Stream("alpha"))
    front = start_nginx(lab, [collector] * 3)
    assert "no proxy" in client(lab, front, "delete", "host", "alpha", status=1).stderr
    assert front.samples() == 20
