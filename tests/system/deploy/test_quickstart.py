"""deploy/quickstart and meson install, on the build under test."""

import contextlib
import re
import signal
import socket
from pathlib import Path

import pytest

from harness import BUILD, ROOT, machine, wait_until, workload

pytestmark = pytest.mark.slow


@pytest.fixture
def out(tmp_path):
    return tmp_path / "a folder's name"


@pytest.fixture
def quickstart(processes, out):
    def start(*args, wrapper=()):
        return processes.start([*wrapper, ROOT / "deploy/quickstart", *args], cwd="/",
                               env={"PERFLEET_BUILD": BUILD, "PERFLEET_QUICKSTART_DIR": out})
    return start


def survivors(process):
    """The names of the live processes in its session."""
    names = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            name, state, session = re.search(r"\((.*)\) (.) \d+ \d+ (\d+)",
                                             stat.read_text(errors="replace"), re.DOTALL).groups()
            if int(session) == process.pid and state != "Z":
                names.append(name)
    return names


def test_reports_both_hosts_and_runs_again(root, quickstart, out, perf):
    first = quickstart().wait()
    alpha, beta = first.stdout.split("Report of alpha")[1].split("Report of beta")
    assert "count_by_division" in alpha and "bubble_sort" not in alpha
    assert "bubble_sort" in beta and "count_by_division" not in beta
    assert f"is {out}/perf.data" in first.stdout
    perf.buildid_dir = out / "symbols"
    assert {"count_by_division", "bubble_sort"} <= {
        symbol.split()[0] for symbol in perf.samples_by(out / "perf.data")}
    assert not survivors(first)

    with socket.socket() as squatter:
        squatter.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # past the first's TIME_WAIT
        with contextlib.suppress(OSError):  # taken already, which serves as well
            squatter.bind(("127.0.0.1", 7171))
            squatter.listen()
        second = quickstart("-e", "task-clock:u", "-F", 499).wait()
    assert ":7171" not in second.stdout
    assert list(perf.report(out / "perf.data")) == ["task-clock:u"]


def test_names_the_setting_that_forbids_recording(quickstart):
    run = quickstart(wrapper=workload("forbid_perf")).wait(1)
    assert "sudo sysctl kernel.perf_event_paranoid=2" in run.stderr
    assert not survivors(run)


def test_says_why_pythons_functions_are_missing(root, quickstart):
    without_bpf = "-sys_admin,-bpf"
    if machine.paranoid_level() > 2:
        pytest.skip("needs kernel.perf_event_paranoid at 2 or less")
    run = quickstart(wrapper=["setpriv", f"--inh-caps={without_bpf}",
                              f"--bounding-set={without_bpf}"]).wait()
    assert "bubble_sort" not in run.stdout
    assert re.search("no Python functions.*CAP_BPF", run.stdout, re.DOTALL)


def test_passes_on_a_wrong_call(quickstart):
    run = quickstart("-e", "cpu-clok").wait(2)
    assert "cpu-clock" in run.stderr and "sysctl" not in run.stderr


def test_leaves_nothing_running_when_stopped(quickstart):
    run = quickstart()
    wait_until(lambda: {"primes", "python3"} <= set(survivors(run)), "the demo programs")
    run.stop(status=-signal.SIGTERM)
    assert not survivors(run)


def test_installed_programs_work_outside_the_checkout(lab, tmp_path):
    lab.processes.run(["meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", tmp_path])
    programs = {path.name: path for path in tmp_path.glob("**/bin/*")}
    for name, program in programs.items():
        assert str(BUILD) not in lab.processes.run(["readelf", "--dynamic", program]).stdout
        assert re.match(rf"{name} \d+\.\d+", lab.processes.run([program, "--version"]).stdout)
        assert name in lab.processes.run([program, "--help"]).stdout

    collector = lab.collector(program=programs["perfleet-collector"], cwd="/")
    agent = lab.agent("alpha", program=programs["perfleet-agent"], cwd="/")
    agent.record(to=collector, command=workload("split", 0.3))
    assert "heavy_work" in collector.samples_by("symbol")
