"""The packages' units under real systemd, and the DaemonSet's agent, recording a whole guest."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from harness import ROOT, SYSCALL_EVENT, manifests, workload
from harness.debian import NAMES, build_packages, manual, upgrade_script
from harness.guest import URL
from harness.systemd_guest import SystemdGuest

AGENT, COLLECTOR = NAMES
CONFIG = "/etc/perfleet/agent.ini"
DROP_IN = f"/etc/systemd/system/{AGENT}.service.d"
PARANOID = "/proc/sys/kernel/perf_event_paranoid"
SETTINGS = (ROOT / "deploy/config/agent.ini").read_text()
CLOCK = "[cpu]\nevent = cpu-clock\nfrequency = 199\n"
CALLS = f"[calls]\nevent = {SYSCALL_EVENT}\n"

# Copies of split that are hard to name, each in its own way.
RESIDENTS = ("private", "contained", "deleted")
EVERYTHING = {*RESIDENTS, "python", "kernel", "tracepoints"}

# They run from before any agent, as another user, and are stopped except while they are wanted.
START_RESIDENTS = """
    useradd --create-home tenant
    chmod 700 /home/tenant
    install -o tenant -m 700 /root/private /root/deleted /home/tenant
    install /root/syscalls /root/steady.py /usr/local/bin
    tenant='setpriv --reuid tenant --regid tenant --clear-groups'
    resident() {
        name=$1 && shift
        systemd-run --unit $name "$@" 100000
        until maps=$(grep -ls "/$name$" /proc/[0-9]*/maps); do sleep 0.1; done
        systemctl kill --signal STOP $name
    }
    resident private $tenant /home/tenant/private
    resident contained unshare --mount --pid --fork sh -c \\
        "mount -t tmpfs tmpfs /mnt; install /root/contained /mnt; exec $tenant /mnt/contained \\$0"
    resident deleted $tenant /lib64/ld-linux-x86-64.so.2 /home/tenant/deleted
    rm /home/tenant/deleted
    systemd-run --unit python $tenant python3 /usr/local/bin/steady.py 100000
    until [ $(head -n 1 /sys/fs/cgroup/system.slice/python.service/cpu.stat | cut -d ' ' -f 2) \\
        -gt 5000000 ]; do sleep 0.5; done
    systemctl kill --signal STOP python"""


def with_own_build_id(lab, program, name):
    copy = Path(shutil.copy(program, lab.new_directory(name) / name))
    notes = lab.processes.run(["readelf", "--notes", copy]).stdout
    build_id = bytes.fromhex(re.search(r"Build ID: (\w+)", notes)[1])
    copy.write_bytes(copy.read_bytes().replace(build_id, name.encode().ljust(len(build_id), b".")))
    return copy


@pytest.fixture(scope="module")
def booted(module_lab):
    packages = build_packages(module_lab)
    files = [packages[name] for name in NAMES] + [Path(workload("syscalls")[0])]
    files += [with_own_build_id(module_lab, workload("split")[0], name) for name in RESIDENTS]
    files.append(ROOT / "tests/workloads/cpython/steady.py")
    needed = {"wget", "openssl", "python3-minimal"}.union(*map(packages.depends, NAMES))
    guest = SystemdGuest(module_lab, "systemd", needed, files)
    guest.run(f"dpkg --install /root/*.deb\n{START_RESIDENTS}")
    guest.after_install = [guest.unit(name, "ActiveState") for name in NAMES]
    guest.paranoid = guest.run(f"cat {PARANOID}").stdout.strip()
    return guest


@pytest.fixture
def guest(booted):
    """With the packages' own settings, an empty collector, and no agent."""
    booted.write(CONFIG, SETTINGS)
    booted.write("/etc/perfleet/collector.ini", (ROOT / "deploy/config/collector.ini").read_text())
    booted.run(f"""
        systemctl stop {AGENT} {COLLECTOR}
        if [ -d {DROP_IN} ]; then rm -r {DROP_IN}; systemctl daemon-reload; fi
        rm -rf /var/lib/perfleet-* /run/since
        touch /run/since
        echo {booted.paranoid} >{PARANOID}
        systemctl reset-failed
        systemctl start {COLLECTOR}""")
    yield booted
    print(journal(booted))


def journal(guest):
    return guest.run("journalctl --sync; journalctl -o cat -u 'perfleet-*' "
                     "--since @$(stat -c %.6Y /run/since)").stdout


def await_journal(guest, unit, text):
    guest.run(f"""
        id=$(systemctl show --value -p InvocationID {unit})
        until journalctl _SYSTEMD_INVOCATION_ID=$id | grep -q '{text}'; do sleep 0.3; done""")


def work(guest):
    """Gives each resident 0.3 s of CPU time, and makes 500 system calls."""
    guest.run(f"""
        for name in {' '.join(RESIDENTS)} python; do
            group=/sys/fs/cgroup/system.slice/$name.service
            used() {{ read -r _ microseconds <$group/cpu.stat; echo $microseconds; }}
            enough=$(($(used) + 300000))
            kill -CONT $(cat $group/cgroup.procs)
            until [ $(used) -gt $enough ]; do sleep 0.1; done
            kill -STOP $(cat $group/cgroup.procs)
        done
        syscalls 500""")


def calls(guest):
    events = guest.get("stats", match='{comm="syscalls"}')["events"]
    return sum(event["samples"] for event in events if event["name"] == SYSCALL_EVENT)


def what_arrived(guest):
    rows = guest.get("report", event="cpu-clock", by="dso,symbol", limit=0)["rows"]
    found = {row["dso"].split()[0] for row in rows if row["symbol"] == "heavy_work"}
    if any(row["symbol"].split()[0] == "hot" for row in rows):
        found.add("python")
    if any(row["symbol"] == "do_syscall_64" for row in rows):
        found.add("kernel")
    return found | {"tracepoints"} if calls(guest) == 500 else found


def survey(guest):
    """What the unit's agent can record and name."""
    guest.write(CONFIG, SETTINGS + CLOCK)
    if guest.run(f"systemctl start {AGENT}", status=None).status:
        return set()
    guest.write(CONFIG, SETTINGS + CLOCK + CALLS)
    if guest.run(f"systemctl reload {AGENT}", status=None).status == 0:
        await_journal(guest, AGENT, "reloaded the settings")
    work(guest)
    guest.run(f"systemctl stop {AGENT}")
    assert guest.unit(AGENT, "Result") == "success"
    return what_arrived(guest)


def drop_sys_admin(guest):
    guest.run(manual("echo kernel.perf_event_paranoid").replace("restart", "stop"))


def test_installing_starts_the_collector_alone(booted):
    assert booted.after_install == ["inactive", "active"]
    assert booted.paranoid == "3"


def test_units_are_ready_confined_and_capped(guest):
    guest.run(f"wget -q -O - {URL}/readyz; systemctl start {AGENT}")
    assert guest.unit(COLLECTOR, "StatusText") == f"listening on {URL}"
    assert guest.unit(AGENT, "StatusText").startswith("recording cpu-clock")
    sys_admin, sys_ptrace, dac_read_search, syslog, lease = (1 << n for n in (21, 19, 2, 34, 28))
    for name, capabilities, memory, cores in (
            (AGENT, sys_admin | sys_ptrace | dac_read_search | syslog | lease, 512 << 20, 1),
            (COLLECTOR, 0, 2 << 30, 4)):
        pid = guest.unit(name, "MainPID")
        status = dict(re.findall(r"(\w+):\t(\S+)", guest.run(f"cat /proc/{pid}/status").stdout))
        assert status["Uid"] == guest.run(f"id -u {name}").stdout.strip() != "0"
        assert int(status["CapEff"], 16) == int(status["CapBnd"], 16) == capabilities
        assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
        limits = guest.run(f"cd /sys/fs/cgroup/system.slice/{name}.service; cat memory.max cpu.max")
        assert limits.stdout == f"{memory}\n{cores}00000 100000\n"
        assert "Read-only" in guest.run(f"touch /proc/{pid}/root/etc/new", status=1).stderr
        assert guest.run(f"stat -c %a /var/lib/{name}").stdout == "700\n"


def test_agent_records_and_names_everything(guest):
    assert survey(guest) == EVERYTHING
    # For lines, the confined collector starts a process of its own.
    files = guest.get("report", event="cpu-clock", by="srcfile", match='{comm="private"}')["rows"]
    assert any(row["srcfile"].endswith("split.c") for row in files)
    assert not re.search("warning(?!.*(no answer in time|the rings keep))", journal(guest))


def test_it_does_without_sys_admin_at_level_2(guest):
    drop_sys_admin(guest)
    assert survey(guest) == EVERYTHING


@pytest.mark.parametrize("capability, lost", [
    ("SYS_ADMIN", EVERYTHING),
    ("SYS_PTRACE", {*RESIDENTS, "python"}),
    ("DAC_READ_SEARCH", {"private", "deleted", "tracepoints"}),
    ("SYSLOG", {"kernel"}),
    ("PERFMON", EVERYTHING),
    ("BPF", {"python"}),
    ("CHECKPOINT_RESTORE", {"deleted"}),
])
def test_no_capability_is_spare(guest, capability, lost):
    if capability in ("PERFMON", "BPF", "CHECKPOINT_RESTORE"):
        drop_sys_admin(guest)
    guest.write(f"{DROP_IN}/z.conf", f"[Service]\nAmbientCapabilities=~CAP_{capability}")
    guest.run("systemctl daemon-reload")
    assert EVERYTHING - survey(guest) == lost


def test_a_bad_file_fails_a_reload_and_a_start_without_a_loop(guest):
    guest.run(f"systemctl start {AGENT}")
    pid = guest.unit(AGENT, "MainPID")
    guest.write(CONFIG, SETTINGS + "[cpu]\nevent = cpu-clok")
    guest.run(f"systemctl reload {AGENT}", status=1)
    assert (guest.unit(AGENT, "MainPID"), guest.unit(AGENT, "SubState")) == (pid, "running")
    assert "cpu-clok" in journal(guest)
    guest.run(f"systemctl restart {AGENT}", status=1)
    assert guest.unit(AGENT, "SubState") == "failed"


def test_tls_and_tokens_as_the_manual_sets_them_up_and_a_reload(guest):
    guest.run(manual("cd /etc/perfleet").replace("collector.example.org", "localhost"))
    guest.write(CONFIG, SETTINGS.replace("http://127.0.0.1", "https://localhost")
                .replace("#token-file", "token-file").replace("#ca-file", "ca-file"))
    guest.run(f"""
        cd /etc/perfleet
        install -m 600 cert.pem ca.pem
        systemctl start {AGENT}
        syscalls 500
        systemctl stop {AGENT}
        echo 'read a-token-that-comes-later' >>tokens""")
    hosts = ("wget -O - --ca-certificate /etc/perfleet/cert.pem https://localhost:7171/api/v1/hosts"
             " --header 'Authorization: Bearer a-token-that-comes-later'")
    assert "401" in guest.run(hosts, status=None).stderr
    guest.run(f"systemctl reload {COLLECTOR}")
    await_journal(guest, COLLECTOR, "reloaded the certificate")
    assert '"chunks"' in guest.run(hosts).stdout


def test_a_killed_service_comes_back(guest):
    guest.run(f"""
        systemctl start {AGENT}
        for name in {AGENT} {COLLECTOR}; do
            systemctl kill --signal KILL $name
            until [ $(systemctl show --value -p NRestarts $name) = 1 ] &&
                systemctl is-active $name; do sleep 0.5; done
        done""")


def test_the_daemon_sets_agent_and_its_probes(guest, lab):
    """With its arguments, settings and capabilities, in namespaces like a pod's."""
    pod = manifests.Pod(manifests.kustomize(lab, "base"), "DaemonSet")
    settings = manifests.AGENT_SETTINGS.replace(manifests.SERVICE_URL, URL)
    guest.write(CONFIG, settings + CLOCK + CALLS)
    guest.write("/run/secrets/perfleet/agent-token", "unused")
    added = pod.container["securityContext"]["capabilities"]["add"]
    confined = "setpriv --no-new-privs --bounding-set=-all,+" + ",+".join(added).lower()
    startup, liveness = (f"{confined} {shlex.join(pod.container[probe]['exec']['command'])}"
                         for probe in ("startupProbe", "livenessProbe"))
    guest.run(liveness, status=1)
    arguments = shlex.join(pod.arguments(NODE_NAME="node-1"))
    guest.run(f"""
        {startup}
        systemd-run --unit perfleet-pod --service-type notify -p ProtectHome=yes \\
            unshare --cgroup --uts --ipc {confined} perfleet-agent {arguments}""")
    work(guest)
    guest.run(f"""
        {liveness}
        touch -d '1 hour ago' /var/lib/perfleet-agent/spool
        until {liveness}; do sleep 0.5; done
        systemctl kill --signal STOP perfleet-pod
        touch -d '1 hour ago' /var/lib/perfleet-agent/spool
        if {liveness}; then exit 1; fi
        systemctl stop perfleet-pod""")
    assert what_arrived(guest) == EVERYTHING
    rows = guest.get("report", by="host,cgroup", match='{comm="private"}')["rows"]
    assert [(row["host"], row["cgroup"]) for row in rows] == \
        [("node-1", "/system.slice/private.service")]


def test_an_upgrade_restarts_what_runs_and_a_removal_stops_it(guest):
    guest.write(CONFIG, SETTINGS + CALLS)
    guest.run(f"systemctl enable --now {AGENT}; syscalls 500")
    before = [guest.unit(name, "MainPID") for name in NAMES]
    guest.run(manual("install -d -o perfleet-collector"))
    guest.run("perfleet-collector --data /var/backups/perfleet/before-upgrade --verify")
    guest.run(upgrade_script("/root/*.deb"))
    assert not {"0", *before} & {guest.unit(name, "MainPID") for name in NAMES}
    guest.run(f"syscalls 500; dpkg --remove {AGENT} {COLLECTOR}")
    assert [guest.unit(name, "MainPID") for name in NAMES] == ["0", "0"]

    guest.run(f"dpkg --install /root/*.deb; systemctl restart {AGENT}; systemctl stop {AGENT}")
    assert calls(guest) == 1000
