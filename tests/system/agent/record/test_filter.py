"""--filter, on a program whose calls are known."""

import signal

import pytest

from harness import SYSCALL_EVENT, spooled, wait_until, workload

pytestmark = pytest.mark.usefixtures("root", "tracefs")
RARE = "pid != 0"


def calls(rounds, common):
    return workload("filtered_calls", rounds, common)


def round_of(number):
    return f"pid == {2**64 - number:#x}"


def callers(collector):
    rows = collector.report(by="symbol")["rows"]
    return {row["symbol"]: row["total"] for row in rows if row["symbol"].endswith("_call")}


# The program that walks stacks cannot test the second filter.
@pytest.mark.parametrize("text", [RARE, RARE + ' && comm ~ "f*_calls"'])
def test_rare_hits_among_many_have_their_own_stacks(agent, collector, text):
    agent.record("-e", SYSCALL_EVENT, "--filter", text, command=calls(40, 10_000), to=collector)
    [event] = collector.stats()["events"]
    assert (event["name"], event["filters"]) == (SYSCALL_EVENT, [text])
    assert (event["samples"], event["lost_events"], event["cut_stacks"]) == (40, 0, 0)
    assert callers(collector) == {"rare_call": 40}
    assert len(collector.samples_by("field_pid")) == 40


@pytest.mark.parametrize("text", [
    "pid == 0 || (pid & 1 && !(pid < 5))",
    """common_pid > 1 && comm != "filtered" && comm == 'filtered_calls' && (pid == 0 || pid & 1)""",
    'comm ~ "filtered_x*" || (comm ~ "filtered_c*" && pid == 0) || pid & 1'])
def test_the_hits_that_pass_are_walked_in_the_kernel(agent, collector, text):
    agent.record("-e", SYSCALL_EVENT, "--filter", text, command=calls(4, 5), to=collector)
    assert callers(collector) == {"common_call": 20, "rare_call": 2}
    assert collector.stats()["hosts"][0]["stacks"]["walked"] == 22


def test_a_string_of_any_length_is_tested_before_the_walk(agent, collector):
    agent.record("-e", "sched:sched_process_exec", "--filter", 'filename == "/usr/bin/env"',
                 command=["sh", "-c", "/usr/bin/env /usr/bin/env true"], to=collector)
    assert collector.samples() == collector.stats()["hosts"][0]["stacks"]["walked"] == 2


def test_samples_and_loss_add_up_to_the_hits_that_pass(agent, processes):
    program = processes.start_gated(calls(5000, 2))
    recorder = agent.start_recording("-e", SYSCALL_EVENT, "--filter", RARE, "-m", 8,
                                     "-p", program.pid)
    with recorder.frozen():
        program.open_gate().wait()
    recorder.wait()
    lost = spooled.totals(agent, "lost_events")[SYSCALL_EVENT]
    assert lost and spooled.totals(agent)[SYSCALL_EVENT] + lost == 5000


def test_a_filter_belongs_to_the_event_before_it(agent):
    agent.record("-e", f"{SYSCALL_EVENT}/name=all/", "-e", f"{SYSCALL_EVENT}/name=some/",
                 "--filter", RARE, "--filter", f"!({round_of(2)})", "-e", "cpu-clock",
                 command=calls(5, 3))
    assert [spooled.totals(agent)[name] for name in ("all", "some")] == [20, 4]


def test_a_reload_changes_the_filter(agent, collector, processes, tmp_path):
    def reload(text, answer):
        config.write_text(f"[calls]\nevent = {SYSCALL_EVENT}\nfilter = {text}\n")
        recorder.signal(signal.SIGHUP)
        wait_until(lambda: answer in recorder.stderr, answer)

    config = tmp_path / "agent.ini"
    config.write_text(f"[calls]\nevent = {SYSCALL_EVENT}\nfilter = pid == 0\n")
    program = processes.start_gated(calls(5, 3))
    recorder = agent.start_recording("--config", config, "-p", program.pid, to=collector)
    reload(RARE, "reloaded")
    reload("size > 1", "keeping the old settings")
    program.open_gate().wait()
    recorder.wait()
    assert callers(collector) == {"rare_call": 5}


@pytest.mark.parametrize("args, complaint", [
    (["-e", SYSCALL_EVENT, "--filter", "size > 1"], "whose fields are: __syscall_nr, pid"),
    (["--filter", RARE, "-e", SYSCALL_EVENT], "must follow its event"),
    (["-e", "cpu-clock", "--filter", RARE], "cpu-clock is neither")])
def test_a_bad_filter_is_refused(agent, args, complaint):
    assert complaint in agent.record(*args, command=["true"], status=2).stderr
    assert complaint in agent.run("check", *args, status=2).stderr


@pytest.mark.parametrize("first, second, samples, warns", [
    (RARE, RARE, 5, False), (RARE, None, 20, True), (round_of(1), "pid == 0", 16, True)])
def test_recordings_of_one_process_with_filters(lab, collector, processes, first, second, samples,
                                                warns):
    program = processes.start_gated(calls(5, 3))
    recorders = [lab.agent("alpha", lab.new_directory("spool")).start_recording(
        "-e", SYSCALL_EVENT, *["--filter", text] * bool(text), "--call-graph", "fp",
        "-p", program.pid, to=collector) for text in (first, second)]
    program.open_gate().wait()
    for recorder in recorders:
        recorder.wait()
    report = collector.report()
    assert report["samples"] == samples
    assert any("different filters" in text for text in report.get("warnings", [])) == warns
