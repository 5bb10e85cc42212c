"""Whose sample it is: its cgroup, and the container, unit and pod that the path shows."""

import signal
import subprocess

import pytest

from harness import SYSCALL_EVENT, crafted, wait_until, workload
from harness.downloads import Download

ID, OTHER = "0123456789abcdef" * 4, "fedcba9876543210" * 4
POD = "6f1c0a52-7d3e-4b9a-8c55-0e2f4a6b8d10"
STATIC_POD = "9c" * 16
SLICE = f"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{POD.replace('-', '_')}"
USER = "/user.slice/user-1000.slice/user@1000.service"

# The container, unit and pod of each path.
PATHS = {
    "/": ("", "", ""),
    "/system.slice": ("", "", ""),
    "/system.slice/nginx.service": ("", "nginx.service", ""),
    "/system.slice/system-getty.slice/getty@tty1.service": ("", "getty@tty1.service", ""),
    "/system.slice/systemd-udevd.service/udev": ("", "systemd-udevd.service", ""),
    "/system.slice/_cpu.service": ("", "cpu.service", ""),
    "/system.slice/podman.service": ("", "podman.service", ""),
    f"{USER}/app.slice/editor.scope": ("", "editor.scope", ""),
    f"/docker/{ID}": (ID, "", ""),
    f"/docker/{OTHER}/docker/{ID}": (ID, "", ""),
    f"/docker/{ID}0": ("", "", ""),
    f"/system.slice/docker-{ID}.scope": (ID, f"docker-{ID}.scope", ""),
    f"/machine.slice/libpod-{ID}.scope/container": (ID, f"libpod-{ID}.scope", ""),
    f"/machine.slice/libpod-conmon-{ID}.scope": ("", f"libpod-conmon-{ID}.scope", ""),
    f"/kubepods/besteffort/pod{POD}/{ID}": (ID, "", POD),
    f"/kubepods/pod{STATIC_POD}/{ID}": (ID, "", STATIC_POD),
    f"/kubepods/pod{POD}": ("", "", POD),
    f"{SLICE}.slice/cri-containerd-{ID}.scope": (ID, f"cri-containerd-{ID}.scope", POD),
    f"{SLICE}.slice/crio-{ID}.scope": (ID, f"crio-{ID}.scope", POD),
}


def owners(collector, **query):
    return {row["cgroup"]: (row["container"], row["unit"], row["pod"])
            for row in collector.report(by="cgroup,container,unit,pod", **query)["rows"]}


def test_what_a_path_shows(lab, agent, collector):
    recording = crafted.Recording(crafted.Event(fields=crafted.CGROUP))
    for number, path in enumerate(PATHS, 1):
        recording.cgroup(number, path)
        recording.sample(100, [0x1000], cgroup=number)
    agent.import_file(recording.write(lab.directory / "perf.data"), to=collector)
    for _ in ("in chunks", "in segments"):
        assert owners(collector) == PATHS
        for index, (key, value) in enumerate(zip(("container", "unit", "pod"),
                                                 (ID, "nginx.service", POD))):
            assert set(owners(collector, match=f'{{{key}="{value}"}}')) == {
                path for path, owner in PATHS.items() if owner[index] == value}
        collector.compact()
    assert "nginx.service" in collector.get("tree", by="unit").text


def calls_in(directory, count):
    return (f"sh -c 'echo $$ >{directory}/cgroup.procs; "
            f"exec {' '.join(workload('syscalls', count))}'")


@pytest.mark.parametrize("made", ["before the agent", "by a recorded process", "by another"])
@pytest.mark.parametrize("target", ["pid", "cgroup"])
def test_processes_that_have_ended(lab, agent, collector, cgroup, tracefs, made, target):
    """The agent reads nothing until all have ended and, unless another made them, are removed."""
    places = {cgroup.path / f"docker-{str(n) * 64}.scope": 10 * n for n in (1, 2, 3)}
    names = " ".join(map(str, places))
    script = [calls_in(place, count) for place, count in places.items()]
    if made == "by a recorded process":
        script.insert(0, f"mkdir {names}")
    if made != "by another":
        script.append(f"rmdir {names}")
    shell = lab.processes.start(["sh", "-ec", "; ".join(["read gate || :", *script])],
                                stdin=subprocess.PIPE)
    cgroup.add(shell.pid)
    if made == "before the agent":
        lab.processes.run(["mkdir", *places])
    recorder = agent.start_recording(
        "-e", SYSCALL_EVENT, *(("-p", shell.pid) if target == "pid" else ("--cgroup", cgroup.name)),
        to=collector)
    recorder.freeze()
    if made == "by another":
        lab.processes.run(["mkdir", *places])
    shell.open_gate().wait()
    recorder.signal(signal.SIGCONT)
    recorder.wait() if target == "pid" else recorder.stop()

    assert collector.samples_by("container") == {str(n) * 64: 10 * n for n in (1, 2, 3)}
    download = Download(lab, collector, symbols=False, cgroups=1)
    assert download.perf.samples_by(download.file, "cgroup") == {
        f"{cgroup.name}/{place.name}": count for place, count in places.items()}


def test_cgroups_that_come_and_go_in_quick_succession(lab, agent, collector, cgroup, tracefs):
    recorder = agent.start_recording("-e", SYSCALL_EVENT, "--cgroup", cgroup.name,
                                     "--chunk-seconds", 0.1, to=collector)
    for n in range(1, 6):
        place = cgroup.path / f"job{n}.service"
        recorder.freeze()
        place.mkdir()
        lab.processes.run(["sh", "-c", calls_in(place, 10)])
        recorder.signal(signal.SIGCONT)
        wait_until(lambda: collector.samples() == 10 * n, "its samples")
        place.rmdir()
    recorder.stop()
    assert collector.samples_by("unit") == {f"job{n}.service": 10 for n in range(1, 6)}


def test_process_that_moves(lab, agent, collector, cgroup, tracefs):
    for name in ("one.service", "two.service"):
        (cgroup.path / name).mkdir()
    agent.record("-e", SYSCALL_EVENT, to=collector, command=["/usr/bin/python3", "-c", f"""
import os
for name, count in ("one", 3), ("two", 5), ("one", 4):
    with open(f"{cgroup.path}/{{name}}.service/cgroup.procs", "w") as members:
        members.write("0")
    for _ in range(count):
        os.getsid(0)"""])
    assert collector.samples_by("unit") == {"one.service": 7, "two.service": 5}


def test_agent_in_a_cgroup_namespace_gives_the_hosts_paths(lab, collector, cgroup, tracefs):
    for name in ("agent", "web.service"):
        (cgroup.path / name).mkdir()
    caller = lab.processes.start_gated(workload("syscalls", 20))
    (cgroup.path / "web.service/cgroup.procs").write_text(str(caller.pid))
    program = lab.directory / "agent"
    program.write_text(f"#!/bin/sh\necho $$ >{cgroup.path}/agent/cgroup.procs\n"
                       f'exec unshare --cgroup {lab.agent("alpha").program} "$@"\n')
    program.chmod(0o755)
    recorder = lab.agent("alpha", program=program).start_recording(
        "-e", SYSCALL_EVENT, "-p", caller.pid, to=collector)
    caller.open_gate().wait()
    recorder.wait()
    assert collector.samples_by("cgroup") == {f"{cgroup.name}/web.service": 20}
