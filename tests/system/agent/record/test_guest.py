"""Whole-host recording, CPU hotplug, privileges and limits, in one boot of Debian's 6.1 kernel."""

import json
import re

import pytest

from harness import SYSCALL_EVENT
from harness.guest import URL, Guest

pytestmark = pytest.mark.slow

NOBODY = "/usr/bin/setpriv --reuid 65534 --regid 65534 --clear-groups"
PERFMON = f"{NOBODY} --inh-caps +perfmon --ambient-caps +perfmon"
PARANOID = "/proc/sys/kernel/perf_event_paranoid"
MAX_RATE = "/proc/sys/kernel/perf_event_max_sample_rate"
CPU1 = "/sys/devices/system/cpu/cpu1/online"


class Host:
    """The guest under a host name that one test has to itself."""

    def __init__(self, guest, name):
        self.guest = guest
        self.name = name
        self.run = guest.run
        self.agent = f"perfleet-agent record --collector {URL} --host {name} --spool /tmp/{name}"

    def command(self, options, wrapper):
        """Root follows frame pointers unless told otherwise: emulated and under the sanitizers,
        loading the BPF programs takes seconds. test_walk_guest.py has the default."""
        return f"{wrapper} {self.agent} {'' if wrapper else '--call-graph fp'} {options}"

    def record(self, options, wrapper="", status=0):
        return self.run(self.command(options, wrapper), status)

    def record_during(self, options, script, wrapper=""):
        """The script may call: await CONDITION"""
        log = f"/tmp/{self.name}.log"
        return self.run(f"""
            {self.command(options, wrapper)} 2>{log} &
            agent=$!
            trap 'cat {log} >&2' EXIT
            await() {{ until eval "$1"; do kill -0 $agent; sleep 0.1; done; }}
            await 'grep -qs ": recording " {log}'
            {script}
            kill $agent
            wait $agent""")

    def get(self, path, **query):
        return self.guest.get(path, host=self.name, **query)

    def rows(self, by, **query):
        """The rows of a report, callers too, by their key."""
        rows = self.get("report", by=by, limit=0, **query)["rows"]
        return {tuple(row[key] for key in by.split(",")): row for row in rows}

    def sees_kernel(self):
        return any(dso.startswith("[kernel") for dso, in self.rows("dso"))


@pytest.fixture(scope="module")
def guest(module_lab):
    return Guest(module_lab)


@pytest.fixture
def host(guest, request):
    guest.run(f"echo 2 >{PARANOID}; echo 1 >{CPU1}; echo 100000 >{MAX_RATE}")
    return Host(guest, re.sub(r"\W", "-", request.node.name).strip("-")[-60:])


def test_whole_host_names_old_processes_the_kernel_and_a_module(host):
    old = host.run("""
        insmod /brd.ko rd_nr=1
        split 1000 >/dev/null 2>&1 &
        until grep -q split /proc/$!/comm; do sleep 0.1; done
        echo $!""").stdout.strip()
    host.record_during("-a -F 199", f"""
        for i in $(seq 20); do dd if=/dev/zero of=/dev/ram0 bs=64k count=64 conv=fsync 2>&-; done
        syscalls 500000
        kill {old}""")
    rows = host.rows("comm,dso,symbol")
    assert ("split", "split", "heavy_work") in rows
    assert ("syscalls", "[kernel.kallsyms]", "do_syscall_64") in rows
    assert ("dd", "[brd]", "brd_submit_bio") in rows


def test_module_that_is_loaded_during_a_chunk(host):
    host.run("! grep -q ^brd /proc/modules || rmmod brd")
    host.record_during("-a -F 499 --chunk-seconds 600", """
        insmod /brd.ko rd_nr=1
        for i in $(seq 8); do dd if=/dev/zero of=/dev/ram0 bs=64k count=64 conv=fsync 2>&-; done
        """)
    assert ("dd", "[brd]", "brd_submit_bio") in host.rows("comm,dso,symbol")


def test_whole_host_knows_cgroups_that_were_gone_before_it_read_of_them(host):
    host.run("""
        mount -t cgroup2 none /sys/fs/cgroup
        cd /sys/fs/cgroup
        echo +pids >cgroup.subtree_control # which turns perf_event on too
        mkdir old.service""")
    host.record_during(f"-a -e {SYSCALL_EVENT}", """
        kill -STOP $agent
        cd /sys/fs/cgroup
        mkdir new.service
        sh -c 'echo $$ >old.service/cgroup.procs; exec syscalls 3'
        sh -c 'echo $$ >new.service/cgroup.procs; exec syscalls 5'
        rmdir old.service new.service
        kill -CONT $agent""")
    assert {unit: row["samples"] for (unit,), row in host.rows("unit").items()} == {
        "old.service": 3, "new.service": 5}


def test_a_burst_on_the_whole_host_comes_and_goes(host):
    """The default budget may lower the speed, since emulated samples are slow."""
    order = json.dumps({"host": [host.name], "seconds": 3600, "groups": [{"frequency": 299}]})
    log = f"/tmp/{host.name}.log"
    host.record_during("-a -F 49", rf"""
        echo '{order}' >/tmp/order
        await 'wget -q -O /tmp/burst --post-data "$(cat /tmp/order)" {URL}/api/v1/bursts'
        await 'grep -q ") records " {log}'
        split 0.2 >/dev/null
        id=$(sed -n 's/.* burst \([0-9a-f]*\) .*/\1/p' {log} | head -1)
        printf 'DELETE /api/v1/bursts/%s HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n' $id |
            nc 127.0.0.1 7171
        await 'grep -q "has ended" {log}'
        split 0.2 >/dev/null""")
    burst, = host.get("bursts")["bursts"]
    row, = host.guest.get(f"bursts/{burst['id']}")["hosts"]
    assert row["state"] == "done"

    def hertz(**times):
        clock, = host.get("stats", match='comm="split"', **times)["events"]
        return round(1e9 * clock["samples"] / clock["period"])

    during = hertz(to=row["ended"])
    assert during == 299 or (49 <= during < 299 and "--cpu-budget 2%" in row["reason"])
    assert hertz(**{"from": row["ended"]}) == 49


def test_cpus_go_offline_and_come_online(host):
    """CPU 1 is offline at the start, and later leaves and comes back between two looks at it."""
    host.run(f"echo 0 >{CPU1}")
    stats = f"{URL}/api/v1/stats?host={host.name}&match=%7Bcomm=%22probe$1%22%7D"
    host.record_during(f"-a --chunk-seconds 0.3 -e {SYSCALL_EVENT}", f"""
        await_cpu1() {{
            cp /usr/bin/syscalls /tmp/probe$1
            probe="taskset 2 /tmp/probe$1 1; wget -q -O - '{stats}'"
            await '(eval "$probe") | grep -q "samples.: *[1-9]"'
        }}
        taskset 1 syscalls 100
        echo 1 >{CPU1}; await_cpu1 1
        taskset 2 syscalls 20
        echo 0 >{CPU1}
        taskset 1 syscalls 100
        echo 1 >{CPU1}; await_cpu1 2
        taskset 2 syscalls 20
        echo 0 >{CPU1}; echo 1 >{CPU1}; await_cpu1 3
        taskset 2 syscalls 20""")
    rows = host.rows("cpu", match='{comm="syscalls"}')
    assert {int(cpu): row["samples"] for (cpu,), row in rows.items()} == {0: 200, 1: 60}


def test_a_cpu_that_is_added_is_recorded_and_the_others_go_on_exactly(host):
    """The agent starts on a machine that seems to have CPU 0 alone."""
    present = "/sys/devices/system/cpu/present"
    host.run(f"echo 0 >{CPU1}; echo 0 >/tmp/present; mount -o bind /tmp/present {present}")
    hosts = f"{URL}/api/v1/hosts?host={host.name}"
    host.record_during(f"-a --call-graph auto --chunk-seconds 0.3 -e {SYSCALL_EVENT}", f"""
        taskset 1 syscalls 1500 1 0.001 &
        steady=$!
        umount {present}; echo 1 >{CPU1}
        await 'wget -q -O - {hosts} | grep -q "streams.: *2"'
        cp /usr/bin/syscalls /tmp/probe
        probe="taskset 2 /tmp/probe 1; wget -q -O - '{URL}/api/v1/report?host={host.name}&by=cpu'"
        await '(eval "$probe") | grep -q "cpu.: *1"'
        taskset 2 syscalls 20
        wait $steady""")
    rows = host.rows("cpu", match='{comm="syscalls"}')
    assert {int(cpu): row["samples"] for (cpu,), row in rows.items()} == {0: 1500, 1: 20}


def test_samples_on_both_sides_of_a_suspend_keep_their_times(host):
    """The agent ends a chunk once it has noticed the suspend."""
    report = f"{URL}/api/v1/report?host={host.name}"
    marks = host.record_during(f"-a --chunk-seconds 600 -e {SYSCALL_EVENT}", f"""
        date +%s; syscalls 30; date +%s
        echo +4 >/sys/class/rtc/rtc0/wakealarm; echo mem >/sys/power/state
        await 'wget -q -O - {report} | grep -q "samples.: *30"'
        date +%s; taskset 2 syscalls 50; date +%s""").stdout.split()
    start, asleep, awake, end = map(int, marks)
    assert awake > asleep + 1
    for first, last, calls in ((start, asleep, 30), (awake, end, 50)):
        assert host.get("report", **{"from": first, "to": last + 1})["samples"] == calls


@pytest.mark.parametrize("level, kernel", [(-1, True), (0, True), (1, True), (2, False)])
def test_user_records_a_command(host, level, kernel):
    host.run(f"echo {level} >{PARANOID}")
    host.record("-F 199 -- sh -c 'split 0.2; syscalls 200000'", NOBODY)
    assert ("heavy_work",) in host.rows("symbol")
    assert host.sees_kernel() == kernel


def test_user_is_told_the_setting_at_debians_default(host):
    host.run(f"echo 3 >{PARANOID}")
    assert "kernel.perf_event_paranoid=2" in host.record("-- split 0.1", NOBODY, status=1).stderr
    check = host.run(f"{NOBODY} perfleet-agent check", status=None)
    assert "perf_event_paranoid" in check.stdout


def test_user_records_the_whole_host_only_at_level_0(host):
    host.run(f"echo 1 >{PARANOID}")
    refused = host.record("-a --duration 0.1", NOBODY, status=1)
    assert re.search(r"perf_event_paranoid=(0|-1)", refused.stderr)
    host.run(f"echo 0 >{PARANOID}")
    host.record_during("-a -F 199", "split 0.3", NOBODY)
    assert ("split",) in host.rows("comm")


def test_cap_perfmon_alone_records_the_whole_host(host):
    host.record_during("-a -F 199", "split 0.3; syscalls 200000", PERFMON)
    assert ("split",) in host.rows("comm") and host.sees_kernel()


def test_descriptor_limit_is_raised_or_named(host):
    pid = host.run("""
        mkfifo /tmp/gate
        syscalls --gate 10 40 <>/tmp/gate >/tmp/ready 2>&1 &
        until grep -qs ready /tmp/ready; do sleep 0.1; done
        echo $!""").stdout.strip()
    options = f"-e {SYSCALL_EVENT} -p {pid}"
    refused = host.record(f"{options} --duration 0.1", "prlimit --nofile=40:40", status=1)
    assert re.search(r"ulimit -n|NOFILE", refused.stderr)

    host.run(f"""
        prlimit --nofile=40:4096 {host.agent} {options} 2>/tmp/log &
        until grep -qs ': recording ' /tmp/log; do kill -0 $!; sleep 0.1; done
        echo >/tmp/gate
        wait $!""")
    assert [row["samples"] for row in host.rows("tid").values()] == [10] * 40


def test_rings_shrink_to_the_locked_memory_limit(host):
    limited = f"prlimit --memlock=0 {NOBODY}"
    setting = "/proc/sys/kernel/perf_event_mlock_kb"
    try:
        host.run(f"echo 48 >{setting}")
        host.record("-- split 0.3", limited)
        host.run(f"echo 0 >{setting}")
        refused = host.record("-- split 0.1", limited, status=1)
    finally:
        host.run(f"echo 516 >{setting}")
    assert ("heavy_work",) in host.rows("symbol")
    assert "perf_event_mlock_kb" in refused.stderr


def test_frequency_is_lowered_to_the_kernels_maximum(host):
    host.run(f"echo 250 >{MAX_RATE}")
    result = host.record("-F 5000 -- split 0.3")
    assert re.search(r"5000.*250|250.*5000", result.stderr)
    [event] = host.get("stats")["events"]
    assert event["speed"] == {"frequency": 250} and event["samples"] > 0


def test_deferred_callchains_fall_back_to_ordinary_ones(host):
    assert "defer" in host.record("--defer-callchains -- split 0.3").stderr
    assert ("run_split",) in host.rows("symbol")


def test_short_and_set_user_id_tasks_on_a_cpu_that_came_online(host):
    """Debian's kernel keeps a task's counters in other fields than later ones do."""
    assert re.search(r"set-user-id tasks +yes", host.run("perfleet-agent check").stdout)
    host.run(f"""
        echo 3 >{PARANOID}; echo 0 >{CPU1}
        cp /usr/bin/split /tmp/other-user; chown 12345 /tmp/other-user; chmod 4755 /tmp/other-user
        mkfifo /tmp/go""")
    loop = "for i in $(seq 60); do split 0.02; done; /tmp/other-user 1; times >/tmp/times"
    host.record_during(f"-F 19 --chunk-seconds 0.5 -- sh -c 'read go </tmp/go; taskset 2 sh -c "
                       f"\"$0\"; exec sleep 600' '{loop}'", f"""
        echo 1 >{CPU1}; sleep 1; echo >/tmp/go
        await 'test -s /tmp/times'""")
    times = re.findall(r"(\d+)m\s*([\d.]+)s", host.run("cat /tmp/times").stdout)
    truth = sum(60 * int(minutes) + float(seconds) for minutes, seconds in times)
    report = host.get("report")
    assert report["period"] / 1e9 == pytest.approx(truth, rel=0.35)
    assert report["loss"]["unsampled_ns"] == 0
    assert {("split", "heavy_work"), ("other-user", "heavy_work")} <= set(host.rows("comm,symbol"))


def test_throttling_in_another_process_tells_nothing_of_it(host):
    """A CPU's counter is throttled whoever runs, and the filter has no say in that."""
    quiet, busy = host.run(f"""
        cp /usr/bin/split /tmp/bystander; /tmp/bystander 600 >/dev/null 2>&1 & busy=$!
        sleep 600 >/dev/null 2>&1 & quiet=$!
        trap "echo $(cat {MAX_RATE}) >{MAX_RATE}; kill $busy $quiet" EXIT
        echo 250 >{MAX_RATE}
        for pid in $quiet $busy; do
            perfleet-agent record --spool /tmp/throttled-$pid -c 500000 --duration 1 -p $pid
            for chunk in $(find /tmp/throttled-$pid -name '*.lz4'); do
                perfleet-agent dump $chunk | grep -E '^(COMM|MMAP2|THROTTLE) '
            done
            echo ===
        done""").stdout.split("===")[:2]
    assert "bystander" not in quiet
    assert "THROTTLE" not in quiet
    assert "THROTTLE" in busy
