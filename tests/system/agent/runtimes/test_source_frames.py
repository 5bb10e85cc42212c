"""The way of a live Python program's frames, from the agent through storage to stock perf."""

import signal
import subprocess

import pytest

from harness import SYSCALL_EVENT, wait_until
from harness.downloads import Download
from harness.rounds import Rounds, record_round
from harness.runtimes import functions

pytestmark = pytest.mark.usefixtures("root")

# With "named", each line of input names a new function, which spins until the next line.
PROGRAM = """
import os, select, sys, time
def waiting():
    for _ in range(100000): pass
    return not select.select([0], [], [], 0)[0]
def sleeper():
    for _ in range(20): time.sleep(0.01)
def caller():
    for _ in range(200): os.getsid(0)
def define(name, body):
    exec(compile(f"def {name}():\\n {body}", "made.py", "exec"), scope := dict(globals()))
    return scope[name]
if sys.argv[1] == "named":
    while name := os.read(0, 99).decode().strip():
        define(name, f"print('{name}', flush=True)\\n while waiting(): pass")()
kept = []
while os.write(1, b"ready\\n") and (seconds := os.read(0, 99)):
    end = time.process_time() + float(seconds)
    if sys.argv[1] == "events": sleeper(); caller()
    while time.process_time() < end:
        kept.append(define(f"f{len(kept)}", "\\n" * (len(kept) % 50) + " for _ in range(20000): 0"))
        kept[-1]()
"""
QUICK = ["-F", 499, "--chunk-seconds", 0.2]


@pytest.fixture
def command(lab):
    (lab.directory / "app.py").write_text(PROGRAM)
    return ["/usr/bin/python3", lab.directory / "app.py"]


@pytest.fixture
def program(processes, command):
    return processes.start([*command, "named"], stdin=subprocess.PIPE)


def enter(program, function):
    program.popen.stdin.write(f"{function}\n".encode())
    program.popen.stdin.flush()
    program.wait_for(f"^{function}$", "stdout")


def samples_in(collector, function, **query):
    return collector.samples(focus=rf"^{function} \(made\.py\)$", **query)


def unnamed_causes(collector):
    return [file["cause"] for host in collector.stats()["hosts"] for file in host["unnamed_files"]
            if file["dso"] == "[python]"]


def test_a_function_is_one_across_restarts_reloads_and_hosts(lab, collector, program):
    enter(program, "größe")
    config = lab.directory / "agent.ini"
    for host, runs in ("alpha", 2), ("beta", 1):
        for _ in range(runs):
            config.write_text("label = run=first\n")
            before = samples_in(collector, "größe")
            agent = lab.agent(host).start_recording("-p", program.pid, "--config", config, *QUICK,
                                                    to=collector)
            wait_until(lambda: samples_in(collector, "größe") > before + 20, "named samples")
            if host == "beta":
                config.write_text("label = run=reloaded\n")
                agent.signal(signal.SIGHUP)
                wait_until(lambda: samples_in(collector, "größe", match='run="reloaded"') > 20,
                           "the earlier function's name after the reload")
                enter(program, "later")
                wait_until(lambda: samples_in(collector, "later") > 20, "a new function's name")
            agent.stop()

    def rows():
        return [(row["symbol"], row["total"]) for row in collector.report(by="symbol")["rows"]
                if "made.py" in row["symbol"]]

    before = rows()
    assert sorted(dict(before)) == ["größe (made.py)", "later (made.py)"] and len(before) == 2
    assert len(collector.samples_by("stream_id", focus="^größe$")) == 4
    assert unnamed_causes(collector) == []
    collector.compact()
    collector.restart()
    assert rows() == before

    download = Download(lab, collector, focus="^größe$")
    assert download.rows() == download.api_rows()
    assert download.read("script", "-F", "ip,sym").count(" größe (made.py)\n") == \
        samples_in(collector, "größe")


def test_names_outlast_an_outage_and_the_process(collector, agent, program):
    collector.stop()
    enter(program, "unseen")
    recording = agent.start_recording("-p", program.pid, *QUICK, to=collector)
    wait_until(lambda: len(agent.chunks()) > 3 and [*agent.spool.glob("*00000001.symbols")],
               "samples and names in the spool")
    recording.kill()
    program.kill()
    agent.flush(collector.start())
    assert samples_in(collector, "unseen") > 0.5 * collector.samples()
    assert "not_arrived" not in unnamed_causes(collector)


def test_retention_keeps_the_names_of_the_samples_that_it_keeps(lab, agent, program):
    collector = lab.collector("--retain", "3s")
    enter(program, "lasting")
    recording = agent.start_recording("-p", program.pid, *QUICK, to=collector)
    wait_until(lambda: samples_in(collector, "lasting"), "named samples")

    def has_expired():
        collector.compact()
        return "retention" in collector.stats(names=0).get("warnings", [""])[0]

    wait_until(has_expired, "the first samples to expire")
    report = wait_until(lambda: (found := collector.report(by="symbol"))["samples"] and found,
                        "samples that are kept")
    recording.stop()
    totals = {row["symbol"]: row["total"] for row in report["rows"]}
    assert totals["lasting (made.py)"] > 0.9 * report["period"]


def test_each_of_endless_new_functions_has_its_own_name_and_line(lab, command):
    made = [frame for stack in record_round(lab, [*command, "endless"], 1.2, "-F", 999).stacks
            for frame in stack if frame.file == "made.py" and frame.function != "<module>"]
    assert len({frame.function for frame in made}) > 300
    assert all(frame.line in (1, int(frame.function[1:]) % 50 + 2) for frame in made)


def test_waits_and_tracepoints_have_managed_frames(tracefs, lab, command):
    rounds = Rounds(lab, [*command, "events"], "-e", f"{SYSCALL_EVENT}/period=1/", "--trace-offcpu",
                    first=0)
    rounds.run(0)
    for event, function, samples in (SYSCALL_EVENT, "caller", 200), ("offcpu-time", "sleeper", 20):
        stacks = rounds.finish(event=event, focus=f"^{function}$").of_language("python")
        assert set(map(functions, stacks)) == {("<module>", function)}
        assert sum(stacks.values()) >= samples
