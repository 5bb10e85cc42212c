"""Of the agents that have the same symbols one sends them, and another takes over if it fails."""

import contextlib
import functools
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE

import pytest

from harness import Process, elf, wait_until
from harness.balancer import Cable
from harness.elf import SPIN, build_c, split_debug, tool
from harness.proxy import Answer, Delay, Reset, Stall

pytestmark = pytest.mark.slow

LEASE_SECONDS = 10
FAST = ("-e", "cpu-clock:u", "-F", 999)
build_id = functools.cache(elf.build_id)


def program(lab, name="own_work"):
    return build_c(lab.new_directory("bin") / "spin", SPIN, "-g", f"-DNAME={name}")


def is_upload(request, binary):
    return request.method == "PUT" and request.path.endswith(f"/symbols/{build_id(binary)}")


def uploads(proxy, binary):
    return [request for request in proxy.requests if is_upload(request, binary)]


def lease_requests(proxy, binary):
    path = f"/api/v1/symbols/{build_id(binary)}/leases/"
    return [request for request in proxy.requests
            if request.method == "POST" and request.path.startswith(path)]


def on_upload(binary, fault):
    return lambda request: fault if is_upload(request, binary) else None


def take(collector, binary, sender, **query):
    return collector.post(f"symbols/{build_id(binary)}/leases/{sender}", status=200,
                          **query).json()["granted"]


def release(collector, binary, sender):
    collector.request("DELETE", f"symbols/{build_id(binary)}/leases/{sender}", status=200)


@contextlib.contextmanager
def leased(collector, binary):
    """Stands for an agent that is sending the symbols, and gives up at the end."""
    assert take(collector, binary, "other")
    ended = threading.Event()

    def renew():
        while not ended.wait(0.5):
            take(collector, binary, "other")
    with ThreadPoolExecutor(1) as pool:
        renewals = pool.submit(renew)
        try:
            yield
        finally:
            ended.set()
        renewals.result()
    release(collector, binary, "other")


def test_one_sender_holds_a_lease_until_the_file_is_there(lab, collector):
    binary = program(lab)
    assert [take(collector, binary, sender) for sender in "abab"] == [True, False, True, False]
    release(collector, binary, "b")
    assert not take(collector, binary, "b")
    release(collector, binary, "a")
    assert take(collector, binary, "b")

    debug = split_debug(binary)
    collector.put(f"symbols/{build_id(binary)}", binary.read_bytes(), status=200)
    assert not take(collector, binary, "b")
    assert take(collector, binary, "b", dwarf=1)
    collector.put(f"symbols/{build_id(binary)}", debug.read_bytes(), status=200)
    assert not take(collector, binary, "b", dwarf=1)

    for sender in ("a%20b", "a'b", "a" * 65):
        answer = collector.post(f"symbols/{build_id(binary)}/leases/{sender}", status=400)
        assert "letters, digits and hyphens" in answer.error


def test_a_roll_out_sends_the_symbols_once_to_collectors_of_one_catalog(lab, servers):
    fleet = servers.fleet()
    binary = program(lab)
    collectors = [lab.collector(fleet=fleet) for _ in range(2)]
    proxies = [lab.proxy(each, on_upload(binary, Delay(there=1))) for each in collectors]
    agents = [lab.agent(f"web-{i}") for i in range(6)]
    for process in [agent.start("record", *FAST, to=proxies[i % 2].url, command=[binary, 50])
                    for i, agent in enumerate(agents)]:
        process.wait()
    assert sum(len(uploads(proxy, binary)) for proxy in proxies) == 1
    for agent in agents:
        assert collectors[0].samples_by("symbol", host=agent.host)["own_work"]
        assert not list(agent.spool.glob("*.symbols"))


@pytest.mark.parametrize("other", ["succeeds", "gives up"])
@pytest.mark.parametrize("verb", ["record", "flush", "import"])
def test_an_agent_that_ends_sees_the_symbols_arrive(lab, collector, agent, perf, verb, other):
    binary = program(lab)
    proxy = lab.proxy(collector)
    arguments, command = (), ()
    if verb == "record":
        arguments, command = FAST, [binary, 50]
    elif verb == "flush":
        agent.record(*FAST, command=[binary, 50])
    else:
        arguments = [perf.record(binary.parent / "perf.data", *FAST, command=[binary, 50])]

    with leased(collector, binary):
        process = agent.start(verb, *arguments, to=proxy.url, command=command)
        wait_until(collector.samples, "the chunks, which do not wait")
        asked = len(lease_requests(proxy, binary))
        wait_until(lambda: len(lease_requests(proxy, binary)) > asked + 1)
        assert process.returncode is None and not uploads(proxy, binary)
        # An agent that is ending may be killed while it waits, so the symbols go to its spool.
        spooled = agent.spool / f"{build_id(binary)}.symbols"
        if verb == "record":
            wait_until(spooled.exists, "the end of the command")
        else:
            assert spooled.exists()  # at once, since a repeated import does nothing
        if other == "succeeds":
            collector.put(f"symbols/{build_id(binary)}", binary.read_bytes(), status=200)
    process.wait()
    assert len(uploads(proxy, binary)) == (other == "gives up")
    assert collector.samples_by("symbol")["own_work"]
    assert not list(agent.spool.glob("*.symbols"))


@pytest.mark.parametrize("while_it", ["records", "waits"])
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_signal_ends_the_wait_and_the_symbols_stay(lab, collector, agent, stop, while_it):
    binary = program(lab)
    proxy = lab.proxy(collector)
    with leased(collector, binary):
        process = agent.start("record", *FAST, "--chunk-seconds", 1, to=proxy.url,
                              command=["sh", "-c", f"{binary} 50; read line"], stdin=PIPE)
        wait_until(lambda: lease_requests(proxy, binary) and collector.samples())
        path = agent.spool / f"{build_id(binary)}.symbols"
        binary.unlink()
        if while_it == "waits":
            process.open_gate()
            wait_until(path.exists)
        process.signal(stop)
        process.wait(status=None)
        assert process.returncode != -signal.SIGTERM and not uploads(proxy, binary)
    agent.flush(collector)
    assert collector.samples_by("symbol")["own_work"]


def test_a_waiting_agent_spools_the_symbols_if_the_collector_goes(lab, collector, agent):
    binary = program(lab)
    proxy = lab.proxy(collector)
    with leased(collector, binary):
        process = agent.start("record", *FAST, to=proxy.url, command=[binary, 50])
        wait_until(lambda: lease_requests(proxy, binary) and collector.samples())
        proxy.rule = lambda request: Answer(502) if "/symbols/" in request.path else None
        assert "could not be delivered" in process.wait().stderr
    binary.unlink()
    agent.flush(collector)
    assert collector.samples_by("symbol")["own_work"]


def test_the_dwarf_follows_if_the_sender_had_none(lab, collector, agent):
    binary = program(lab)
    stripped = binary.with_name("stripped")
    tool("strip", "-o", stripped, binary)
    proxy = lab.proxy(collector)
    with leased(collector, binary):
        process = agent.start("record", *FAST, to=proxy.url, command=[binary, 50])
        wait_until(lambda: lease_requests(proxy, binary))
        collector.put(f"symbols/{build_id(binary)}", stripped.read_bytes(), status=200)
    process.wait()
    assert any("spin.c:" in line for line in collector.samples_by("srcline"))


@pytest.mark.parametrize("status", [403, 404, 405])
def test_an_upload_needs_no_lease(lab, collector, agent, status):
    binary = program(lab)
    proxy = lab.proxy(collector)
    proxy.rule = lambda request: Answer(status) if "/leases/" in request.path else None
    with leased(collector, binary):
        agent.record(*FAST, to=proxy.url, command=[binary, 50])
    assert len(lease_requests(proxy, binary)) == 1
    assert collector.samples_by("symbol")["own_work"]


def takes_over(lab, collector, name, fault, then):
    binary = program(lab, name)
    bad_way = lab.proxy(collector, on_upload(binary, fault))
    sender = lab.agent(f"{name}-sender").start(
        "record", *FAST, "--chunk-seconds", 1, to=bad_way.url,
        command=["sh", "-c", f"{binary} 50; exec sleep 600"])
    wait_until(lambda: uploads(bad_way, binary))
    then(sender)
    lab.agent(name).record(*FAST, to=collector, command=[binary, 50])
    assert collector.samples_by("symbol", host=name)[name]


class NarrowCable(Cable):
    """Takes a quarter more than a lease lasts to pass size bytes to the collector."""

    def __init__(self, target, size):
        super().__init__(target)
        self.seconds_per_byte = 1.25 * LEASE_SECONDS / size

    def pump(self, source, sink, answers):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                time.sleep(len(data) * self.seconds_per_byte)
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def waits_for_a_slow_sender(lab, collector):
    binary = program(lab, "slow")
    ballast = binary.with_name("ballast")
    ballast.write_bytes(bytes(size := 32 << 20))
    tool("objcopy", "--add-section", f".debug_ranges={ballast}", binary)
    cable = lab.enter_context(NarrowCable(collector.port, size))
    sender = lab.agent("slow-sender").start("record", *FAST, to=f"127.0.0.1:{cable.port}",
                                            command=[binary, 50])
    wait_until(lambda: not take(collector, binary, "test") or release(collector, binary, "test"))
    proxy = lab.proxy(collector)
    lab.agent("slow").record(*FAST, to=proxy.url, command=[binary, 50])
    assert not uploads(proxy, binary)
    assert collector.samples_by("symbol", host="slow")["slow"]
    sender.wait()


def outwaits_an_endless_sender(lab, collector):
    binary = program(lab, "endless")
    with leased(collector, binary):
        lab.agent("endless").record(*FAST, to=collector, command=[binary, 50])
    assert collector.samples_by("symbol", host="endless")["endless"]


def test_a_lease_lasts_as_long_as_its_upload_makes_progress(lab, collector):
    """The cases run side by side, since most have to outlast a lease."""
    failures = {"killed": (Stall(), Process.kill), "frozen": (Stall(), Process.freeze),
                "stalled": (Stall(), id), "reset": (Reset(), id), "rejected": (Answer(500), id)}
    with ThreadPoolExecutor(len(failures) + 2) as pool:
        cases = [pool.submit(takes_over, lab, collector, name, *failure)
                 for name, failure in failures.items()]
        cases += [pool.submit(case, lab, collector)
                  for case in (waits_for_a_slow_sender, outwaits_an_endless_sender)]
        for case in cases:
            case.result()
