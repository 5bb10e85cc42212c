"""A whole host's CPU time beside /proc/stat, on a CPU that idles, computes and serves softirqs.

The recordings follow frame pointers, since under emulation a walk can take longer than a tick.
"""

import pytest

from harness.guest import URL, Guest

pytestmark = pytest.mark.slow

# /proc/stat counts timer ticks, so it misses the softirqs of a CPU that has stopped them.
PARAMETERS = "nohz=off"
# Near those ticks' 250 Hz, so that a guest that is held up misses as many of either.
FREQUENCY = 241

NO_KALLSYMS = ("/usr/bin/setpriv --reuid 65534 --regid 65534 --clear-groups"
               " --inh-caps +perfmon --ambient-caps +perfmon")
NAMESPACE = "unshare --pid --fork --mount-proc"
GROUP = "-e {cpu-clock,page-faults}:S"
# The packets of ping are steered to CPU 1, which has no task then.
WORK = """
    sleep 1
    taskset 2 split 0.7 >/dev/null
    ping -q -A -s 60000 -w 2 127.0.0.1 >/dev/null || true"""


@pytest.fixture(scope="module")
def guest(module_lab):
    """Its own work stays on CPU 0."""
    guest = Guest(module_lab, PARAMETERS)
    guest.run("""
        for task in 1 $(ls /proc/$(pidof perfleet-collector)/task); do
            taskset -p 1 $task
        done
        echo 2 >/proc/sys/kernel/perf_event_paranoid
        echo 2 >/sys/class/net/lo/queues/rx-0/rps_cpus
        mount -t cgroup2 none /sys/fs/cgroup
        mkfifo -m 666 /tmp/gate""")
    return guest


class Recording:
    """Of a script, with the seconds that /proc/stat gives CPU 1 meanwhile."""

    def __init__(self, guest, host, options, wrapper="", script=WORK):
        self.guest, self.host = guest, host
        before, after = guest.run(f"""
            {wrapper} perfleet-agent record --collector {URL} --host {host} --spool /tmp/{host} \\
                -F {FREQUENCY} --call-graph fp {options} \\
                -- sh -c 'read line </tmp/gate' 2>/tmp/{host}.log &
            trap 'cat /tmp/{host}.log >&2' EXIT
            until grep -qs ': recording ' /tmp/{host}.log; do kill -0 $!; sleep 0.1; done
            echo $(grep cpu1 /proc/stat) $(cat /proc/uptime)
            {script}
            echo $(grep cpu1 /proc/stat) $(cat /proc/uptime)
            echo >/tmp/gate
            wait $!""").stdout.splitlines()
        user, nice, system, self.idle, _, irq, softirq = (
            (int(late) - int(early)) / 100
            for early, late in zip(before.split()[1:8], after.split()[1:8]))
        self.tasks, self.interrupts = user + nice + system, irq + softirq
        self.elapsed = float(after.split()[-2]) - float(before.split()[-2])

    def get(self, path, **query):
        return self.guest.get(path, host=self.host, **query)

    def seconds(self, match=""):
        return self.get("report", by="cpu", match=f'cpu="1",{match}')["period"] / 1e9

    def check_total(self, least):
        """Ticks that the guest missed, and the work that each tick brings, are in no column."""
        assert reaches(self.seconds(), least)
        assert self.seconds() < self.elapsed - 0.75 * self.idle


def reaches(seconds, expected):
    return seconds > 0.5 * expected - 0.05


def test_idle_ticks_are_counted_but_neither_stored_nor_lost(guest):
    idle = Recording(guest, "idle", "-a", script="sleep 2")
    idle.check_total(0)
    assert idle.get("hosts")["hosts"][0]["status"]["idle_ticks"] > idle.idle * FREQUENCY / 2
    report = idle.get("report", by="symbol", limit=0)
    assert report["loss"]["share"] == report["loss"]["unsampled_ns"] == 0
    assert not [row for row in report["rows"] if row["samples"] and "halt" in row["symbol"]]


@pytest.mark.parametrize("host, options, wrapper", [
    ("dwarf", "--cgroup / -e task-clock --call-graph dwarf", ""),
    ("nameless", f"-a {GROUP} --call-graph none", NO_KALLSYMS)], ids=["dwarf", "nameless"])
def test_cpu_time_is_that_of_tasks_and_of_interrupts(guest, host, options, wrapper):
    recording = Recording(guest, host, options, wrapper)
    recording.check_total(recording.tasks + recording.interrupts)
    assert reaches(recording.seconds('pid!="0"'), recording.tasks)
    assert reaches(recording.seconds('pid="0"'), recording.interrupts)
    assert recording.get("timeline")["idle_samples"] == 0


def test_tasks_outside_the_pid_namespace_are_no_idling(guest):
    recording = Recording(guest, "namespace", "-a --call-graph none", NAMESPACE)
    recording.check_total(recording.tasks + recording.interrupts)
    assert recording.get("report", focus="^net_rx_action$|^csum_partial")["samples"]
    rows = recording.get("report", by="dso,symbol", limit=0)["rows"]
    assert rows and all(row["self"] == row["total"] for row in rows), "no callers were asked for"


def test_pid_namespace_without_kallsyms_counts_tasks_alone(guest):
    recording = Recording(guest, "blind", f"-a {GROUP}", f"{NAMESPACE} {NO_KALLSYMS}")
    recording.check_total(recording.tasks)
