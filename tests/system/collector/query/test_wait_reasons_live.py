"""The reasons of real waits, with the names that this kernel and these libraries have."""

import ctypes
import os
import re
from pathlib import Path
from subprocess import PIPE

import pytest

from harness import machine
from harness.processes import wait_until
from harness.programs import workload

pytestmark = pytest.mark.usefixtures("root", "tracefs")

KINDS = {
    "lock": "mutex condition semaphore flock fcntl",
    "network": "tcp_read tcp_write udp unix_read unix_write accept connect",
    "pipe": "pipe_read pipe_write terminal",
    "timer": "sleep timerfd",
    "poll": "poll select epoll io_uring",
    "child": "join waitpid",
    "other": "pause",
}
IDLE = {"condition", "accept", "epoll", "pause"}

SHOP = """#include <cstdio>
#include <mutex>
#include <thread>
std::mutex till;
volatile int paid;
__attribute__((noinline)) void pay() {
    std::lock_guard<std::mutex> guard(till);
    paid = 1;
}
int main() {
    till.lock();
    std::thread customer(pay);
    std::puts("ready");
    std::fflush(stdout);
    std::getchar();
    till.unlock();
    customer.join();
}
"""


def record_until_asleep(lab, command):
    """The command says "ready" once it has started its threads, and ends with its input.
    Copied stacks are whole however late the agent learns of the program."""
    def all_sleep():
        return all(re.search(r"State:\s+S", status.read_text())
                   for status in Path(f"/proc/{program.pid}/task").glob("*/status"))

    collector = lab.collector()
    program = lab.processes.start(["sh", "-c", 'read line; exec "$@"', "sh", *command], stdin=PIPE,
                                  cwd=lab.new_directory("files"))
    agent = lab.agent("alpha").start_recording("-p", program.pid, "--trace-offcpu",
                                               "--call-graph", "dwarf", to=collector)
    program.open_gate().wait_for("ready", "stdout")
    wait_until(all_sleep, "all threads to sleep")
    program.popen.stdin.close()
    program.wait()
    agent.stop()
    return collector


def sleeps(collector, by, **query):
    """A thread may also wait for something else as it starts."""
    rows = collector.report(event="offcpu-time", by=f"comm,wait,{by}", limit=0,
                            match='wait!~"runqueue|disk"', **query)["rows"]
    return {(row["comm"], row["wait"], row[by]) for row in rows if row["self"]}


def has_io_uring():
    """A container may forbid it. Its system call has one number on all architectures."""
    ring = ctypes.CDLL(None).syscall(425, 1, ctypes.create_string_buffer(120))
    if ring >= 0:
        os.close(ring)
    return ring >= 0


def test_each_kind_of_wait(lab):
    collector = record_until_asleep(lab, workload("wait_kinds"))
    expected = {(kind, wait, f"wait_in_{kind}") for wait, kinds in KINDS.items()
                for kind in kinds.split() if kind != "io_uring" or has_io_uring()}
    assert expected - sleeps(collector, "symbol") == set()
    assert {kind for kind, *_ in expected - sleeps(collector, "symbol", idle=0)} == IDLE


def test_the_line_is_the_one_that_calls_the_inlined_wrapper(lab):
    source = lab.new_directory("shop") / "shop.cpp"
    source.write_text(SHOP)
    lab.processes.run([machine.require_program("g++"), "-O2", "-g", "-static", source,
                       "-pthread", "-Wl,--build-id", "-o", source.with_suffix("")])
    collector = record_until_asleep(lab, [source.with_suffix("")])
    for inline in 0, 1:
        first, *_ = collector.report(event="offcpu-time", by="symbol,srcline", inline=inline,
                                     match='wait="lock"', focus="^pay$")["rows"]
        assert (first["symbol"], first["srcline"]) == ("pay", f"{source}:7")
