"""JIT code, from a workload whose threads bear the name of the function that they run."""

import os
import re
import signal
import socket
import struct
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import crafted, machine, wait_until, workload
from harness.downloads import Download, exact_rows
from harness.elf import PID_REUSER, build_c

pytestmark = pytest.mark.slow

FAST = ("-e", "cpu-clock", "-F", 2000)
LIVE = (*FAST, "--chunk-seconds", 0.1)
CODE = 0x20000000
REPLACES = "load 0 first run 0 60 load 0 second run 0 60 load 0 third run 0 60"


def jit(script):
    return workload("jit", *script.split())


def map_of(pid):
    return Path(f"/tmp/perf-{pid}.map")


def names(collector, **query):
    """Samples in JIT code by the right name and the given one, which is None for an address."""
    found = Counter()
    for row in collector.report(by="comm,dso,symbol", **query)["rows"]:
        if row["samples"] and row["dso"] in ("[jit]", "[anon]"):
            found[row["comm"], None if "+0x" in row["symbol"] else row["symbol"]] += row["samples"]
    return found


def right(*functions):
    return {(name, name) for name in functions}


def stored_bytes(collector):
    return b"".join(file.read_bytes() for file in collector.objects("symbols"))


class Runtime:
    """The workload at its gate, in a directory of its own."""

    def __init__(self, lab, script, program=None, **options):
        self.directory = options.setdefault("cwd", lab.new_directory("jit"))
        argv = jit(script)
        self.process = lab.processes.start_gated([program or argv[0], *argv[1:]], **options)
        self.map = map_of(self.process.pid)
        self.waits = 0
        lab.callback(self.map.unlink, missing_ok=True)

    def attach(self, agent, collector, *args):
        self.recorder = agent.start_recording(*(args or LIVE), "-p", self.process.pid, to=collector)
        return self

    def step(self):
        """Runs to the next wait."""
        self.waits += 1
        self.process.open_gate().wait_for(f"^waiting {self.waits}$", "stdout")
        return self

    def finish(self):
        self.process.open_gate().wait()
        return self.recorder.wait()

    @contextmanager
    def unwatched(self):
        """The agent learns only afterwards what happens meanwhile."""
        self.recorder.freeze()
        yield self
        self.recorder.signal(signal.SIGCONT)


def catch_up(collector):
    """Waits until the agent has dealt with everything up to now."""
    for _ in range(2):  # the second time for the names, which follow a cut
        now = collector.get("span").json()["now"]
        wait_until(lambda: (collector.get("span").json()["to"] or "") > now, "further chunks")
    wait_until(lambda: not any(host["missing_chunks"] for host in collector.hosts().values()),
               "the chunks that those have overtaken")


@pytest.mark.parametrize("log", ["dump", "counter-dump"])
def test_jitdump_names_code_by_its_time(lab, agent, collector, log):
    script = f"{log} {REPLACES} move 0 1 load 0 fourth run 1 60 run 0 60 move 1 0 run 0 60"
    Runtime(lab, script).attach(agent, collector, *FAST).finish()
    assert set(names(collector)) == right("first", "second", "third", "fourth")

    # As callers too.
    lines = collector.get("export/folded").text.splitlines()
    callers = {found.groups() for line in lines
               if (found := re.match(r"(\w+);.*;(\w+);called_back \d+", line))}
    assert right("first", "third") <= callers and all(
        caller in (comm, "run") for comm, caller in callers)

    before = exact_rows(collector)
    download = Download(lab, collector)
    assert download.rows() == download.api_rows()
    assert names(download.imported()) == names(collector)
    collector.compact()
    assert exact_rows(collector) == before


def test_stacks_that_the_agent_unwinds(lab, agent, collector):
    Runtime(lab, f"dump {REPLACES}").attach(agent, collector, "-e", "cpu-clock", "-F", 500,
                                            "--call-graph", "dwarf").finish()
    assert set(names(collector)) == right("first", "second", "third")
    assert re.search(r"^second;_start;.*;run;second \d+$", collector.get("export/folded").text,
                     re.MULTILINE)


def test_code_that_is_replaced_all_the_time(lab, agent, collector):
    # With frame pointers the whole run fits into a ring, so no change of name is lost.
    Runtime(lab, "dump churn 700 1").attach(agent, collector, *FAST, "--call-graph", "fp").finish()
    found = names(collector)
    assert all(comm == name for comm, name in found) and len(found) > 500
    assert len(collector.objects("symbols")) < 20
    download = Download(lab, collector)
    assert download.rows() == download.api_rows()


def test_perf_map_names_code_by_when_its_lines_came(lab, agent, collector):
    runtime = Runtime(lab, "map load 0 first run 0 60 wait load 0 second wait run 0 60 wait "
                           "churn 20 5 wait run 0 20").attach(agent, collector)
    for _ in range(4):
        runtime.step()
        catch_up(collector)
    runtime.finish()
    found = names(collector)
    assert {key for key in found if key[0] in ("first", "second")} == right("first", "second")
    # Lines have no times, so what came and went between two looks at the map has no name.
    assert all(name in (comm, None) for comm, name in found) and found["turn_19", "turn_19"]


@pytest.mark.parametrize("log", ["map", "dump"])
def test_names_that_come_after_their_samples(lab, agent, collector, log):
    runtime = Runtime(lab, f"{log} hold load 0 first load 1 second run 0 40 run 1 40 wait "
                           "flush wait").attach(agent, collector).step()
    catch_up(collector)
    assert set(names(collector)) == {("first", None), ("second", None)}
    collector.compact()
    runtime.step()
    wait_until(lambda: set(names(collector)) == right("first", "second"), "the names")
    runtime.finish()


def test_name_is_withdrawn_when_a_late_record_shows_it_wrong(lab, agent, collector):
    runtime = Runtime(lab, "dump load 0 first load 1 other run 0 40 run 1 40 hold load 0 second "
                           "run 0 40 wait flush wait run 0 40").attach(agent, collector).step()
    wait_until(lambda: names(collector)["second", "first"], "the outdated name")
    runtime.step()
    catch_up(collector)
    runtime.finish()
    assert set(names(collector)) == {("first", None), ("second", None), *right("second", "other")}


def test_map_that_is_written_anew(lab, agent, collector):
    runtime = Runtime(lab, "load 0 first load 1 stays run 0 40 run 1 40 wait snapshot wait "
                           "run 1 40 load 0 second load 2 third run 0 40 run 2 40 wait "
                           "snapshot").attach(agent, collector)
    for _ in range(3):
        runtime.step()
        catch_up(collector)
    runtime.finish()
    # Between the two, slot 0 held either function.
    assert set(names(collector)) == {("second", None), *right("first", "stays", "third")}


def test_names_wait_in_the_spool_and_outlive_a_reload(lab, agent, collector):
    config = lab.directory / "agent.ini"
    config.write_text("")
    runtime = Runtime(lab, "load 0 first run 0 60 wait snapshot")
    runtime.attach(agent, None, *LIVE, "--config", config).step()
    runtime.recorder.signal(signal.SIGHUP)
    runtime.recorder.wait_for("reloaded")
    runtime.finish()
    agent.flush(collector)
    assert set(names(collector)) == right("first")


def test_only_sampled_names_leave_the_host(lab, agent, collector):
    runtime = Runtime(lab, "map load 0 early fill 100000 load 1 late wait run 0 40 run 1 40")
    runtime.step().attach(agent, collector).finish()
    assert set(names(collector)) == right("early", "late")
    assert b"never_runs" not in stored_bytes(collector)


@pytest.mark.parametrize("read", ["while it runs", "after its end"])
def test_map_that_takes_long_to_read_gives_a_warning_and_no_old_names(lab, agent, collector, read):
    runtime = Runtime(lab, "map load 0 old fill 600000 load 0 new wait run 0 40 wait")
    runtime.step().attach(agent, collector)
    if read == "while it runs":
        runtime.step().recorder.wait_for("until the reading has caught up")
        runtime.finish()
    else:
        with runtime.unwatched():
            runtime.step().process.open_gate().wait()
    assert runtime.recorder.wait().stderr.count("no names until the reading has caught up") == 1
    assert set() < set(names(collector)) <= {("new", None), ("new", "new")}


def test_last_lines_that_a_successor_overwrote_leave_no_old_names(lab, agent, collector):
    runtime = Runtime(lab, "map load 0 old load 1 other run 0 40 run 1 40 wait "
                           "load 0 new run 0 40")
    runtime.attach(agent, collector).step()
    catch_up(collector)
    with runtime.unwatched():
        runtime.process.open_gate().wait()
        runtime.map.write_text(f"{CODE:x} 100 successors\n")
        os.utime(runtime.map, (time.time() + 1,) * 2)
    runtime.recorder.wait()
    assert set(names(collector)) == {("old", None), ("new", None), ("other", "other")}


def test_map_of_a_later_program_is_not_used(lab, agent, collector):
    runtime = Runtime(lab, f"load 0 first run 0 40 exec {jit('')[0]} "
                           "map load 0 second run 0 40 wait").attach(agent, collector)
    with runtime.unwatched():
        runtime.step()
    catch_up(collector)
    runtime.finish()
    assert set(names(collector)) == {("first", None), ("second", "second")}


def test_map_of_an_earlier_program_is_not_used(lab, agent, collector):
    runtime = Runtime(lab, f"load 0 first run 0 40 map load 1 old wait exec {jit('')[0]} "
                           "load 1 second run 1 40")
    runtime.map.write_text(f"{CODE:x} 100 stale\n")
    os.utime(runtime.map, (time.time() - 60,) * 2)
    runtime.attach(agent, collector).step()
    catch_up(collector)
    runtime.finish()
    assert set(names(collector)) == {("first", None), ("second", None)}


@pytest.mark.parametrize("log", ["", "map", "dump"])
def test_child_gets_no_names_from_the_jitdump_that_it_inherited(lab, agent, collector, log):
    runtime = Runtime(lab, f"dump load 0 parents fork wait {log} load 0 own run 0 60 wait").step()
    child = int(runtime.process.wait_for(r"^child (\d+)$", "stdout")[1])
    lab.callback(map_of(child).unlink, missing_ok=True)
    runtime.recorder = agent.start_recording(*LIVE, "-p", child, to=collector)
    runtime.step().finish()
    assert set(names(collector)) == {("own", "own" if log else None)}


def container(script, *flags):
    """Process 1 of a pid namespace, with a /tmp of its own, which ends with it."""
    machine.require_root("namespaces")
    return ["unshare", "--mount", "--pid", "--fork", *flags, "sh", "-c",
            'exec 3<"$0" && mount -t tmpfs none /tmp && cd /tmp && exec /proc/self/fd/3 "$@"',
            *jit(script)]


def run_container(agent, collector, script, *flags):
    recorder = agent.start_recording(*LIVE, to=collector, command=container(script, *flags),
                                     stdin=subprocess.PIPE)
    recorder.wait_for("waiting 1", "stdout")
    catch_up(collector)
    recorder.open_gate().wait()


@pytest.mark.parametrize("script", ["dump wait " + REPLACES, "wait load 0 first load 1 second "
                                    "load 2 third run 0 40 run 1 40 run 2 40 snapshot"])
def test_container_with_its_own_pids_files_and_clock(agent, collector, script):
    run_container(agent, collector, script, "--time", "--monotonic", "86400")
    assert set(names(collector)) == right("first", "second", "third")


def test_two_hosts_with_the_same_pid_and_addresses(lab, collector):
    for host in ("alpha", "beta"):
        # The agent is inside, so that both record a process of the same number.
        agent = lab.agent(host)
        machine.require_root("namespaces")
        recorder = lab.processes.start(
            ["unshare", "--pid", "--fork", "--mount-proc", agent.program, "record", "--host", host,
             "--spool", agent.spool, "--collector", collector.url, *LIVE, "--",
             *container(f"map wait load 0 of_{host} run 0 60")], stdin=subprocess.PIPE)
        wait_until(lambda: "waiting 1" in recorder.stdout, "the workload")
        catch_up(collector)
        recorder.open_gate().wait()
    assert len(collector.samples_by("pid", match='{comm=~"of_.*"}')) == 1
    assert set(names(collector)) == right("of_alpha", "of_beta")
    download = Download(lab, collector)
    assert download.rows() == download.api_rows()


def test_reused_pid_gets_no_name_of_its_predecessor(lab, agent, collector):
    scripts = ("map load 0 first run 0 40 wait", "load 0 silent run 0 40 wait",
               "map load 0 third run 0 40 wait")
    reuser = build_c(lab.directory / "reuser", PID_REUSER)
    inside = container("")[:6] + ["exec 3<$0 4<$1 && mount -t tmpfs none /tmp && shift && "
                                  'exec /proc/self/fd/3 "$@"', reuser, jit("")[0]]
    recorder = agent.start_recording(
        *LIVE, to=collector, stdin=subprocess.PIPE,
        command=inside + [f"sleep 0.03; exec /proc/self/fd/4 {script}" for script in scripts])
    for turn in range(1, 4):
        wait_until(lambda: recorder.stdout.count("waiting") == turn, "the next process")
        catch_up(collector)
        recorder.open_gate()
    recorder.wait()
    assert set(names(collector)) == {("silent", None), *right("first", "third")}


def test_names_stay_as_long_as_their_samples(lab, agent, data_directory):
    collector = lab.collector()
    Runtime(lab, "map load 0 first run 0 40").attach(agent, collector).finish()
    collector.compact()
    collector.stop()
    lab.processes.run(["sqlite3", next(collector.data.glob("*.db")),
                       "UPDATE symbol_files SET arrival = 0"])
    collector.start().compact()
    assert set(names(collector)) == right("first")


def test_unprivileged_agent(lab, user, user_agent, collector):
    Runtime(lab, "dump " + REPLACES, user.copy(jit("")[0]), **user.options).attach(
        user_agent, collector).finish()
    assert set(names(collector)) == right("first", "second", "third")


@pytest.mark.parametrize("trick", ["none", "private", "symlink", "hard link", "stranger", "fifo"])
def test_only_the_own_map_is_read(root, lab, agent, collector, user, trick):
    runtime = Runtime(lab, "load 0 first run 0 40", user.copy(jit("")[0]), **user.options)
    file = runtime.map.with_suffix(".secret") if "link" in trick else runtime.map
    lab.callback(file.unlink, missing_ok=True)
    if trick == "fifo":
        os.mkfifo(file)
    else:
        file.write_text(f"{CODE:x} 100 secret_name\n")
        file.chmod(0o644 if trick in ("none", "stranger") else 0o600)
    if trick == "stranger":
        os.chown(file, 12345, 12345)
    elif "link" in trick:
        (os.symlink if trick == "symlink" else os.link)(file, runtime.map)
    recorder = runtime.attach(agent, collector).finish()
    assert set(names(collector)) == {("first", "secret_name" if trick == "none" else None)}
    assert recorder.stderr.count("is left unread") == (trick != "none")


@pytest.mark.parametrize("trick", ["symlink", "fifo"])
def test_swapped_jitdump_is_not_read(root, lab, agent, collector, user, trick):
    runtime = Runtime(lab, "dump load 0 first wait run 0 40", user.copy(jit("")[0]),
                      **user.options).step()
    [dump] = user.home.glob("jit-*.dump")
    secret = user.home / "secret"
    secret.write_bytes(dump.read_bytes().replace(b"first", b"hush!"))
    secret.chmod(0o600)
    dump.unlink()
    dump.symlink_to(secret) if trick == "symlink" else os.mkfifo(dump)
    runtime.attach(agent, collector).finish()
    assert set(names(collector)) == right("first")  # through the mapping, which cannot be swapped


def test_damaged_jitdump_is_reported(lab, agent, collector):
    runtime = Runtime(lab, "dump load 0 first wait run 0 40").step()
    with open(next(runtime.directory.glob("jit-*.dump")), "ab") as dump:
        dump.write(bytes(16))
    recorder = runtime.attach(agent, collector).finish()
    assert recorder.stderr.count("a record claims a size of 0 bytes") == 1
    assert set(names(collector)) == {("first", None)}


def perf_record(lab, perf, script, *flags):
    directory = lab.new_directory("jit")
    file = directory / "perf.data"
    done = perf.run("record", "--no-buildid-cache", "--no-bpf-event", "-o", file, *FAST, *flags,
                    "--", "sh", "-c", 'echo $$; exec "$@"', "sh", *jit(script), cwd=directory)
    lab.callback(map_of(done.stdout.strip()).unlink, missing_ok=True)
    return file, map_of(done.stdout.strip())


def test_import_with_a_jitdump_reads_as_after_perf_inject(lab, agent, collector, perf):
    file, _ = perf_record(lab, perf, f"dump {REPLACES}", "-k", "mono")
    agent.import_file(file, "--chunk-seconds", 0.05, to=collector)
    injected = file.with_name("injected.data")
    perf.run("inject", "--jit", "-i", file, "-o", injected, cwd=file.parent)
    theirs = {(comm, name): count
              for (comm, dso, name), count in perf.samples_by(injected, "comm,dso,sym").items()
              if dso.startswith("jitted-")}
    assert names(collector) == theirs and set(theirs) == right("first", "second", "third")


@pytest.mark.parametrize("log", ["map", "dump"])
def test_import_without_comparable_times_names_only_what_stayed(lab, agent, collector, perf, log):
    file, _ = perf_record(lab, perf, f"{log} load 1 stays run 1 40 {REPLACES}")
    agent.import_file(file, to=collector)
    assert set(names(collector)) == {("stays", "stays"), ("first", None), ("second", None),
                                     ("third", None)}


def test_holes_in_a_map_take_no_time(lab, agent, collector, perf):
    file, map_file = perf_record(lab, perf, "map load 0 first run 0 40")
    lines = map_file.read_bytes()
    with open(map_file, "wb") as sparse:
        sparse.seek(1 << 41)
        sparse.write(lines)
        sparse.truncate(1 << 42)
    os.utime(map_file, (file.stat().st_mtime,) * 2)
    agent.import_file(file, to=collector)
    assert set(names(collector)) == right("first")


@pytest.mark.parametrize("other", ["earlier map", "later map", "dump", "host"])
def test_import_takes_no_file_of_another_run(lab, agent, collector, perf, other):
    log = "dump" if other == "dump" else "map"
    file, map_file = perf_record(lab, perf, f"{log} load 0 first run 0 40", "-k", "mono")
    if other == "dump":
        [dump] = file.parent.glob("jit-*.dump")
        dump.with_name("copy").write_bytes(dump.read_bytes())
        dump.with_name("copy").rename(dump)
    elif other == "host":
        host = socket.gethostname().encode()
        data = file.read_bytes()
        at = data.rindex(b"\x40\0\0\0" + host + b"\0") + 4
        file.write_bytes(data[:at] + b"#" + data[at + 1:])
    else:
        os.utime(map_file, (time.time() + (600 if other == "later map" else -600),) * 2)
    agent.import_file(file, to=collector)
    assert set(names(collector)) == {("first", None)}


@pytest.mark.parametrize("form", ["short", "extended", "wrapping", "without conversion"])
def test_counter_stamps_convert_through_time_conv(lab, agent, collector, form):
    pid, shift, mult, cycles, mask = 4_200_000, 20, 3 << 18, 2**56 - 50, 2**56 - 1
    recording = crafted.Recording(step_ns=4)
    zero = (crafted.START_NS - (cycles * mult >> shift)) % 2**64
    fields = struct.pack("<QQQ", shift, mult, zero)
    if form != "short":
        fields += struct.pack("<QQ??6x", cycles, mask, form != "without conversion",
                              form == "wrapping")
    host = crafted.padded(socket.gethostname().encode() + b"\0")
    recording.parts += [crafted.record(79, fields),
                        crafted.record(80, struct.pack("<QI", 3, len(host)) + host + bytes(4))]

    dump = lab.directory / f"jit-{pid}.dump"
    dump.write_bytes(struct.pack("<6I2Q", 0x4a695444, 1, 40, 62, 0, pid, 0, 1))
    file = dump.stat()
    recording.add(10, struct.pack("<IIQQQIIQQII", pid, pid, 0x1000, 0x1000, 0,
                                  os.major(file.st_dev), os.minor(file.st_dev), file.st_ino, 0, 5,
                                  2) + bytes(dump) + b"\0", pid, crafted.USER)
    recording.mmap(pid, CODE, "//anon")
    functions = [f"turn_{n}" for n in range(5)]
    with open(dump, "ab") as out:
        for name in functions:
            counter = cycles + ((recording.tick() - crafted.START_NS) << shift) // mult
            recording.comm(pid, name)
            out.write(struct.pack("<IIQII4Q7s", 0, 63, counter & mask if form == "wrapping"
                                  else counter, pid, pid, CODE, CODE, 16, 0, name.encode()))
            recording.sample(pid, [CODE + 1])
            recording.sample(pid, [CODE + 1])
    agent.import_file(recording.write(lab.directory / "perf.data"), to=collector)
    assert names(collector) == {(name, None if form == "without conversion" else name): 2
                                for name in functions}
