"""Collectors that share a catalog in PostgreSQL and objects in S3."""

import contextlib
import http.client
import itertools
import os
import random
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import COLLECTOR, Collector, wait_until, workload
from harness.balancer import Cable, start_nginx
from harness.catalog import run
from harness.chunks import SECOND, Stream, send_noise
from harness.fleet import Fleet
from harness.orders import FakeAgent, order, states, wait_for_agents
from harness.postgres import PASSWORD
from harness.random_recording import RandomRecording
from harness.ticker import HOUR, assert_on_time

pytestmark = pytest.mark.slow

ANSWERS = ["hosts", "stats", "report?limit=0", "report?by=host,pid,symbol&limit=0&host=recorded",
           "timeline?step=10ms&host=Zulu", "export/folded", "export/perf.data?host=*u*",
           "export/symbols.tar?host=recorded", "bursts"]


@pytest.fixture
def fleet(servers):
    return servers.fleet()


@pytest.fixture
def pool():
    with ThreadPoolExecutor(12) as pool:
        yield pool


@pytest.fixture
def slow_store(lab, fleet, servers):
    """A collector, and its cable to S3."""
    cable = lab.enter_context(Cable(servers.s3.ports["s3.port"]))
    env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{cable.port}"}
    return lab.collector("--s3-timeout", "80s", "--cache-size", 0, fleet=fleet, env=env), cable


def wait_for_hang(cable):
    wait_until(lambda: not cable.flowing.is_set(), "the request")


def answers(collector):
    return [collector.get(path).body for path in ANSWERS]


def offline(lab, fleet, *args, data=None, status=0, **options):
    idle = Collector(lab.processes, data or lab.new_directory("data"), fleet=fleet)
    return idle.command(*args, **options).wait(status)


def test_collectors_start_at_once_and_are_interchangeable(lab, fleet, pool):
    idle = [Collector(lab.processes, lab.new_directory("data"), fleet=fleet) for _ in range(3)]
    starts = [collector.command("--listen", "127.0.0.1:0") for collector in idle]
    for start in starts:
        start.wait_for("listening on")
    assert len(fleet.objects("catalog")) == 1

    collectors = [lab.collector(fleet=fleet) for _ in range(3)]
    stream = Stream()
    for turn, number in enumerate([0, 4, 2, 1, 3, 5]):
        taker, second, third = (collectors[(turn + i) % 3] for i in range(3))
        assert not stream.send(taker, number).json()["duplicate"]
        assert second.samples() == 10 * (turn + 1)
        assert stream.send(third, number).json()["duplicate"]
        stream.send(third, number, samples=11, expect=409)
    stream.send(collectors[0], 6, host="impostor", expect=409)
    assert fleet.database.run("SELECT name FROM hosts") == [("alpha",)]
    assert collectors[0].post("compact").json()["compacted_chunks"] == 6


def test_chunks_that_race_through_all_collectors_count_once(lab, fleet, pool):
    collectors = [lab.collector(fleet=fleet) for _ in range(3)]
    streams = [Stream(f"host-{number % 3}") for number in range(5)]
    chunks = [(stream, number) for number in (3, 0, 7, 1, 2, 6, 4, 5) for stream in streams]
    sends = [[pool.submit(stream.send, collector, number) for collector in collectors]
             for stream, number in chunks]
    while not sends[-1][-1].done():
        list(pool.map(Collector.compact, collectors))
    for copies in sends:
        assert sorted(copy.result().json()["duplicate"] for copy in copies) == [False, True, True]
    for collector in collectors:
        stats = collector.stats()
        assert "damaged" not in stats and stats["loss"]["missing_chunks"] == 0
        assert collector.samples() == 10 * len(chunks)
        assert "warning" not in collector.process.stderr


def test_collectors_that_are_killed_at_random_lose_and_double_nothing(lab, fleet, pool):
    collectors = [lab.collector(fleet=fleet) for _ in range(3)]
    hosts = [f"host-{number}" for number in range(4)]
    calm = threading.Event()

    def on_any(chance, action):
        while True:
            with contextlib.suppress(OSError, http.client.HTTPException):
                return action(chance.choice(collectors))

    def keep_sending(host):
        stream, chance = Stream(host), random.Random(host)
        for number in itertools.count():
            if calm.wait(0.05):
                return number
            on_any(chance, lambda collector: stream.send(collector, number))
            if chance.random() < 0.2:
                on_any(chance, Collector.compact)

    senders = [pool.submit(keep_sending, host) for host in hosts]
    chance = random.Random(int(os.environ.get("PERFLEET_FAULT_SEED", 1)))
    try:
        for _ in range(int(os.environ.get("PERFLEET_FAULT_KILLS", 8))):
            time.sleep(chance.uniform(0.05, 0.5))
            victim = chance.choice(collectors)
            victim.kill()
            victim.start()
    finally:
        calm.set()
    sent = {host: 10 * sender.result() for host, sender in zip(hosts, senders)}
    for collector in collectors:
        assert collector.samples_by("host") == sent
    assert "no damage" in victim.command("--verify").wait().stdout


def test_symbols_that_one_collector_takes_name_the_frames_of_another(lab, fleet, agent):
    first, second = (lab.collector(fleet=fleet) for _ in range(2))
    agent.record("-F", 999, command=workload("split", 0.2))
    for chunk in agent.chunks():
        stream, number = chunk.stem.split("-")
        first.put(f"streams/{stream}/chunks/{int(number)}", chunk.read_bytes(), status=200)
    assert "heavy_work" not in first.samples_by("symbol")
    agent.flush(second)
    assert first.samples_by("symbol")["heavy_work"] > 0


def test_a_data_directory_moves_there_and_back_with_identical_answers(lab, servers, fleet):
    single = lab.collector(fleet=None)
    lab.agent("recorded").record("-F", 999, to=single, command=workload("split", 0.1))
    for seed, host in enumerate(["Zulu", "august", "über"]):
        path = lab.directory / f"{seed}.data"
        path.write_bytes(RandomRecording(seed, 1200).data)
        lab.agent(host).import_file(path, "--at", "1800000000", "--chunk-bytes", "16K", to=single)
        if seed == 1:
            single.compact()
    stream = Stream("gappy")
    stream.send(single, 0)
    stream.send(single, 3, dropped=True)
    rule = order(single, host=["web-*"], seconds=None)
    FakeAgent(single, "web-1").report(rule, "refused", reason="no BPF")
    expected = answers(single)

    def migrate(**options):
        return offline(lab, fleet, "--migrate", data=single.data, **options)

    assert "in use" in migrate(status=1).stderr
    single.stop()
    early = lab.collector(fleet=fleet)
    assert "a collector is using --catalog" in migrate(status=1).stderr
    early.stop()

    cable = lab.enter_context(Cable(servers.s3.ports["s3.port"]))
    cable.hang_after = f"PUT /profiles/{fleet.bucket.prefix}/symbols/".encode()
    interrupted = Collector(lab.processes, single.data, fleet=fleet).command(
        "--migrate", env={"AWS_ENDPOINT_URL": f"http://127.0.0.1:{cable.port}"})
    wait_for_hang(cable)
    interrupted.kill()
    assert fleet.objects("segments") and not fleet.database.run("SELECT * FROM hosts")
    half_sent = fleet.objects("segments")[0]
    half_sent.write_bytes(half_sent.read_bytes()[:100])
    migrate()
    assert "holds data already" in migrate(status=1).stderr

    moved = lab.collector(fleet=fleet)
    assert answers(moved) == expected
    assert "no damage" in offline(lab, fleet, "--verify", data=moved.data).stdout
    copy = lab.new_directory("copy")
    offline(lab, fleet, "--backup", copy, data=moved.data)
    moved.compact()
    assert answers(moved) == expected
    assert answers(lab.collector(data=copy)) == expected
    assert answers(single.start()) == expected

    assert stream.send(moved, 0).json()["duplicate"]
    stream.send(moved, 3)
    Stream("newcomer").send(moved, 0)
    assert moved.samples(host=["gappy", "newcomer"]) == 30
    later = order(moved, host=["web-1"], seconds=None)
    assert FakeAgent(moved, "web-1").poll() == [rule["id"], later["id"]]


def test_nothing_is_deleted_from_under_another_collectors_query(lab, fleet, slow_store, pool):
    reader, cable = slow_store
    other = lab.collector(fleet=fleet)
    stream = Stream()
    for number in range(12):
        stream.send(other, number)
    cable.hang_after = b"/packs/"
    report = pool.submit(reader.report)
    wait_for_hang(cable)

    other.compact()
    other.args += ["--retain", "1s"]
    other.restart()
    other.process.wait_for("--retain: removed 120 samples")
    renewed = fleet.database.run("SELECT MAX(renewed) FROM leases")[0][0]
    wait_until(lambda: not fleet.database.run("SELECT 1 FROM leases WHERE renewed <= %s", renewed))
    other.compact()
    assert len(fleet.objects("packs")) == 12

    cable.flowing.set()
    assert report.result()["samples"] == 120 and "damaged" not in report.result()
    wait_until(lambda: not fleet.objects("packs") + fleet.objects("segments"), "the deletions")


def test_a_collector_whose_lease_ran_out_answers_503_and_not_less(lab, fleet, slow_store, pool):
    reader, cable = slow_store
    [(lease,)] = fleet.database.run("SELECT id FROM leases")
    other = lab.collector("--retain", "1h", fleet=fleet)
    stream = Stream()
    for number in range(12):
        stream.send(other, number)
    cable.hang_after = b"/packs/"
    report = pool.submit(reader.get, "report", status=503)
    wait_for_hang(cable)

    reader.process.freeze()
    fleet.database.run("UPDATE leases SET renewed = renewed - %s WHERE id = %s", 300 * SECOND,
                       lease)
    wait_until(lambda: other.compact() or not fleet.objects("packs"), "the lease to end")
    reader.process.signal(signal.SIGCONT)
    cable.flowing.set()
    assert "try again" in report.result().error
    assert reader.samples() == 120


def test_compaction_survives_the_death_of_its_collector(lab, fleet, slow_store, pool):
    doomed, cable = slow_store
    heir = lab.collector(fleet=fleet)
    stream = Stream()
    for number in range(5):
        stream.send(heir, number)
    cable.hang_after = b"/segments/"
    pool.submit(doomed.post, "compact")
    wait_for_hang(cable)
    wait_until(lambda: fleet.objects("segments"), "the segment")

    waiting = pool.submit(heir.post, "compact")
    time.sleep(1)
    assert not waiting.done(), "it must wait for the chunks that the other has claimed"
    doomed.kill()
    waiting.result()
    assert fleet.database.run("SELECT level, samples FROM objects") == [(1, 50)]
    assert heir.samples() == 50

    # Its successor ends its lease, and a sweep finds the segment that it never committed.
    cable.flowing.set()
    doomed.start()
    wait_until(lambda: heir.compact() or not fleet.objects("packs"), "the deletions")
    assert len(fleet.objects("segments")) == 2
    fleet.database.run("UPDATE strays SET first_seen = first_seen - %s", 300 * SECOND)
    heir.compact()
    assert len(fleet.objects("segments")) == 1 and heir.samples() == 50


@pytest.mark.parametrize("minutes, status", [(4, 200), (6, 503)])
def test_a_pack_is_either_committed_or_swept(lab, fleet, slow_store, pool, minutes, status):
    writer, cable = slow_store
    sweeper = lab.collector(fleet=fleet)
    stream = Stream()
    cable.hang_after = f"PUT /profiles/{fleet.bucket.prefix}/packs/".encode()
    sent = pool.submit(stream.send, writer, 0, expect=status)
    wait_until(lambda: fleet.objects("packs"), "the pack")
    sweeper.compact()
    fleet.database.run("UPDATE strays SET first_seen = first_seen - %s", minutes * 60 * SECOND)
    sweeper.compact()
    assert bool(fleet.objects("packs")) == (status == 200)

    cable.flowing.set()
    sent.result()
    assert stream.send(writer, 0).json()["duplicate"] == (status == 200)
    assert sweeper.samples() == 10


def test_a_symbol_file_that_was_swept_is_not_committed(lab, fleet, slow_store, pool):
    writer, cable = slow_store
    sweeper = lab.collector(fleet=fleet)
    program = Path(workload("split")[0])
    notes = lab.processes.run(["readelf", "-n", program]).stdout
    route = "symbols/" + re.search(r"Build ID: (\w+)", notes)[1]
    cable.hang_after = f"PUT /profiles/{fleet.bucket.prefix}/symbols/".encode()
    sent = pool.submit(writer.put, route, program.read_bytes(), status=503)
    wait_until(lambda: fleet.objects("symbols"), "the file")
    sweeper.compact()
    fleet.database.run("UPDATE strays SET first_seen = first_seen - %s", 360 * SECOND)
    sweeper.compact()
    cable.flowing.set()
    assert "swept" in sent.result().error
    assert writer.post(f"{route}/offer").json()["wanted"]


def test_max_disk_bounds_the_objects(lab, fleet):
    collector = lab.collector("--max-disk", "512K", fleet=fleet)
    stream = Stream()
    for number in range(50):
        send_noise(collector, stream, number)
        # Packs count at twice their compacted size, so what stays depends on how many wait.
        if number % 5 == 4:
            collector.compact()
    wait_until(lambda: sum(fleet.bucket.sizes().values()) < 513 << 10, "the deletions")
    assert sum(fleet.bucket.sizes().values()) > 256 << 10
    assert "--max-disk: kept only sums" in collector.process.stderr
    assert collector.samples(from_=1_700_000_049) == 2000


def test_collectors_whose_clocks_differ_give_one_fleet_time(lab, fleet, ticker, libfaketime):
    # By its own clock, the first would find all samples too old to keep.
    collectors = [lab.collector("--retain", "5m", fleet=fleet,
                                env={"LD_PRELOAD": libfaketime, "FAKETIME": fake})
                  for fake in ("+12m", "-12m x1.0002")]
    for collector in collectors:
        before = time.time_ns()
        arrived, departed = map(int, collector.get("clock").headers["Perfleet-Time"].split(","))
        after = time.time_ns()
        assert before <= arrived < after + SECOND and before - SECOND < departed <= after

    # Each request goes to the other collector.
    proxy = lab.proxy(collectors[0])
    proxy.rule = lambda request: setattr(proxy, "collector", collectors[len(proxy.requests) % 2])
    late = {"LD_PRELOAD": libfaketime, "FAKETIME": "-1h"}
    agents = [lab.agent("both").start_recording(*ticker.arguments, to=proxy.url),
              lab.agent("late", env=late).start_recording(*ticker.arguments, to=collectors[0])]
    ticker.tick(4)
    for agent in agents:
        agent.stop()
    for collector in collectors:
        collector.compact()
        assert_on_time(collector, "both", ticker.ticks)
        assert_on_time(collector, "late", ticker.ticks, -HOUR)
        assert collector.samples(from_="now-5m") == 2 * len(ticker.ticks)


def test_a_silent_catalog_holds_up_nobody_for_long(lab, fleet, servers, pool):
    cable = lab.enter_context(Cable(servers.postgres.port))
    cut_off = lab.collector("--catalog", fleet.database.url(cable.port), fleet=fleet)
    other = lab.collector(fleet=fleet)
    stream = Stream()
    cable.hang_after = b"UPDATE streams SET chunks"
    stream.send(cut_off, 0, expect=503)
    assert "catalog" in cut_off.get("/readyz", status=503).error
    cut_off.get("/healthz")
    assert not stream.send(other, 0).json()["duplicate"]

    cable.flowing.set()
    wait_until(lambda: cut_off.get("/readyz", status=None).status == 200, "the catalog")
    assert stream.send(cut_off, 0).json()["duplicate"]
    assert PASSWORD not in cut_off.process.stderr


def test_a_frozen_collector_loses_its_locks(lab, fleet, servers, pool):
    cable = lab.enter_context(Cable(servers.postgres.port))
    frozen = lab.collector("--catalog", fleet.database.url(cable.port), fleet=fleet)
    other = lab.collector(fleet=fleet)
    stream = Stream()
    cable.hang_after = b"UPDATE streams SET chunks"
    sent = pool.submit(stream.send, frozen, 0, expect=503)
    wait_for_hang(cable)
    frozen.process.freeze()
    cable.flowing.set()
    assert not stream.send(other, 0).json()["duplicate"]
    frozen.process.signal(signal.SIGCONT)
    sent.result()
    assert other.samples() == 10


@pytest.mark.parametrize("url, status, message", [
    ("postgresql://perfleet:SECRET@127.0.0.1:{port}/postgres", 1, "password authentication failed"),
    ("postgresql://perfleet:SECRET@127.0.0.1:{port}/postgres?colour=red", 2, "unknown parameter"),
    ("postgresql://perfleet:a@SECRET@127.0.0.1:{port}/postgres", 2, "%40"),
    ("postgresql://perfleet:SECRET/a@127.0.0.1:{port}/postgres", 2, "%2F"),
    ("postgresql://perfleet:SECRET%zz@127.0.0.1:{port}/postgres", 2, "%25"),
    ("mysql://perfleet:SECRET@127.0.0.1:{port}/postgres", 2, "expected postgresql://"),
])
def test_a_wrong_url_is_explained_without_its_password(processes, servers, tmp_path, url, status,
                                                       message):
    url = url.format(port=servers.postgres.port)
    run = processes.run([COLLECTOR, "--data", tmp_path, "--catalog", url], status=status)
    assert message in run.stderr and "SECRET" not in run.stderr


def test_a_saved_url_may_list_a_server_that_is_down(lab, fleet):
    config = lab.directory / "collector.ini"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = fleet.database.url().replace("@", f"@127.0.0.1:{deaf.getsockname()[1]},")
        config.write_bytes(f"\ufeffcatalog =  PostgreSQL{url.removeprefix('postgresql')} \r\n"
                           f"objects = {fleet.bucket.url}/\r\n".encode())
        Stream().send(lab.collector("--config", config, env=fleet.bucket.env), 0)
    assert lab.collector(fleet=fleet).samples() == 10


def test_a_catalog_is_used_only_with_its_own_objects_and_release(lab, servers, fleet):
    def refusal(database, bucket):
        return offline(lab, Fleet(database, bucket), "--listen", "127.0.0.1:0", status=1).stderr

    assert "no collector has used" in offline(lab, fleet, "--verify", status=1).stderr
    collector = lab.collector(fleet=fleet)
    Stream().send(collector, 0)
    empty = servers.fleet()
    assert "belong to another catalog" in refusal(empty.database, fleet.bucket)
    assert "objects are elsewhere" in refusal(fleet.database, empty.bucket)
    assert collector.samples() == 10
    fleet.database.run("UPDATE perfleet_schema SET version = 1000")
    assert "version 1000" in refusal(fleet.database, fleet.bucket)


def test_either_back_end_works_alone(lab, servers):
    database, bucket = servers.fleet().database, servers.fleet().bucket
    url = database.url().replace(f":{PASSWORD}", "")
    for args, env in ((["--catalog", url], {"PGPASSWORD": PASSWORD}), (bucket.args, bucket.env)):
        collector = lab.collector(*args, env=env)
        Stream().send(collector, 0)
        collector.compact()
        collector.restart()
        assert collector.samples() == 10
        copy = lab.new_directory("copy")
        collector.command(*args, "--backup", copy, env=env).wait()
        assert lab.collector(data=copy).samples() == 10
        collector.stop()
        assert args[0] in collector.command("--verify").wait(1).stderr


def test_an_order_reaches_the_agents_of_every_collector(lab, fleet, pool, tmp_path):
    (tmp_path / "tokens").write_text("ops: ingest,read,control secret\n")
    collectors = [lab.collector("--tokens", tmp_path / "tokens", fleet=fleet) for _ in range(2)]
    front = start_nginx(lab, [*collectors, collectors[0]])
    for one in (*collectors, front):
        one.headers = {"Authorization": "Bearer secret"}
    agents = [FakeAgent(front, f"web-{number}", token="secret").upload() for number in range(4)]
    for number, agent in enumerate(agents):
        assert agent.poll() == []
        agent.begin_poll(collectors[number % 2] if number < 2 else front)

    burst = order(collectors[0], host=["web-*"])
    assert burst["ordered_by"] == "ops" and len(burst["hosts"]) == 4
    assert [agent.answer() for agent in agents] == [[burst["id"]]] * 4
    list(pool.map(lambda agent: agent.report(burst, "running"), agents))
    assert set(states(front, burst).values()) == {"running"}

    # A collector that has not read the latest order yet must not answer with the orders before.
    agent, expected = agents[0], [burst["id"]]
    for turn in range(6):
        expected.append(order(collectors[turn % 2], host=["web-0"])["id"])
        assert agent.poll(collectors[turn % 2]) == expected
        agent.begin_poll(collectors[1 - turn % 2])
        wait_for_agents(collectors[1 - turn % 2], 1)
        front.delete(f"bursts/{expected.pop()}")
        assert agent.answer() == expected

    for agent in agents:
        agent.begin_poll()
    collectors[1].stop()
    front.delete(f"bursts/{burst['id']}")
    for agent in agents:
        try:
            assert agent.answer() == []
        except AssertionError:
            assert agent.response.status == 503 and agent.poll() == []
        agent.report(burst, "done")
    shown = front.get(f"bursts/{burst['id']}").json()
    assert (shown["state"], shown["cancelled_by"]) == ("cancelled", "ops")

    run(collectors[0], "UPDATE bursts SET start_ns = 1, end_ns = 2")
    run(collectors[0], "UPDATE burst_hosts SET written_ns = 1")
    collectors[1].start()
    wait_until(lambda: not front.get("bursts").json()["bursts"], "retention")
