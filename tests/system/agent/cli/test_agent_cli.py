"""The agent's command line and configuration file."""

import re
from pathlib import Path

import pytest

from harness import AGENT, spooled


@pytest.fixture
def plan(processes, root):
    """What check says it would record."""
    def plan(*args):
        output = processes.run([AGENT, "check", *args]).stdout
        return re.search(r"^would record (.*)", output, re.MULTILINE)[1].split(", ")
    return plan


@pytest.fixture
def config(tmp_path):
    def config(text):
        (tmp_path / "agent.ini").write_bytes(text.encode())
        return tmp_path / "agent.ini"
    return config


def test_help_and_version(processes):
    overview = processes.run([AGENT, "--help"]).stdout
    for command in ("record", "import", "flush", "dump", "check"):
        assert f"  {command} " in overview
        assert f"Usage: perfleet-agent {command}" in processes.run([AGENT, command, "-h"]).stdout
    assert "--trace-offcpu" in processes.run([AGENT, "help", "record"]).stdout
    assert re.fullmatch(r"perfleet-agent \d+\.\d+\.\d+\n",
                        processes.run([AGENT, "--version"]).stdout)


@pytest.mark.parametrize("args, words", [
    ("", "a command is missing"),
    ("recrod", "did you mean record"),
    ("record", "-a for the whole host, -p PID, --cgroup PATH, or -- COMMAND"),
    ("record --", "say what to record"),
    ("record --colector x true", "did you mean --collector"),
    ("record -p 1 --cgroup x", "only one target"),
    ("record -p one", "-p: "),
    ("record -f 0 true", "-f: "),
    ("record -c 0 true", "-c: "),
    ("record -f 10 -e cpu-clock -c 5 true", "applies to no event"),
    ("record -f 10 -c 5 -e cpu-clock true", "applies to no event"),
    ("record -f 10 -e cs -c 5 -c 6 -e cpu-clock true", "applies to no event"),
    ("record -e cpu-clok true", 'did you mean "cpu-clock"'),
    ("record -e cs,cs true", "given twice"),
    ("record --call-graph lbr true", "use auto, fp, dwarf, dwarf,SIZE or none"),
    ("record --call-graph dwarf,65K true", "at most 64K of stack"),
    ("record --call-graph dwarf,0 true", "must be more than 0"),
    ("record --call-graph dwarf -m 4 true", "raise -m, or lower the size"),
    ("record --label env true", "KEY=VALUE"),
    ("record -m 0 true", "more than 0"),
    ("record --chunk-seconds 0 true", "at least 1ms"),
    ("flush", "--collector URL"),
    ("flush extra", 'unexpected "extra"'),
    ("import", "a file is missing"),
    ("dump a b", 'unexpected "b"'),
])
def test_wrong_calls(processes, args, words):
    assert words in processes.run([AGENT, *args.split()], status=2).stderr


@pytest.mark.parametrize("args, events", [
    ("-e cpu-clock", ["cpu-clock at 99 Hz"]),
    ("-e cpu-clock -F 999 -e cs", ["cpu-clock at 999 Hz", "cs at 999 Hz"]),
    ("-f 1000 -e cpu-clock -c 1 -e sched:sched_switch",
     ["cpu-clock at 1000 Hz", "sched:sched_switch with period 1"]),
    ("-e cs -c 7 -f 50 --group faults,task-clock -e cpu-clock",
     ["cs with period 7", "faults at 50 Hz", "task-clock at 50 Hz", "cpu-clock at 50 Hz"]),
    ("-e sched:sched_switch,cs", ["sched:sched_switch with period 1", "cs at 99 Hz"]),
    ("-e sched:sched_wakeup*",
     ["sched:sched_wakeup with period 1", "sched:sched_wakeup_new with period 1"]),
    ("-f 1000 -e cpu-clock --trace-offcpu", ["cpu-clock at 1000 Hz", "offcpu-time"]),
    ("-f 1000 -e sched:sched_switch --trace-offcpu",
     ["sched:sched_switch with period 1", "offcpu-time"]),
])
def test_speeds(plan, tracefs, args, events):
    assert sorted(plan(*args.split())) == sorted(events)


def test_an_unknown_tracepoint_suggests_the_nearest(processes, tracefs):
    for slip in ("sched:sched_swich", "sched_switch"):
        assert 'did you mean "sched:sched_switch"' in processes.run(
            [AGENT, "check", "-e", slip], status=2).stderr


def test_a_frequency_is_lowered_to_the_kernels_maximum(processes):
    result = processes.run([AGENT, "check", "-e", "cpu-clock:u", "-f", 10**9])
    highest = re.search(r"highest frequency +(\d+)", result.stdout)[1]
    assert int(highest) >= int(Path("/proc/sys/kernel/perf_event_max_sample_rate").read_text())
    assert f"cpu-clock:u at {highest} Hz" in result.stdout
    assert f"lowering the frequency from 1000000000 Hz to the kernel's maximum of {highest}" \
        in result.stderr


GROUPS = """\
host = from-file
label = env=test
frequency = 11

[cpu]
event = cpu-clock:u
frequency = 200

[memory]
period = 5
group = page-faults:u, minor-faults:u

[rest]
event = task-clock:u

[labels]
rack = r1
"""


def test_a_file_has_a_section_for_each_group(agent, config):
    agent.record("--config", config(GROUPS), "--label", "env=flag", command=["true"])
    (envelope,) = spooled.envelopes(agent)
    assert spooled.speeds(envelope) == {
        "cpu-clock:u": "200 Hz", "page-faults:u": "5", "minor-faults:u": "5",
        "task-clock:u": "11 Hz"}
    assert (envelope["host"], envelope["labels"]) == ("alpha", {"env": "flag", "rack": "r1"})


def test_flags_win_over_the_file(plan, config):
    assert plan("--config", config(GROUPS), "-e", "cs") == ["cs at 11 Hz"]
    assert {event.split(" ", 1)[1] for event in plan("--config", config(GROUPS), "-f", 7)} \
        == {"at 7 Hz"}


def test_a_file_from_another_editor_reads_the_same(plan, config):
    typed = "\ufeff" + GROUPS.replace("\n", " \r\n").replace("frequency =", "  Frequency=")
    assert plan("--config", config(typed)) == plan("--config", config(GROUPS))


@pytest.mark.parametrize("text, words", [
    ("[cpu]\nevent = cs\nfrequncy = 5\n", "did you mean 'frequency'"),
    ("[cpu]\nevent = cpu-clok\n", 'did you mean "cpu-clock"'),
    ("[cpu]\nfrequency = 5\n", "[cpu] has a speed but no event"),
    ("[cpu]\nevent = cs\nfrequency = 5\nperiod = 2\n", "one speed"),
    ("[cpu]\nevent = cs\nhost = a\n", "host is a general key"),
    ("config = other.ini\n", "cannot name another"),
])
def test_wrong_files(processes, config, text, words):
    assert words in processes.run([AGENT, "check", "--config", config(text)], status=2).stderr


def test_check_tells_a_user_what_to_change(user_agent):
    output = user_agent.run("check").stdout
    assert re.search(r"own processes.* yes", output)
    assert re.search(r"whole host.* (yes|no: .*sysctl kernel.perf_event_paranoid=0)", output)
