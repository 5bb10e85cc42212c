"""Programs that are deleted just after they run, as in a build or a test suite."""

import re

from harness import workload

FAST = ("-e", "cpu-clock", "-F", 999)


def test_the_log_counts_what_it_leaves_out(lab, agent, collector):
    """The agent stands still while the programs come and go, so it finds none of them."""
    suite = lab.processes.start_gated(workload("throwaway", lab.new_directory("suite"), 100, 0.003))
    recorder = agent.start_recording(*FAST, "-p", suite.pid, to=collector)
    with recorder.frozen():
        suite.open_gate().wait()
    lines = [line for line in recorder.wait().stderr.splitlines() if "no function names" in line]
    omitted = int(re.findall(r"and (\d+) more like it", lines[-1])[0])
    files = collector.stats()["hosts"][0]["unnamed_file_count"]
    assert len(lines) == 11
    assert files - 5 <= len(lines) + omitted <= min(files, 100)
