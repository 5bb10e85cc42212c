"""The images: built by Buildah on a debootstrapped Debian, and run by Podman in a guest."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from harness import SYSCALL_EVENT, wait_until, workload
from harness.debian import LONG, NAMES, clone, fresh_debian
from harness.guest import KERNEL, URL
from harness.machine import require_program
from harness.manifests import AGENT_SETTINGS, SERVICE_URL, Pod, kustomize
from harness.systemd_guest import SystemdGuest

TOKEN = "0123456789abcdef0123456789abcdef"
EVENTS = f"[cpu]\nevent = cpu-clock\nfrequency = 199\n[calls]\nevent = {SYSCALL_EVENT}"
RUN = "podman run --pull=never --network=host --log-driver=k8s-file"


def build_images(lab):
    """Gives a disk with Podman's store, which spares the slow guest the unpacking."""
    work, source = lab.new_directory("images"), clone(lab)

    def buildah(*args):
        return lab.processes.run([
            "unshare", "--mount", require_program("buildah"), f"--root={work}/build",
            f"--runroot={work}/run", "--storage-driver=overlay", *args], cwd=source, timeout=LONG)

    buildah("from", "--name=base", "scratch")
    buildah("copy", "base", fresh_debian(lab), "/")
    buildah("commit", "--rm", "base", "localhost/debian")
    for name in NAMES:
        buildah("build", "--isolation=chroot", "--pull-never", "--layers",
                "--build-arg=DEBIAN=localhost/debian", "-f", "deploy/container/Containerfile",
                "--build-arg=DEB_BUILD_OPTIONS=noopt noautodbgsym",
                "--target", name.removeprefix("perfleet-"), "-t", name, ".")
        buildah("push", name,
                f"containers-storage:[overlay@{work}/store+{work}/run2]localhost/{name}:latest")
    shutil.rmtree(work / "build")
    lab.processes.run(["mke2fs", "-q", "-t", "ext4", "-d", work / "store", work / "disk", "2G"],
                      timeout=LONG)
    return work / "disk"


@pytest.fixture(scope="module")
def guest(module_lab):
    files = [KERNEL / "overlay.ko", *(Path(workload(name)[0]) for name in ("split", "syscalls"))]
    guest = SystemdGuest(module_lab, "podman", {"podman", "crun", "kmod"}, files,
                         build_images(module_lab))
    guest.run("insmod /root/overlay.ko; mount -m /dev/nvme0n3 /var/lib/containers/storage")
    # The default needs D-Bus.
    guest.write("/etc/containers/containers.conf", '[engine]\ncgroup_manager = "cgroupfs"')
    return guest


def start(guest, pod, name, arguments):
    """With Podman's words for the pod. What is not a hostPath comes from /volumes/NAME."""
    context = pod.container["securityContext"]
    assert context["readOnlyRootFilesystem"] and context["capabilities"]["drop"] == ["ALL"]
    options = [f"--cap-add={name}" for name in context["capabilities"].get("add", [])]
    if pod.spec.get("hostPID"):
        options.append("--pid=host")
    volumes = {volume["name"]: volume for volume in pod.spec["volumes"]}
    for mount in pod.container["volumeMounts"]:
        volume = volumes[mount["name"]]
        source = volume.get("hostPath", {}).get("path", f"/volumes/{mount['name']}")
        guest.run(f"mkdir -p {source}")
        options.append(f"--volume={source}:{mount['mountPath']}" + ":ro" * ("readOnly" in mount))
    guest.run(f"""
        {RUN} --detach --replace --name={name} --read-only --read-only-tmpfs=false \\
            --pidfile=/run/{name}.pid --cap-drop=ALL {shlex.join([*options, name, *arguments])}
        until podman logs {name} 2>&1 | grep -E 'listening on|: recording '; do
            [ $(podman inspect -f '{{{{.State.Running}}}}' {name}) = true ] ||
                {{ podman logs {name}; exit 1; }}
        done""")


def stop(guest, name):
    assert guest.run(f"podman stop -t 600 {name} >&2; podman wait {name}").stdout == "0\n"
    log = guest.run(f"podman logs {name}").stderr
    # The pods speak plain HTTP, the guest is slow, and syscalls can end before the agent sees it.
    expected = "in the clear|no answer in time|names for /root/syscalls"
    assert not re.search(f"warning(?!.*({expected}))", log), log


def curl(guest, path, options=""):
    """The image's own, through nsenter, because podman exec is slow under emulation."""
    return guest.run(f"nsenter --all -t $(cat /run/perfleet-collector.pid) "
                     f"curl -sSf -u :{TOKEN} {options} {shlex.quote(URL + path)}").stdout


def test_an_image_has_one_program_and_no_compiler_or_systemd(guest):
    for name in NAMES:
        listing = guest.run(f"{RUN} --rm --entrypoint=dpkg-query {name} -Wf '${{Package}} '").stdout
        assert {"gcc", "systemd", *NAMES} & set(listing.split()) == {name}


def test_they_record_the_host_when_set_up_as_the_pods_are(lab, guest):
    documents = kustomize(lab, "base")
    agent, collector = Pod(documents, "DaemonSet"), Pod(documents, "Deployment")
    user = collector.spec["securityContext"]["runAsUser"]
    guest.write("/volumes/tokens/tokens", f"ingest,read {TOKEN}")
    guest.write("/volumes/token/agent-token", TOKEN)
    guest.write("/volumes/settings/agent.ini", AGENT_SETTINGS.replace(SERVICE_URL, URL) + EVENTS)
    guest.run(f"""
        install -d -g {user} -m 2770 /volumes/data
        chgrp {user} /volumes/tokens/tokens
        chmod 440 /volumes/tokens/tokens""")

    start(guest, collector, "perfleet-collector", collector.arguments())
    assert f"Uid:\t{user}\t" in guest.run("cat /proc/$(cat /run/*collector.pid)/status").stdout
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        curl(guest, collector.container[probe]["httpGet"]["path"])
    start(guest, agent, "perfleet-agent", agent.arguments(NODE_NAME="node-1"))

    def report(query):
        return json.loads(curl(guest, f"/api/v1/report?limit=0&{query}"))

    # In a container, only the process leads to its file, and the emulated agent is seconds late.
    pid = guest.run("/root/split 1000 >/dev/null 2>&1 & echo $!").stdout.strip()
    wait_until(lambda: any(row["symbol"] == "heavy_work" for row in report("by=symbol")["rows"]),
               "the workload's names", guest.patience)
    guest.run(f"kill {pid}; /root/syscalls 500")
    for probe in ("startupProbe", "livenessProbe"):
        command = shlex.join(agent.container[probe]["exec"]["command"])
        guest.run(f"podman exec perfleet-agent {command}")
    for name in NAMES:
        stop(guest, name)

    # On the image's own arguments, this time.
    start(guest, collector, "perfleet-collector", [])
    curl(guest, "/api/v1/compact", "-X POST")
    curl(guest, "/api/v1/export/perf.data", "-o /dev/null")
    rows = report("event=cpu-clock&by=host,cgroup,symbol")["rows"]
    assert ("node-1", "/system.slice/console.service", "heavy_work") in \
        {(row["host"], row["cgroup"], row["symbol"]) for row in rows}
    assert any(row["symbol"] == "do_syscall_64" for row in rows)
    rows = report(f"event={SYSCALL_EVENT}&by=comm")["rows"]
    assert {row["comm"]: row["samples"] for row in rows}["syscalls"] == 500
