"""Other tests take the workloads' truth for granted. Here stock perf confirms it."""

import pytest

from harness import SYSCALL_EVENT, workload


def test_split_spends_70_and_30_percent(perf, tmp_path):
    data = perf.record(tmp_path / "data", "-e", "cpu-clock:u", "-F", 999,
                       command=workload("split", 0.5, 2))
    counts = perf.samples_by(data)
    assert counts["heavy_work"] / counts.total() == pytest.approx(0.7, abs=0.05)
    assert counts["light_work"] / counts.total() == pytest.approx(0.3, abs=0.05)
    assert len({sample.tid for sample in perf.script(data)}) == 2
    assert perf.stats(data)["SAMPLE"] == counts.total()


@pytest.mark.parametrize("command", [workload("syscalls", 10, 3), workload("churn", 30)])
def test_system_calls_are_exact(perf, tracefs, tmp_path, command):
    data = perf.record(tmp_path / "data", "-e", SYSCALL_EVENT, command=command)
    assert [sample.event for sample in perf.script(data)] == [SYSCALL_EVENT] * 30


def test_late_starts_a_thread_and_a_child(perf, tmp_path):
    data = perf.record(tmp_path / "data", "-e", "cpu-clock:u", command=workload("late", 0.05))
    assert set(perf.samples_by(data, "comm,sym")) >= {
        ("late", "main_work"), ("late-thread", "thread_work"), ("late-child", "child_work")}


def test_sleeper_waits_at_the_gate_and_tells_its_time(processes):
    sleeper = processes.start_gated(workload("sleeper", 2, 0.01))
    assert sleeper.stdout == "ready\n"
    assert int(sleeper.open_gate().wait().stdout.split()[-1]) >= 20_000_000
