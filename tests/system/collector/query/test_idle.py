"""Stored idling stays in reports and downloads, and is left out of load."""

import json
import random
import re
from collections import Counter
from datetime import datetime, timezone

import pytest

from harness import crafted
from harness.browser import Browser
from harness.pyroscope import Querier, compile_messages

START = datetime(2026, 1, 2, 14, 4, tzinfo=timezone.utc)
START_MS = int(START.timestamp() * 1000)
MS = 1_000_000
KERNEL_TEXT, DRIVER, PROGRAM = 0xffffffff81000000, 0xffffffffc0000000, 0x400000
CPU = "process_cpu:cpu:nanoseconds:cpu:nanoseconds"

X86 = "secondary_startup_64;start_secondary;cpu_startup_entry;do_idle;"
HALT = X86 + "default_idle_call;default_idle;native_safe_halt"
CPUIDLE = X86 + "cpuidle_enter;cpuidle_enter_state"
OLD = "start_secondary;cpu_idle;cpuidle_idle_call;intel_idle"
ARM = "__secondary_switched;secondary_start_kernel;cpu_startup_entry;do_idle;default_idle_call"
SOFTIRQ = ";asm_common_interrupt;common_interrupt;__irq_exit_rcu;handle_softirqs"
RECEIVE = ";net_rx_action;__napi_poll;ip_rcv;ip_local_deliver;tcp_v4_rcv;tcp_v4_do_rcv;tcp_ack"

# A stack, root first; its pid; and whether it is idling where the kernel has names and the sample
# a callchain, names alone, a callchain alone, and neither.
SCENES = [
    (HALT, 0, "yyyy"),
    (CPUIDLE, 0, "yyyy"),
    (CPUIDLE + ";poll_idle", 0, "yyyy"),
    (X86 + "cpu_idle_poll.isra.0", 0, "yyyy"),
    (X86 + "schedule_idle;__schedule;finish_task_switch", 0, "yyyy"),
    (X86 + "tick_nohz_idle_exit", 0, "yyyy"),
    (X86 + "__cpuidle_text_start", 0, "yyyy"),
    (OLD, 0, "yyyy"),
    (ARM, 0, "yyyy"),
    (HALT + SOFTIRQ, 0, "nnyy"),
    (HALT + SOFTIRQ + RECEIVE, 0, "nnny"),
    (HALT + SOFTIRQ + ";net_rx_action;driver", 0, "nnnn"),
    (HALT + SOFTIRQ + ";rebalance_domains;idle_cpu", 0, "nnyy"),
    (X86 + "flush_smp_call_function_queue;do_softirq;__do_softirq", 0, "nnyy"),
    (OLD + ";ret_from_intr;do_IRQ;irq_exit;__softirqentry_text_start", 0, "nnyy"),
    (ARM + ";el1h_64_irq;el1_interrupt;irq_exit_rcu;__do_softirq;tcp_ack", 0, "nnyy"),
    # Tasks outside the recorder's pid namespace.
    ("user", 0, "nnnn"),
    ("user;do_syscall_64;copy_page", 0, "nnny"),
    ("ret_from_fork;kthread;kswapd", 0, "nnyy"),
    # Pid 7 calls itself swapper.
    ("user;do_syscall_64;copy_page", 7, "nnnn"),
    ("ret_from_fork;kthread;kswapd", 7, "nnnn"),
    ("user", 8, "nnnn"),
]
FUNCTIONS = sorted({name for stack, *_ in SCENES for name in stack.split(";")} - {"user", "driver"})
ADDRESSES = {"user": PROGRAM + 0x10, "driver": DRIVER + 0x10,
             **{name: KERNEL_TEXT + 0x1010 + 0x100 * i for i, name in enumerate(FUNCTIONS)}}
# Whether the kernel has names, and the samples callchains, in the order of a scene's letters.
HOSTS = {"whole": (True, True), "flat": (True, False), "nameless": (False, True),
         "bare": (False, False)}


def send(lab, collector, host, scenes, names=True, callchains=True, event="cpu-clock", step_ms=1):
    """One sample for each scene, a step apart, with a step's period."""
    fields = crafted.PERIOD | (crafted.CALLCHAIN if callchains else 0)
    recording = crafted.Recording(crafted.Event(event, fields=fields), step_ns=step_ms * MS)
    kernel = crafted.build_id(f"kernel {names}")
    if names:
        functions = {ADDRESSES[name] - KERNEL_TEXT - 0x10: name for name in FUNCTIONS}
        collector.put(f"symbols/{kernel.hex()}", crafted.symbol_file(kernel, functions))
    recording.kernel(KERNEL_TEXT, kernel)
    recording.mmap(crafted.NOBODY, DRIVER, "/lib/modules/virtio_net.ko")
    recording.comm(0, "outsider")
    recording.comm(7, "swapper")
    recording.comm(8, "program")
    recording.mmap(8, PROGRAM, "/bin/program")
    for stack, pid, *_ in scenes:
        chain = [ADDRESSES[name] for name in reversed(stack.split(";"))]
        recording.sample(pid, [a for a in chain if a < 2**63], [a for a in chain if a >= 2**63],
                         period=step_ms * MS)
    path = recording.write(lab.new_directory("recording") / "perf.data")
    lab.agent(host).import_file(path, "--at", START.isoformat(), to=collector)


SAMPLES = random.Random(4).choices(SCENES, k=2000)


def idling(host, samples=SAMPLES):
    return [truth[[*HOSTS].index(host)] == "y" for _, _, truth in samples]


@pytest.fixture(scope="module", params=["packs", "segments"])
def fleet(module_lab, request):
    collector = module_lab.collector()
    for host, (names, callchains) in HOSTS.items():
        send(module_lab, collector, host, SAMPLES, names, callchains)
    if request.param == "segments":
        collector.compact()
    return collector


@pytest.mark.parametrize("host", HOSTS)
def test_each_tick_is_judged_by_what_the_recording_shows(fleet, host):
    points = fleet.get("timeline", host=host, step="1ms").json()["points"]
    assert [(point["samples"], point["period"]) for point in points] == [(1, MS)] * len(SAMPLES)
    assert [(point["idle_samples"], point["idle_period"]) for point in points] == [
        (idle, idle * MS) for idle in idling(host)]


@pytest.mark.parametrize("step", ["100ms", "1h"])
def test_every_step_gives_the_same_sums(fleet, step):
    expected = {host: sum(idling(host)) for host in HOSTS}
    hosts = fleet.get("timeline/hosts", step=step).json()["hosts"]
    assert {host["name"]: host["idle_samples"] for host in hosts} == expected
    for host in hosts:
        assert host["samples"] == sum(host["points"]["samples"]) == len(SAMPLES)
        assert host["idle_samples"] == sum(host["points"]["idle_samples"])
        assert host["idle_period"] == sum(host["points"]["idle_period"]) == MS * expected[
            host["name"]]
    assert fleet.get("timeline", step=step).json()["idle_samples"] == sum(expected.values())


@pytest.mark.parametrize("step", ["100ms", "1h"])
def test_filters_narrow_idling_too(fleet, step):
    def timeline(**query):
        return fleet.get("timeline", host="whole", step=step, **query).json()

    halted = [scene for scene in SAMPLES if "native_safe_halt" in scene[0]]
    focused = timeline(focus="native_safe_halt")
    assert sum(point["samples"] for point in focused["points"]) == len(halted)
    assert focused["idle_samples"] == sum(idling("whole", halted))
    assert timeline(match='{pid="0"}')["idle_samples"] == sum(idling("whole"))
    busy = timeline(match='{comm="program"}')
    assert busy["idle_samples"] == 0 and "idle_samples" not in busy["points"][0]


def test_reports_and_downloads_keep_every_sample(fleet, perf, tmp_path):
    assert fleet.samples_by("host") == dict.fromkeys(HOSTS, len(SAMPLES))
    download = fleet.download(tmp_path / "perf.data", host="whole")
    script = perf.read("script", download, "-G", "-F", "tid", quiet=False)
    assert len(script.stdout.splitlines()) == len(SAMPLES)


@pytest.mark.parametrize("step", [0.1, 3600])
def test_grafanas_series_are_load(fleet, module_lab, step):
    def loads(**fields):
        answer = querier.call("SelectSeries", profile_typeID=CPU, group_by=["host"], step=step,
                              **fields)
        return {series.labels[0].value: sum(point.value for point in series.points)
                for series in answer.series}

    querier = Querier(fleet, compile_messages(module_lab))
    assert loads() == {host: idling(host).count(False) * MS for host in HOSTS}
    assert [*loads(limit=2)] == ["flat", "whole"]


def test_other_events_have_no_idling(lab, collector):
    send(lab, collector, "alpha", SCENES, event="cycles")
    assert collector.get("timeline").json()["idle_samples"] == 0


def test_hosts_that_share_a_rollup_keep_their_own_load(lab, collector):
    """Hosts with the same stacks get a rollup in common, which tells neither hosts nor pids."""
    busy = {f"busy{i}": 100 * i for i in range(1, 6)}
    idle = {f"idle{i}": 100 * i for i in range(1, 6)}
    for host, count in busy.items():
        send(lab, collector, host, [("user", 8)] * count, event="cycles")
    for host, count in idle.items():
        send(lab, collector, host, [(HALT, 0), (HALT, 7)] * count, names=False,
             event="cpu-clock:pppH")
    collector.compact()

    def by_host(event, key):
        hosts = collector.get("timeline/hosts", event=event, step="1h").json()["hosts"]
        return +Counter({host["name"]: host[key] for host in hosts})

    assert by_host("cycles", "samples") == busy
    assert by_host("cpu-clock", "idle_samples") == idle
    assert collector.get("timeline", event="cpu-clock", step="1h").json()["idle_samples"] == 1500


def test_corpus_has_idling_only_in_the_idle_tasks_clock_ticks(lab, collector, corpus):
    name = "quipper-perf.data.hw_and_sw-3.4"
    events = json.loads((corpus / "expected.json").read_text())[name]["events"]
    lab.agent("alpha").import_file(corpus / name, to=collector)
    ticks = collector.samples_by("tid", event="cpu-clock")
    assert {event["name"]: collector.get("timeline", event=event["name"]).json()["idle_samples"]
            for event in events} == {**{event["name"]: 0 for event in events},
                                     "cpu-clock": ticks[0]}


def test_page_shows_load_and_a_lull_beside_an_idle_cpu(lab, collector):
    """One of two CPUs is busy, but for 200 ms."""
    lull = range(10_000, 10_200)
    send(lab, collector, "alpha", [
        scene for ms in range(0, 20_000, 10)
        for scene in [(HALT, 0), (HALT, 0) if ms in lull else ("user", 8)]], step_ms=5)
    page = Browser(lab)
    page.open(collector)
    labels = page.text(".lane-label")
    assert "50.50% idle" in labels
    mean, peak, lane = map(float, re.findall(r"(\S+) CPUs", labels))
    assert 0.45 < mean == lane < peak == 0.5
    assert "lull" in page.text(".outliers button")
    page.open(collector, view="hosts")
    assert f"{mean} CPUs" in page.table("Hosts")[0][3]
