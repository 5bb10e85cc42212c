"""The agent with no more rights than the unit, the DaemonSet and the manual give it."""

import re
import subprocess
from pathlib import Path

import pytest

from harness import AGENT, ROOT, wait_until, workload
from harness.manifests import Pod, kustomize
from harness.runtimes import functions, read_profile

pytestmark = pytest.mark.slow

PARANOID = Path("/proc/sys/kernel/perf_event_paranoid")
UNIT = ROOT / "deploy/systemd/perfleet-agent.service"


def capabilities_in(name, pattern):
    text = (ROOT / name).read_text()
    return {word.removeprefix("CAP_") for found in re.findall(pattern, text, re.MULTILINE)
            for word in found.split()}


def container_capabilities():
    return capabilities_in("docs/guide/install.md", r"--cap-add (\w+)")


def unit_capabilities(name="perfleet-agent.service"):
    return capabilities_in(f"deploy/systemd/{name}", r"^AmbientCapabilities=(.*)")


def only(capabilities):
    """As setpriv takes them."""
    if "SYS_ADMIN" not in capabilities and int(PARANOID.read_text()) > 2:
        pytest.skip("needs kernel.perf_event_paranoid at 2 or less")
    return ",".join(["-all", *(f"+{name.lower()}" for name in capabilities)])


def test_the_daemon_set_and_the_manual_have_the_units_capabilities_and_perfmon(lab):
    context = Pod(kustomize(lab, "base"), "DaemonSet").container["securityContext"]
    assert set(context["capabilities"]["add"]) == container_capabilities() == {
        *unit_capabilities(), "IPC_LOCK", "PERFMON"}


@pytest.mark.parametrize("granted", [
    container_capabilities(), container_capabilities() - {"PERFMON"},
    unit_capabilities("without-sys-admin.conf")], ids=["container", "old runtime", "drop-in"])
def test_the_documented_capabilities_allow_what_root_may_record(root, processes, granted):
    def allowed(*wrapper):
        output = processes.run([*wrapper, AGENT, "check"]).stdout
        return [line for line in output.splitlines() if line.endswith(" yes")]

    expected = [line for line in allowed()
                if "SYS_ADMIN" in granted or not line.startswith("probes")]
    assert expected == allowed("setpriv", "--inh-caps=-all", f"--bounding-set={only(granted)}")


def test_a_seccomp_profile_that_hides_perf_events_gets_the_cure(processes):
    refused = processes.run(workload("forbid_perf", "--absent", AGENT, "check"), status=1)
    assert "CAP_SYS_ADMIN and CAP_PERFMON" in refused.stderr


def record_python(lab, user, granted, uid, *wrapper):
    """Records a Python that another user has started before. Gives the share of the samples that
    have its functions, and the agent's log."""
    script = user.copy(ROOT / "tests/workloads/cpython/steady.py")
    tenant = lab.processes.start(["/usr/bin/python3", script, 60], **user.options)
    spool, collector, rights = lab.new_directory("spool"), lab.collector(), only(granted)
    lab.processes.run(["chown", uid, spool])
    agent = lab.processes.start([
        *wrapper, "setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", "--no-new-privs",
        f"--inh-caps={rights}", f"--ambient-caps={rights}", f"--bounding-set={rights}",
        AGENT, "record", "--spool", spool, "--collector", collector.url, "-F", 499,
        "--chunk-seconds", 0.3, "-p", tenant.pid])
    wait_until(lambda: collector.samples() >= 400, "400 samples")
    tenant.kill()
    agent.wait()
    return read_profile(collector).share(lambda stack: "work" in functions(stack)), agent.stderr


SERVICE_USER = 7172


@pytest.mark.parametrize("granted, uid", [
    (container_capabilities(), 0), (unit_capabilities("without-sys-admin.conf"), SERVICE_USER)],
    ids=["container", "drop-in"])
def test_they_name_the_functions_of_another_users_python(root, lab, user, granted, uid):
    share, log = record_python(lab, user, granted, uid)
    assert share > 0.6 and "warning" not in log, log


def test_without_sys_ptrace_the_agent_says_so(root, lab, user):
    share, log = record_python(lab, user, unit_capabilities() - {"SYS_PTRACE"}, SERVICE_USER)
    assert share == 0 and "CAP_SYS_PTRACE" in log, log


def system_calls(name):
    if not name.startswith("@"):
        return {name}
    listing = subprocess.check_output(["systemd-analyze", "syscall-filter", name], text=True)
    return set().union(*map(system_calls, re.findall(r"^ +([@\w-]+)$", listing, re.MULTILINE)))


def allowed_system_calls():
    allowed = set()
    for denies, names in re.findall(r"^SystemCallFilter=(~?)(.*)", UNIT.read_text(), re.MULTILINE):
        listed = set().union(*map(system_calls, names.split()))
        allowed = allowed - listed if denies else allowed | listed
    return allowed


def test_the_unit_allows_every_system_call_that_naming_python_takes(root, lab, user):
    trace = lab.directory / "trace"
    share, log = record_python(lab, user, unit_capabilities(), SERVICE_USER,
                               "strace", "--follow-forks", "--quiet=all", "--output", trace,
                               "--env", "LSAN_OPTIONS=detect_leaks=0")  # it cannot be traced
    assert share > 0.6 and "warning" not in log, log
    _, of_agent = trace.read_text(errors="replace").split(f'execve("{AGENT}"')
    made = set(re.findall(r"^\d+ +(\w+)\(", of_agent, re.MULTILINE))
    assert {"bpf", "pidfd_open", "process_vm_readv"} <= made <= allowed_system_calls()
