"""The agent and stock perf on the same tasks, and how the agent knows files without the kernel."""

import shutil
from subprocess import PIPE

import pytest

from harness import wait_until, workload

FAST = ("-F", 999)


@pytest.fixture
def recorder(agent, collector, cgroup):
    return agent.start_recording(*FAST, "--cgroup", cgroup.path, to=collector)


def test_perf_records_a_command_beside_an_agent_on_whole_cpus(lab, recorder, cgroup, tmp_path):
    """The kernel passes one listener's flag for build-ids on to the next, which crashes perf."""
    perf = ["perf", "--buildid-dir", str(tmp_path / "cache")]
    data = str(tmp_path / "perf.data")
    lab.processes.run(cgroup.command([*perf, "record", "-o", data, *workload("split", 0.3)]))
    assert "heavy_work" in lab.processes.run([*perf, "report", "-i", data, "--stdio"]).stdout


def test_the_agent_has_its_names_beside_a_listener_that_asks_for_build_ids(
        lab, recorder, collector, cgroup, tmp_path):
    # Beside any other event, perf would add a dummy that listens outside the cgroup too, and
    # that would crash the perf of another test.
    lab.processes.run(["perf", "--buildid-dir", tmp_path / "cache", "record", "--buildid-mmap",
                       "-o", tmp_path / "perf.data", "-a", "-e", "dummy", "-G", cgroup.name,
                       "--synth=no", "--no-bpf-event", "--",
                       *cgroup.command(workload("split", 0.3))])
    recorder.stop()
    assert "heavy_work" in collector.samples_by("symbol")


def test_an_ended_process_of_a_container_is_named_from_the_container(lab, agent, collector, cgroup,
                                                                     user):
    user.home.chmod(0o755)
    program, *arguments = workload("split", 0.1)
    container = lab.processes.start([
        "unshare", "--mount", "sh", "-c",
        'mount -t tmpfs -o mode=755 none "$0" && cp "$1" "$0" && echo ready && sleep 600',
        user.home, program])
    container.wait_for("ready", "stdout")
    recorder = agent.start_recording(*FAST, "--cgroup", cgroup.path, to=collector)
    with recorder.frozen():
        lab.processes.run(cgroup.command(["nsenter", "-t", str(container.pid), "-m",
                                          f"{user.home}/split", *arguments]))
    recorder.stop()
    assert "heavy_work" in collector.samples_by("symbol")


def test_a_file_in_a_container_that_is_overwritten_takes_its_new_names(lab, recorder, collector,
                                                                       cgroup, user):
    user.home.chmod(0o755)
    for name in ("split", "short_tasks"):
        shutil.copy(workload(name)[0], lab.directory)
    script = """mount -t tmpfs -o mode=755 none "$0" && cd "$0"
        cp "$1"/split program && ./program --gate 0.1
        cp "$1"/short_tasks program && ./program --gate 1 0.1; read line"""
    container = lab.processes.start(
        cgroup.command(["unshare", "--mount", "sh", "-c", script, user.home, lab.directory]),
        stdin=PIPE)
    for runs in (1, 2):
        wait_until(lambda: container.stdout.count("ready") == runs)
        wait_until(lambda: recorder.holds(user.home / "program"))
        container.open_gate()
    container.wait_for(r"^\d+\.\d+$", "stdout")
    recorder.stop()
    assert "short_job" in collector.samples_by("symbol")
