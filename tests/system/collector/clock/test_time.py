"""Samples land at their true time, whatever the clocks of their host say."""

import time

import pytest

from harness import AGENT, machine, wait_until
from harness.chunks import SECOND
from harness.proxy import Answer, Delay
from harness.ticker import HOUR, assert_on_time, assert_placed


@pytest.mark.parametrize("keep_monotonic", ["0", "1"])
def test_wrong_wall_clocks_move_no_sample(lab, collector, ticker, libfaketime, keep_monotonic):
    setting = lab.directory / "faketime"
    setting.write_text("+0\n")
    faked = {"LD_PRELOAD": libfaketime, "FAKETIME_DONT_FAKE_MONOTONIC": keep_monotonic}
    hosts = {
        "true": {},
        "ahead": {**faked, "FAKETIME": "+1h"},
        "fast": {**faked, "FAKETIME": "-1h x1.0002"},
        "stepping": {**faked, "FAKETIME_TIMESTAMP_FILE": setting, "FAKETIME_NO_CACHE": "1"},
    }
    started = time.time_ns()
    agents = [lab.agent(host, env=env).start_recording(*ticker.arguments, to=collector)
              for host, env in hosts.items()]
    for step in ("+2h", "-3h"):
        ticker.tick(2)
        setting.with_suffix(".new").write_text(f"{step}\n")
        setting.with_suffix(".new").replace(setting)
    ticker.tick(2)
    for agent in agents:
        agent.stop()

    gained = (time.time_ns() - started) // 5000
    assert_on_time(collector, "true", ticker.ticks)
    assert_on_time(collector, "ahead", ticker.ticks, HOUR)
    assert_on_time(collector, "fast", ticker.ticks, -HOUR, slack=gained)
    assert_on_time(collector, "stepping", ticker.ticks, -3 * HOUR)


def test_a_time_namespace_moves_no_sample(processes, lab, collector, ticker):
    unshare = ["unshare", "--time", "--monotonic", "86400", "--boottime", "-5"]
    if processes.run([*unshare, "true"], status=None).returncode:
        pytest.skip("needs time namespaces")
    agent = processes.start([*unshare, AGENT, "record", "--spool", lab.new_directory("spool"),
                             "--host", "alpha", "--collector", collector.url, *ticker.arguments])
    agent.wait_for(": recording ")
    ticker.tick()
    agent.stop()
    assert_on_time(collector, "alpha", ticker.ticks)


@pytest.mark.parametrize("delay", [Delay(there=0.15), Delay(back=0.15)])
def test_the_error_covers_a_one_sided_delay(lab, collector, agent, ticker, delay):
    proxy = lab.proxy(collector, lambda request: None if "symbols" in request.path else delay)
    recording = agent.start_recording(*ticker.arguments, "--chunk-seconds", "1", to=proxy.url)
    ticker.tick()
    wait_until(lambda: collector.samples(), "a chunk placed under the delay")
    proxy.rule = lambda request: None
    ticker.tick()
    recording.stop()
    assert collector.hosts()["alpha"]["clock"]["error_ns"] >= SECOND // 20
    assert_on_time(collector, "alpha", ticker.ticks, largest_error=2 * SECOND)


def test_one_exchange_that_is_held_up_does_not_place_a_chunk(lab, collector, agent, ticker):
    recording = agent.start_recording(*ticker.arguments, "--chunk-seconds", 600)
    ticker.tick(1)
    recording.stop()
    delays = [Delay(back=1)]
    proxy = lab.proxy(collector, lambda request:
                      delays.pop() if request.path.endswith("clock") and delays else None)
    agent.flush(proxy.url)
    assert not delays
    assert_on_time(collector, "alpha", ticker.ticks)


def test_chunks_wait_out_an_outage_in_place(lab, collector, ticker, libfaketime):
    agent = lab.agent("alpha", env={"LD_PRELOAD": libfaketime, "FAKETIME": "+1h"})
    recording = agent.start_recording(*ticker.arguments, to=collector)
    ticker.tick(1)
    wait_until(lambda: collector.samples() == 1)
    collector.kill()
    ticker.tick()
    collector.start()
    ticker.tick(1)
    recording.stop()
    assert_on_time(collector, "alpha", ticker.ticks, HOUR)


def test_flush_times_the_chunks_of_every_host_of_this_boot(lab, collector, ticker, libfaketime):
    spool = lab.new_directory("spool")
    recordings = [lab.agent(host, spool, env={"LD_PRELOAD": libfaketime, "FAKETIME": "-1d"})
                  .start_recording(*ticker.arguments) for host in ("alpha", "beta")]
    ticker.tick()
    for recording in recordings:
        recording.stop()
    lab.agent("gamma", spool).flush(collector)
    assert_on_time(collector, "alpha", ticker.ticks)
    assert_on_time(collector, "beta", ticker.ticks)


def test_a_boot_without_exchanges_is_placed_by_its_wall_clock(lab, ticker, libfaketime):
    agent = lab.agent("alpha", env={"LD_PRELOAD": libfaketime, "FAKETIME": "+1h"})
    recording = agent.start_recording(*ticker.arguments)
    ticker.tick()
    recording.stop()

    timelines = []
    for order in (agent.chunks(), agent.chunks()[::-1]):
        collector = lab.collector()
        for chunk in order:
            stream, sequence = chunk.stem.split("-")
            path = f"streams/{stream}/chunks/{int(sequence)}"
            collector.put(path, chunk.read_bytes(), status=200)
        assert collector.hosts()["alpha"]["clock"]["error_ns"] is None
        assert_placed(collector, "alpha", ticker.ticks, SECOND // 1000, shift=HOUR)
        timelines.append(collector.get("timeline", step="1ms").json())
    assert timelines[0] == timelines[1]


@pytest.mark.parametrize("reached", [True, False])
def test_chunks_of_an_earlier_boot(lab, processes, collector, agent, ticker, reached):
    machine.require_root("a mount namespace")
    boot_id = lab.directory / "boot_id"
    boot_id.write_text("00000000-1111-2222-3333-444444444444\n")
    in_other_boot = ["unshare", "--mount", "sh", "-c",
                     'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"', boot_id]
    if processes.run([*in_other_boot, "true"], status=None).returncode:
        pytest.skip("needs mount namespaces")
    proxy = lab.proxy(collector, lambda request:
                      None if reached and request.path.endswith("clock") else Answer(502))
    recording = processes.start([*in_other_boot, AGENT, "record", "--spool", agent.spool,
                                 "--host", "alpha", "--collector", proxy.url, *ticker.arguments])
    recording.wait_for(": recording ")
    ticker.tick()
    spooled = len(agent.chunks())
    wait_until(lambda: len(agent.chunks()) > spooled + 10 and (len(proxy.uploads()) > 1) == reached)
    recording.kill()

    agent.flush(collector)
    error = collector.hosts()["alpha"]["clock"]["error_ns"]
    assert (error is not None) == reached
    assert_placed(collector, "alpha", ticker.ticks, error or SECOND // 1000)
    assert {file.name for file in agent.spool.iterdir()} == {"version", "lock"}
