"""The warning about cut stacks names the real cause, and its cure works."""

import pytest

from harness.elf import build_c

# It spins under DEPTH frames of FRAME bytes. Unless it TOUCHES them, their pages are not in memory.
PROGRAM = """
#include <string.h>
#include <time.h>
static volatile long sink;
__attribute__((noipa)) static void spin(void)
{
    while (clock() < CLOCKS_PER_SEC / 2)
        for (int i = 0; i < 1000000; i++) sink++;
}
__attribute__((noipa)) static void descend(int depth, int touches)
{
    char frame[FRAME];
    __asm__ volatile("" : : "r"(touches ? memset(frame, 1, FRAME) : frame) : "memory");
    depth ? descend(depth - 1, touches) : spin();
    sink++;
}
int main(void) { descend(DEPTH, TOUCHES); return 0; }
"""


@pytest.mark.parametrize("depth, frame, touches, pointers, mode, words, cure", [
    (2, 16, 1, "omit", "fp", "the code keeps none", "auto"),
    (200, 16, 1, "no-omit", "fp", "kernel.perf_event_max_stack", "auto")])
def test_cause_and_cure(root, lab, collector, depth, frame, touches, pointers, mode, words, cure):
    program = build_c(lab.directory / "deep", PROGRAM, "-O2", f"-f{pointers}-frame-pointer",
                      "-fno-stack-clash-protection", f"-DDEPTH={depth}", f"-DFRAME={frame}",
                      f"-DTOUCHES={touches}")

    def warnings(call_graph):
        lab.agent(call_graph).record("-e", "cpu-clock:u", "-F", 499, "--call-graph", call_graph,
                                     to=collector, command=[program])
        report = collector.report(host=call_graph, focus="^spin$")
        assert report["samples"] > 50
        return [text for text in report.get("warnings", []) if "end early" in text]

    warning, = warnings(mode)
    assert "all in 'deep'" in warning and words in warning
    assert f"--call-graph {cure}" in warning and (mode != "dwarf,64K" or "dwarf" not in warning)
    assert warnings(cure) == []
