"""What changes under a running agent, and kernels that tell it less."""

import contextlib
import signal
import time
from pathlib import Path

import pytest

from harness import SYSCALL_EVENT, spooled, wait_until, workload
from harness.fake_pmu import FakePmu

pytestmark = pytest.mark.usefixtures("tracefs")


def test_loss_at_the_end_is_counted_on_a_kernel_without_counters_of_loss(
        agent, processes, tmp_path):
    caller = processes.start_gated(workload("syscalls", 20000))
    recorder = agent.start_recording("-m", 1, "-e", SYSCALL_EVENT, "-p", caller.pid,
                                     env=FakePmu(tmp_path, "intel", no_lost=1).env)
    recorder.freeze()
    caller.open_gate().wait()
    recorder.stop(signal.SIGCONT)
    samples, lost = (spooled.totals(agent, count)[SYSCALL_EVENT]
                     for count in ("samples", "lost_events"))
    # Such a kernel counts the side-band records that it lost, such as the EXIT, with the samples.
    assert samples < 1000 and 20000 <= samples + lost <= 20010


def test_a_cgroup_that_is_made_again_wakes_the_agent(agent, processes, cgroup):
    """It is not left to the regular look, which a service's first half second would escape."""
    service = cgroup.path / "service"
    service.mkdir()
    recorder = agent.start_recording("-e", SYSCALL_EVENT, "--cgroup", service)
    descriptors = Path(f"/proc/{recorder.pid}/fd")

    def held():
        with contextlib.suppress(FileNotFoundError):
            return [fd.stat().st_ino for fd in descriptors.iterdir() if fd.readlink() == service]

    # Regular looks are 0.5 s apart, so only 2 * elapsed + 1 of them fit.
    start, rounds = time.monotonic(), 0
    while rounds <= 2 * (time.monotonic() - start) + 3:
        assert rounds < 100, "the agent follows no faster than it looks"
        service.rmdir()
        service.mkdir()
        wait_until(lambda: held() == [service.stat().st_ino], "the new cgroup to be open")
        rounds += 1
    recorder.stop()
