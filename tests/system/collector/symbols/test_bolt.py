"""Names and lines in programs that BOLT has rewritten, which have code in two segments."""

import re
import subprocess

import pytest

from harness import machine
from harness.downloads import Download
from harness.elf import build_c, split_debug, tool

SOURCE = r"""#include <time.h>
#define SPIN for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 10;) \
                 for (volatile int i = 0; i < 300000; i++) {}
__attribute__((noipa)) void cold(void) { SPIN }
__attribute__((noipa)) void hot(void) { SPIN }
int main(void) { hot(); cold(); return 0; }
"""
FLAGS = ("-e", "cpu-clock:u", "-F", 999, "--call-graph", "none")


def bolted(lab, link, *flags):
    """BOLT moves hot() to a new segment, and leaves cold() where it was."""
    plain = build_c(lab.directory / "plain", SOURCE, "-g", "-Wl,-q", link)
    profile, binary = lab.directory / "profile", lab.directory / "program"
    profile.write_text("no_lbr\n1 hot 0 1000\n")
    tool(machine.require_program("/usr/lib/llvm-16/bin/llvm-bolt"), plain, "-o", binary,
         "-data", profile, "-reorder-functions=hfsort", "-update-debug-sections", *flags)
    assert len(re.findall(r"LOAD .* R.E ", tool("readelf", "-lW", binary))) == 2
    return binary


def lines_by_function(collector):
    return {(row["dso"], row["symbol"].partition(".")[0], row["srcline"].rpartition("/")[2])
            for row in collector.report(by="dso,symbol,srcline")["rows"] if row["samples"] > 20}


EXPECTED = {("program", "cold", "plain.c:4"), ("program", "hot", "plain.c:5")}


@pytest.mark.parametrize("link, flags", [
    ("-no-pie", "-split-functions -split-all-cold -reorder-blocks=ext-tsp"),
    ("-pie", "-use-gnu-stack"), ("-no-pie", "-hugify")])
def test_names_as_in_stock_perf(lab, agent, collector, link, flags):
    binary = bolted(lab, link, *flags.split())
    agent.record(*FLAGS, to=collector, command=[binary], stdin=subprocess.DEVNULL)
    assert lines_by_function(collector) == EXPECTED
    binary.unlink()
    download = Download(lab, collector)
    ours = {name: count for name, count in collector.samples_by("symbol").items() if count > 20}
    theirs = download.perf.samples_by(download.file)
    assert ours == {name: theirs[name] for name in ours}


def test_stripped_with_a_debug_file(lab, agent, collector):
    binary = bolted(lab, "-pie", "-use-gnu-stack")
    split_debug(binary, link=True)
    agent.record(*FLAGS, to=collector, command=[binary])
    assert lines_by_function(collector) == EXPECTED
