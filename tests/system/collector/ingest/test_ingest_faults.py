"""Fails each write, sync and rename of an upload in turn, with strace."""

import signal
from pathlib import Path

import pytest

from harness import COLLECTOR, machine, wait_until
from harness.chunks import Stream

pytestmark = pytest.mark.usefixtures("data_directory")


def writer_thread(collector):
    """A thread takes its name only when it first runs."""
    tasks = Path(f"/proc/{collector.process.pid}/task")
    [task] = wait_until(lambda: [task for task in tasks.iterdir() if thread_name(task) == "ingest"])
    return task.name


def thread_name(task):
    try:
        return (task / "comm").read_text().strip()
    except (FileNotFoundError, ProcessLookupError):
        return None


# The writes are the pack's header and its chunk; the pwrites are SQLite's, of which there are many.
@pytest.mark.parametrize("call, fault, turns, status", [
    ("write", "ENOSPC", (1, 2), 507),
    ("write", "EIO", (2,), 503),
    ("/^rename", "EIO", (1,), 503),
    ("fsync", "EIO", (1,), 503),
    ("fdatasync", "EIO", (1, 2), 503),
    ("pwrite64", "ENOSPC", (1, 2, 8), 507),
    ("pwrite64", "EIO", (1, 8), 503),
])
@pytest.mark.parametrize("then_killed", [False, True])
def test_a_failed_call_is_no_acknowledgement(collector, processes, call, fault, turns, status,
                                             then_killed):
    machine.require_root("attaching strace")
    stream = Stream()
    stream.send(collector, 0)
    for number, turn in enumerate(turns, start=1):
        strace = processes.start([machine.require_program("strace"), "-p", writer_thread(collector),
                                  "-e", f"inject={call}:error={fault}:when={turn}"])
        strace.wait_for(r"attached[\s\S]*\(")
        stream.send(collector, number, expect=status)
        strace.stop(signal.SIGINT, status=None)
        if then_killed:
            collector.kill()
            collector.start()
        stream.send(collector, number)

    host = collector.hosts()["alpha"]
    assert (host["chunks"], host["missing_chunks"]) == (len(turns) + 1, 0)
    assert collector.samples() == 10 * host["chunks"]
    collector.stop()
    processes.run([COLLECTOR, "--data", collector.data, "--verify"])


def test_a_folder_that_failed_its_sync_is_synced_again(collector, processes):
    machine.require_root("attaching strace")
    strace = processes.start([machine.require_program("strace"), "-yp", writer_thread(collector),
                              "-e", "inject=fsync:error=EIO:when=1"])
    strace.wait_for(r"attached[\s\S]*\(")
    stream = Stream()
    assert "syncing directory" in stream.send(collector, 0, expect=503).error
    stream.send(collector, 0)
    strace.wait_for(r"fsync\(\d+<\S+/objects>\) += 0")
    strace.stop(signal.SIGINT, status=None)


def test_a_segment_whose_commit_does_not_fit_gives_its_room_back(collector, processes):
    machine.require_root("attaching strace")
    Stream().send(collector, 0)
    strace = processes.start([machine.require_program("strace"), "-fp", collector.process.pid,
                              "-e", "trace=pwrite64", "-e", "inject=pwrite64:error=ENOSPC"])
    strace.wait_for(r"attached with \d+ threads")
    collector.post("compact")
    wait_until(lambda: len(collector.objects("packs") + collector.objects("segments")) == 1)
    strace.stop(signal.SIGINT, status=None)
    collector.compact()
    assert collector.samples() == 10
