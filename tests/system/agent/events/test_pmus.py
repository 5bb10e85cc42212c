"""Hardware events on machines that tests/workloads/fake_pmu.c stands in for."""

import os
import re

import pytest

from harness import spooled, workload
from harness.fake_pmu import ARM_BIG, BIG, IBS, SMALL, FakePmu

pytestmark = pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="needs CPUs 0 and 1")

ON_BOTH_KINDS = ["sh", "-c", 'taskset -c 0 "$@"; taskset -c 1 "$@"', "sh", *workload("split", 0.1)]


@pytest.fixture
def record(agent, tmp_path):
    """Gives the counters that were opened on CPUs 0 and 1, and the agent's log."""
    def run(machine, events, *fields):
        pmu = FakePmu(tmp_path, machine)
        log = agent.record("-f", 500, "-e", events, command=ON_BOTH_KINDS, env=pmu.env).stderr
        return [tuple(counter[field] for field in ("cpu", *fields))
                for counter in pmu.opened() if counter["cpu"] < 2], log
    return run


@pytest.fixture
def check(agent, tmp_path):
    def run(machine, events, status=0, **settings):
        process = agent.run("check", "-e", events, status=status,
                            env=FakePmu(tmp_path, machine, **settings).env)
        return process.stdout + process.stderr
    return run


def sampled_cpus(agent):
    return {int(sample["cpu"]) for sample in spooled.records(agent, "SAMPLE")}


def stored(agent, perf, field):
    attr = perf.read("evlist", agent.chunks()[0], "-v").stdout.splitlines()[0]
    found = re.search(rf"\b{field}: (\d+)", attr)
    return int(found[1]) if found else 0


def test_the_default_is_cpu_clock_on_a_machine_with_a_pmu(agent, tmp_path):
    output = agent.run("check", env=FakePmu(tmp_path, "intel").env).stdout
    assert re.search(r"hardware events \(cycles\) +yes", output)
    assert re.search("would record cpu-clock(:u)? at 99 Hz", output)


@pytest.mark.parametrize("machine, event, counters", [
    ("arm-6.1", "instructions", [(ARM_BIG, 0, 1), (SMALL, 0, 1)]),
    ("arm-6.1", "LLC-stores", [(ARM_BIG, 3, 0x102), (SMALL, 3, 0x102)]),
    ("arm-6.6", "instructions", [(ARM_BIG, 0, ARM_BIG << 32 | 1), (SMALL, 0, SMALL << 32 | 1)]),
    ("arm-6.1", "inst_retired", [(ARM_BIG, ARM_BIG, 8), (SMALL, SMALL, 8)]),
    ("arm-6.1", "r11", [(ARM_BIG, ARM_BIG, 0x11), (SMALL, SMALL, 0x11)]),
    ("intel-hybrid", "cycles", [(BIG, 0, BIG << 32), (SMALL, 0, SMALL << 32)]),
    ("intel-hybrid", "r01c2", [(BIG, BIG, 0x1c2), (SMALL, SMALL, 0x1c2)]),
    ("intel-hybrid", "mem-loads", [(BIG, BIG, 0x1cd), (SMALL, SMALL, 0x5d0)]),
    ("intel", "r01c2", [(BIG, BIG, 0x1c2), (BIG, BIG, 0x1c2)]),
])
def test_an_event_reaches_every_kind_of_core(agent, record, machine, event, counters):
    opened, log = record(machine, event, "pmu", "type", "config")
    assert opened == [(cpu, *counter) for cpu, counter in enumerate(counters)]
    assert sampled_cpus(agent) >= {0, 1} and len(spooled.totals(agent)) == 1
    assert "not counted" not in log


def test_terms_and_groups_reach_every_kind_of_core(record):
    opened, _ = record("intel-hybrid", "{r3c,mem-loads/ldlat=30/}", "pmu", "config", "config1")
    assert opened == [(0, BIG, 0x3c, 0), (0, BIG, 0x1cd, 30),
                      (1, SMALL, 0x3c, 0), (1, SMALL, 0x5d0, 30)]


@pytest.mark.parametrize("events, cpu, lacking", [
    ("slots", 0, "cpu_atom"), ("L1-dcache-load-misses:P", 0, "cpu_atom"),
    ("{cycles,slots}", 0, "cpu_atom"), ("cpu_atom/mem-loads/", 1, "cpu_core")])
def test_an_event_of_one_kind_of_core_says_so(agent, record, events, cpu, lacking):
    _, log = record("intel-hybrid", events)
    assert {sampled % 2 for sampled in sampled_cpus(agent)} == {cpu}
    assert f"is not counted on the cores of {lacking}" in log


def test_a_group_that_no_kind_of_core_has_is_refused(check):
    assert "no kind of core" in check("intel-hybrid", "{slots,cpu_atom/mem-loads/}", status=1)


def test_a_cpu_that_its_pmu_does_not_list_yet_is_counted(agent, tmp_path):
    pmu = FakePmu(tmp_path, "intel-hybrid")
    (pmu.sysfs / "cpu_atom/cpus").write_text("\n")
    agent.record("-f", 500, "-e", "mem-loads", command=ON_BOTH_KINDS, env=pmu.env)
    assert sampled_cpus(agent) >= {0, 1}


@pytest.mark.parametrize("machine, events, pmus, precision, exclude_guest", [
    ("amd", "cycles:P", {IBS}, 2, 0),
    ("amd", "cycles:p", {IBS}, 1, 0),
    ("amd", "cycles:Pu", {BIG}, 0, 1),
    ("amd", "instructions:P", {BIG}, 0, 1),
    ("amd", "{cycles:P,instructions}", {BIG}, 0, 1),
    ("intel", "cycles:P", {BIG}, 3, 1),
    ("intel-hybrid", "cycles:P", {BIG, SMALL}, 2, 1),
])
def test_the_stored_attr_has_the_precision_that_was_opened(
        root, agent, perf, record, machine, events, pmus, precision, exclude_guest):
    opened, _ = record(machine, events, "pmu", "precise_ip", "exclude_guest")
    assert {counter[1:] for counter in opened} == {(pmu, precision, exclude_guest) for pmu in pmus}
    assert stored(agent, perf, "precise_ip") == precision
    assert stored(agent, perf, "exclude_guest") == exclude_guest


def test_a_precision_that_the_user_insists_on_is_not_lowered(check):
    assert "lack this precision" in check("amd", "cycles:ppp", status=1)
    assert "lack this precision" in check("amd", "instructions:p", status=1)


@pytest.mark.parametrize("machine", ["intel", "intel-hybrid"])
@pytest.mark.parametrize("events, held, words", [
    ("{r1,r2,r3,r4,r5}", 0, "may not fit the whole group"),
    ("{r1,r2,r3,r4}", 1, r"the group of r1\S* never gets the PMU"),
    ("r9:D,{r1,r2,r3,r4}", 0, r"the group of r1\S* never gets the PMU"),
    ("r1:D,r2:D", 3, r"the event r2:D\S* never gets the PMU"),
])
def test_check_fails_for_a_group_that_never_gets_the_pmu(check, machine, events, held, words):
    output = check(machine, events, status=1, counters=4, held=held)
    assert re.search(words, output) and "would record" not in output


def test_check_tells_of_multiplexing(check):
    output = check("intel", "cpu-clock,{r1,r2,r3,r4},r5,r6,r7,r8", counters=4)
    assert re.findall(r"(r\d|cpu-clock)\S* is multiplexed: .* (\d+)%", output) == [
        (event, "50") for event in ("r1", "r5", "r6", "r7", "r8")]
    assert "multiplexed" not in check("intel", "{r1,r2,r3,r4}", counters=4)
