"""The warning about cut stacks names the real cause, and its cure works."""

import subprocess

import pytest

from harness import wait_until
from harness.elf import build_c
from harness.scenes import LIBC

# It spins under DEPTH frames of FRAME bytes. Unless it TOUCHES them, their pages are not in memory.
# With an argument, it does so for a moment after each byte of input.
PROGRAM = """
#include <string.h>
#include <time.h>
#include <unistd.h>
static volatile long sink;
static int gated;
__attribute__((noipa)) static void spin(void)
{
    for (clock_t end = clock() + CLOCKS_PER_SEC / (gated ? 20 : 3); clock() < end;)
        for (int i = 0; i < 1000000; i++) sink++;
}
__attribute__((noipa)) static void descend(int depth, int touches)
{
    char frame[FRAME];
    __asm__ volatile("" : : "r"(touches ? memset(frame, 1, FRAME) : frame) : "memory");
    depth ? descend(depth - 1, touches) : spin();
    sink++;
}
int main(int argc, char **argv)
{
    char byte;
    gated = argc > 1;
    do descend(DEPTH, TOUCHES);
    while (gated && write(1, ".", 1) == 1 && read(0, &byte, 1) == 1);
    return 0;
}
"""

# It counts down in generated code, which has the count in its frame pointer.
JIT_PROGRAM = r"""
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#ifdef __x86_64__
static const char code[] = "\x55\xbd\x00\x00\x10\x00\x48\xff\xcd\x75\xfb\x5d\xc3";
#else
static const unsigned code[] = { 0xa9bf7bfd, 0xd2a0021d, 0xaa1f03fe, 0xf10007bd, 0x54ffffe1,
                                 0xa8c17bfd, 0xd65f03c0 };
#endif
int main(void)
{
    char *page = mmap(0, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    __builtin___clear_cache(memcpy(page, code, sizeof(code)), page + 4096);
    while (clock() < CLOCKS_PER_SEC / 4) ((void (*)(void))page)();
}
"""


def build_deep(lab, depth, frame, touches=1, pointers="omit"):
    return build_c(lab.directory / "deep", PROGRAM, "-O2", f"-f{pointers}-frame-pointer",
                   "-fno-stack-clash-protection", f"-DDEPTH={depth}", f"-DFRAME={frame}",
                   f"-DTOUCHES={touches}")


def record_walks(host, processes, program, frequency, rounds):
    """These walks are large. The ring holds all that count, even if the agent stands still."""
    target = processes.start([program, "gated"], stdin=subprocess.PIPE)
    target.wait_for(r"\.", "stdout")

    def play():
        before = target.stdout
        target.open_gate()
        wait_until(lambda: target.stdout != before, "a round")

    with host.warm(target.pid, "-e", "cpu-clock:u", "-F", frequency, load=play, samples=20):
        for _ in range(rounds):
            play()


def test_200_kib_of_frames(root, lab, host, processes):
    record_walks(host, processes, build_deep(lab, 1700, 120), 1000, 6)
    host.check("descend;spin", rf"_start;{LIBC}main;(descend;){{1701}}spin", 0.995)
    assert host.cut("^spin$") <= 0.005


@pytest.mark.parametrize("depth, frame, touches, pointers, mode, words, cure", [
    (2, 16, 1, "omit", "fp", "the code keeps none", "auto"),
    (200, 16, 1, "no-omit", "fp", "kernel.perf_event_max_stack", "auto"),
    (30, 1000, 1, "omit", "dwarf", "larger than the copy", "dwarf,64K"),
    (200, 1000, 1, "omit", "dwarf,64K", "larger than 64K", "auto"),
    (0, 40000, 0, "omit", "dwarf,64K", "a page that was not in memory", "auto"),
    (9000, 16, 1, "omit", "auto", "thousands of frames", None)])
def test_cause_and_cure(root, lab, host, processes, depth, frame, touches, pointers, mode, words,
                        cure):
    program = build_deep(lab, depth, frame, touches, pointers)

    def warnings(call_graph):
        fresh = type(host)(lab, host.collector)
        if call_graph == "auto":
            record_walks(fresh, processes, program, 399, 4)
        else:
            fresh.record("-e", "cpu-clock:u", "-F", 299, "--call-graph", call_graph,
                         command=[program])
        report = fresh.report(focus="^spin$").json()
        assert report["samples"] > 50
        return [text for text in report.get("warnings", []) if "end early" in text]

    warning, = warnings(mode)
    assert "all in 'deep'" in warning and words in warning
    assert mode != "dwarf,64K" or "dwarf" not in warning
    assert f"--call-graph {cure}" in warning if cure else "no setting helps" in warning
    assert not cure or warnings(cure) == []


def test_jit_code_without_frame_pointers(lab, collector, agent):
    program = build_c(lab.directory / "jit", JIT_PROGRAM)
    agent.record("-e", "cpu-clock:u", "-F", 499, "--call-graph", "dwarf", to=collector,
                 command=[program])
    assert "JIT code without frame pointers" in collector.report()["warnings"][0]


def test_an_import_without_the_binary(lab, collector, agent, perf):
    program = build_deep(lab, 30, 1000)
    file = perf.record(lab.directory / "perf.data", "-e", "cpu-clock:u", "-F", 199, "--call-graph",
                       "dwarf", command=[program])
    agent.import_file(file, to=collector)
    program.unlink()
    lab.agent("elsewhere").import_file(file, to=collector)
    assert "larger than the copy" in collector.report(host="alpha")["warnings"][0]
    assert "an import must run where" in collector.report(host="elsewhere")["warnings"][0]
