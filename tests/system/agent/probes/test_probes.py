"""Probes by name, on programs whose calls are known. Each probes files of its own test alone."""

import gzip
import re
import shutil
import signal
from collections import Counter
from pathlib import Path
from subprocess import PIPE

import pytest

from harness import machine, wait_until, workload
from harness.elf import build_c
from harness.postgres import Postgres
from harness.runtimes import functions, only, read_profile
from harness.scenes import read_folded

pytestmark = pytest.mark.usefixtures("root", "uprobes")


@pytest.fixture
def uprobes():
    if not Path("/sys/bus/event_source/devices/uprobe").exists():
        pytest.skip("needs uprobes")


def private_copy(lab, name):
    directory = lab.new_directory("a,b")
    return Path(shutil.copy(workload(name)[0], directory))


@pytest.fixture
def program(lab):
    return private_copy(lab, "probed")


class Player:
    def __init__(self, lab, argv):
        self.process = lab.processes.start(argv, stdin=PIPE)
        self.pid = self.process.pid
        self.played = 0
        self.process.wait_for("^done 0$", "stdout")

    def play(self, *scenes):
        for scene in scenes:
            self.process.popen.stdin.write(f"{scene}\n".encode())
            self.process.popen.stdin.flush()
            self.played += 1
            self.process.wait_for(f"^done {self.played}$", "stdout")


def has_breakpoint(pid, file):
    """Whether the file's code differs in the process's memory."""
    line = next(line for line in Path(f"/proc/{pid}/maps").read_text().splitlines()
                if " r-xp " in line and line.endswith(str(file)))
    numbers = re.match(r"(\w+)-(\w+) \S+ (\w+)", line).groups()
    start, end, offset = (int(text, 16) for text in numbers)
    with open(f"/proc/{pid}/mem", "rb") as memory:
        memory.seek(start)
        code = memory.read(end - start)
    return not code.startswith(file.read_bytes()[offset:offset + len(code)])


def by_fields(collector, event, *names):
    keys = [f"field_{name}" for name in names]
    return {tuple(str(row[key]) for key in keys): row["samples"]
            for row in collector.report(event=event, by=",".join(keys))["rows"]}


def stacks(collector, event):
    """From main() on, with their samples."""
    profile = read_profile(collector, event=event)
    found = Counter()
    for stack, samples in profile.stacks.items():
        names = functions(stack)
        found[names[names.index("main"):] if "main" in names else names] += samples
    return found


def script(lab, perf, collector, event, fields):
    file = collector.download(lab.new_directory("download") / "perf.data", event=event)
    return perf.read("script", file, "-G", "-F", fields).stdout.splitlines()


def lost(collector, event):
    return collector.report(event=event)["loss"]["lost_events"]


def test_fields_of_every_kind_reach_queries_and_stock_perf(lab, agent, collector, perf, program):
    entry = f"uprobe:{program}:work(n=arg0:int, text=arg1:string, arg5, arg8:hex, low=arg0:u8)"
    back = f"uretprobe:{program}:work(retval:int,str(arg1))"
    usdt = f"usdt:{program}:probed:step(arg0,arg1:str,arg2)"
    agent.record("-e", f"{entry},{back},cpu-clock", "-e", usdt, to=collector,
                 command=[program, "work=10", "threads"])
    assert by_fields(collector, entry, "n", "text", "arg5", "low") == {
        ("7", "some text", "5", "7"): 205, ("-5", "some", "5", "251"): 205}
    assert by_fields(collector, back, "retval", "arg1") == {
        ("6", "some text"): 205, ("-6", "some"): 205}
    assert by_fields(collector, f"usdt:{program}:probed:step", "arg0", "arg1", "arg2") == {
        ("7", "some text", "42"): 205, ("-5", "some", "42"): 205}
    assert Counter(" ".join(line.split()) for line in script(
        lab, perf, collector, entry, "trace:event,trace")) == {
        f'uprobe:{program}:work: n=7 text="some text" arg5=5 arg8=0xabc low=7': 205,
        f'uprobe:{program}:work: n=-5 text="some" arg5=5 arg8=0xabc low=251': 205}


def test_no_argument_leaves_the_host_unasked(lab, program):
    secrets = b"some text", *(number.to_bytes(8, "little") for number in (0x5ec2e7ab1e, 0xabc))

    def spooled(mode, fields):
        name = f"{mode}{len(fields)}"
        sender = lab.agent(name)
        sender.record("--call-graph", mode, "-e", f"uprobe:{program}:work{fields}", "-e",
                      f"latency:{program}:work", command=[program, "work=2"])
        plain = lab.directory / f"{name}.plain"
        lab.processes.run(["sh", "-c", 'lz4 -dc "$@" > "$0"', plain, *sender.chunks()])
        return [secret in plain.read_bytes() for secret in secrets]

    assert spooled("none", "(arg1:string,arg2,arg8)") == [True] * 3
    assert spooled("auto", "") == spooled("dwarf", "") == [False] * 3


@pytest.mark.parametrize("mode", ["auto", "dwarf", "fp"])
def test_stacks_are_whole_at_entries_at_returns_and_in_between(lab, agent, collector, mode):
    program = private_copy(lab, "probed_fp" if mode == "fp" else "probed")
    entry, latency = f"uprobe:{program}:descend", f"latency:{program}:descend"
    back = f"uretprobe:{program}:spin"
    agent.record("--call-graph", mode, "-e", f"{entry},{latency},{back},cpu-clock/freq=499/",
                 to=collector, command=[program, "spin=3"])
    calls = {("main", "play", *["descend"] * depth): 1 for depth in (1, 2, 3)}
    assert stacks(collector, entry) == stacks(collector, latency) == calls
    spinning = ("main", "play", "descend", "descend", "descend", "spin")
    assert stacks(collector, back) == {spinning: 1}
    ticks = stacks(collector, "cpu-clock")
    assert {stack for stack in ticks if stack[-1] == "spin"} == {spinning}
    assert not any(collector.report(event=event)["cut_stacks"] for event in (entry, latency, back))


def test_without_stacks_the_probed_function_is_the_symbol(agent, collector, program):
    agent.record("--call-graph", "none", "-e", f"latency:{program}:work", to=collector,
                 command=[program, "work=3"])
    assert collector.samples_by("symbol") == {"work": 3}


def test_managed_frames_lie_above_a_probed_function(lab, agent, collector):
    library = build_c(lab.directory / "probed.so", "int probed(int x) { return x + 1; }", "-shared")
    player = Player(lab, ["/usr/bin/python3", "-uSc", """
import ctypes, sys
probed = ctypes.CDLL(sys.argv[1]).probed
def caller():
    for _ in range(20): probed(1)
print("done 0"); input(); caller(); print("done 1"); input()""", library])
    events = [f"uprobe:{library}:probed", f"latency:{library}:probed"]
    recorder = agent.start_recording("-e", ",".join(events), "-p", player.pid, to=collector)
    player.play("go")
    recorder.stop()
    for event in events:
        (stack, samples), = read_profile(collector, event=event).stacks.items()
        assert (samples, stack[0].function, stack[-1].function) == (20, "_start", "probed")
        assert functions(only("python", stack)) == ("<module>", "caller")


def test_each_call_of_a_recursion_has_its_own_length(agent, collector, program):
    event = f"latency:{program}:descend(depth=arg0:int,retval:int)"
    output = agent.record("-e", event, to=collector,
                          command=[program, "abandon", "timed=6"]).stdout
    times = {depth: (int(own), int(callee))
             for depth, own, callee in re.findall(r"depth (\d) (\d+) (\d+)", output)}
    rows = collector.report(event=event, by="field_depth,field_retval")["rows"]
    assert sorted((row["field_depth"], row["field_retval"], row["samples"]) for row in rows) == [
        (depth, depth, 1) for depth in "123456"]
    for row in rows:
        depth = int(row["field_depth"])
        at_most = times[str(depth + 1)][1] if depth < 6 else float("inf")
        assert times[str(depth)][0] <= row["self"] <= at_most
    assert lost(collector, event) == 0


def test_calls_past_the_kernels_depth_count_as_lost(agent, collector, program):
    deep, jumps = f"latency:{program}:descend(arg0:int)", f"latency:{program}:ping(arg0:int)"
    run = agent.record("-e", f"{deep},{jumps}", to=collector,
                       command=[program, "descend=100", "ping=5"])
    assert by_fields(collector, deep, "arg0") == {(str(depth),): 1 for depth in range(37, 101)}
    assert by_fields(collector, jumps, "arg0") == {(str(count),): 1 for count in range(1, 6)}
    assert (lost(collector, deep), lost(collector, jumps)) == (36, 0)
    assert "64 nested calls" in run.stderr and "rings were full" not in run.stderr


def test_malloc_gives_an_allocation_profile_at_any_speed(lab, agent, collector, program):
    """The sizes alternate, so a sampler that took every tenth call would see only one."""
    player = Player(lab, ["taskset", "1", program])
    speeds = {"every": "", "tenth": "period=10,", "hertz": "freq=5000,"}
    recorder = agent.start_recording(
        *(f"-euprobe:libc:malloc(size=arg0)/{terms}name={name}/" for name, terms in speeds.items()),
        "-m", "32M", "-p", player.pid, to=collector)
    player.play("allocate=1", "allocate=9999")
    recorder.stop()
    for name in speeds:
        assert lost(collector, name) == 0
        folded = read_folded(collector.get("export/folded", event=name, weight="field_size").text)
        bytes_of = Counter()
        for stack, weight in folded.items():
            bytes_of[stack.split(";")[-2]] += weight
        truth = {"allocate_small": 24 * 10000, "allocate_large": 1000 * 10000}
        assert bytes_of == (truth if name == "every" else pytest.approx(truth, rel=0.35))
    tenth = collector.report(event="tenth")
    assert (tenth["samples"], tenth["period"]) == (2000, 20000)


def test_a_speed_keeps_long_calls_and_the_sum_of_short_ones(agent, collector, program):
    event = f"latency:{program}:descend(pause=arg1)"
    agent.record("-e", f"{event}/name=all/,{event}/period=400000,name=some/", to=collector,
                 command=[program, "nap=2000", "timed=3"])
    every, some = (collector.report(event=f"latency:{name}") for name in ("all", "some"))
    assert every["samples"] == 2003 and every["period"] >= 2000 * 50000
    assert some["period"] == pytest.approx(every["period"], rel=0.25)
    assert some["period"] >= some["samples"] * 400000
    assert by_fields(collector, "latency:some", "pause")["2000000",] == 3
    pprof = collector.get("export/pprof", event="latency:all").body
    assert b"nanoseconds" in gzip.decompress(pprof)


def test_a_wait_under_a_return_probe_has_its_stack(agent, collector, program):
    agent.record("-e", f"latency:{program}:descend", "--trace-offcpu", to=collector,
                 command=[program, "nap=3", "timed=2"])
    asleep = {stack[:stack.index("nanosleep")] for stack in (
        tuple("nanosleep" if "nanosleep" in name else name for name in stack)
        for stack in stacks(collector, "offcpu-time")) if "nanosleep" in stack}
    assert asleep == {("main", "play", "descend"), ("main", "play", "descend", "descend")}


def test_a_filter_runs_on_arguments_and_return_values(agent, collector, program):
    entry, back = f"uprobe:{program}:descend(n=arg0:int)", f"uretprobe:{program}:work(retval:int)"
    agent.record("-e", entry, "--filter", "n <= 2 || (n > 10 && !(n & 1) && n != 14) || n == 5",
                 "-e", back, "--filter", "retval < -1", to=collector,
                 command=[program, "descend=16", "work=7"])
    assert by_fields(collector, entry, "n") == {(str(n),): 1 for n in (1, 2, 5, 12, 16)}
    assert by_fields(collector, back, "retval") == {("-6",): 3}


def test_children_are_probed_and_others_have_no_breakpoint(lab, agent, collector, program):
    inside, outside = Player(lab, [program]), Player(lab, [program])
    event = f"latency:{program}:work"
    recorder = agent.start_recording("-e", event, "--breakpoints", "target", "-p", inside.pid,
                                     to=collector)
    later = Player(lab, [program])
    assert has_breakpoint(inside.pid, program)
    assert not has_breakpoint(outside.pid, program) and not has_breakpoint(later.pid, program)
    inside.play("work=3", "threads", "child")
    child = int(inside.process.wait_for(r"child (\d+)", "stdout")[1])
    wait_until(lambda: count_links(recorder.pid) == 4, "the child's attachments")
    for player in (inside, outside, later):
        player.play("work=20")
    recorder.stop()
    assert {int(pid): count for pid, count in collector.samples_by("pid").items()} == {
        inside.pid: 403, child: 20}


@pytest.mark.parametrize("others, launcher, flags", [
    (False, ["env"], []), (True, [], []), (True, ["env"], ["--breakpoints", "shared"])])
def test_no_short_child_is_missed(lab, agent, collector, program, others, launcher, flags):
    """Behind env, the agent does not see that a shell is coming."""
    outside = [Player(lab, [program])] if others else []
    loop = 'read go; for i in $(seq 30); do "$0" work=2; done'
    recorder = agent.start_recording(*flags, "-e", f"uprobe:{program}:work", to=collector,
                                     stdin=PIPE, command=[*launcher, "sh", "-c", loop, program])
    for player in outside:
        player.play("work=7")
    with recorder.frozen():
        recorder.open_gate()
        wait_until(lambda: has_ended_child(recorder.pid), "the loop's end")
    recorder.wait()
    assert Counter(collector.samples_by("pid").values()) == {2: 30}
    assert recorder.stderr.count("now have the breakpoint") == (not launcher)


def has_ended_child(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return any(") Z " in Path(f"/proc/{child}/stat").read_text() for child in children)


def test_others_have_no_breakpoint_until_the_first_child(lab, agent, collector, program):
    inside, outside = Player(lab, [program]), Player(lab, [program])
    events = [f"uprobe:{program}:work", f"latency:{program}:work"]
    recorder = agent.start_recording("-e", ",".join(events), "-p", inside.pid, to=collector)
    inside.play("work=3", "threads")
    assert not has_breakpoint(outside.pid, program)
    inside.play("spawn=1000")
    wait_until(lambda: recorder.stderr.count("now have the breakpoint") == 2, "the change")
    inside.play("work=5", "child", "work=20")
    outside.play("work=7")
    recorder.stop()
    for event in events:
        assert sorted(collector.samples_by("pid", event=event).values()) == [20, 1408]
        assert lost(collector, event) == 0


def count_links(pid):
    """Each process has one for each entry and each return."""
    count = 0
    for file in Path(f"/proc/{pid}/fdinfo").iterdir():
        try:
            count += "link_type:\tperf" in file.read_text()
        except FileNotFoundError:
            continue
    return count


def test_a_cgroup_has_its_calls_alone_and_never_the_agents(lab, collector, cgroup, program):
    """The agent is in the cgroup too, and has the probed library."""
    libraries = lab.new_directory("lib")
    libc = re.search(r"(/\S+/libc\.so\.6)", lab.processes.run(["ldd", program]).stdout)[1]
    libc = Path(shutil.copy(libc, libraries))
    argv = ["env", f"LD_LIBRARY_PATH={libraries}", program]
    inside, outside = Player(lab, argv), Player(lab, argv)
    cgroup.add(inside.pid)
    recorder = lab.agent("host").start_recording(
        "-e", f"uprobe:{libc}:getpid,uprobe:{libc}:ppoll,uprobe:{program}:work",
        "--cgroup", cgroup.path, "--chunk-seconds", 0.2, to=collector,
        env={"LD_LIBRARY_PATH": libraries})
    cgroup.add(recorder.pid)
    inside.play("child", "work=30")
    outside.play("work=7")
    wait_until(lambda: collector.samples(event=f"uprobe:{program}:work") == 30, "the samples")
    assert has_breakpoint(recorder.pid, libc)
    recorder.stop()
    assert collector.samples_by("comm", event=f"uprobe:{libc}:getpid") == {"probed": 1}
    assert collector.samples(event=f"uprobe:{libc}:ppoll") == 0
    assert collector.samples(event=f"uprobe:{program}:work") == 30


def test_a_kill_leaves_nothing(lab, agent):
    program = build_c(lab.directory / "guarded", """
        #define _SDT_HAS_SEMAPHORES 1
        #include <stdio.h>
        #include <sys/sdt.h>
        volatile unsigned short app_tick_semaphore __attribute__((section(".probes")));
        __attribute__((noinline)) int wait_for_line(void) {
            STAP_PROBE(app, tick);
            return getchar() != EOF && getchar();
        }
        int main(void) {
            for (int done = 0; done == 0 || wait_for_line(); done++) {
                printf("semaphore %d at %d\\ndone %d\\n", app_tick_semaphore, done, done);
                fflush(stdout);
            }
        }""")
    listed = machine.TRACEFS / "uprobe_events"
    player = Player(lab, [program])
    recorder = agent.start_recording(
        "-e", f"usdt:{program}:app:tick,latency:{program}:wait_for_line", "-p", player.pid)
    player.play("x")
    assert has_breakpoint(player.pid, program)
    assert not listed.exists() or str(program) not in listed.read_text()
    recorder.stop(signal.SIGKILL, status=None)
    wait_until(lambda: not has_breakpoint(player.pid, program), "the breakpoints to go")
    player.play("x", "x")  # the first returns through the trampoline
    assert re.findall(r"semaphore (\d)", player.process.stdout) == ["0", "1", "0", "0"]


def test_a_reload_adds_changes_and_removes_probes(lab, agent, collector, program):
    player = Player(lab, [program])
    config = lab.directory / "agent.conf"
    kept, changed = f"uprobe:{program}:work", f"latency:{program}:descend"
    config.write_text("event = cpu-clock\n")
    recorder = agent.start_recording("--config", config, "-p", player.pid, to=collector)

    def reload(text, answer="reloaded"):
        before = recorder.stderr.count(answer)
        config.write_text(text)
        recorder.signal(signal.SIGHUP)
        wait_until(lambda: recorder.stderr.count(answer) > before, answer)
        player.play("work=5", "descend=2")

    reload(f"[a]\nevent = {kept}(n=arg0:int, arg2), {changed}\n")
    reload(f"[a]\nevent = {kept}(n=arg0:int, arg2)\n"
           f"[b]\nevent = {changed}(arg0)\nfilter = arg0 > 1\n")
    reload(f"event = uprobe:{program}:missing\n", "keeping the old settings")
    reload("event = cpu-clock\n")
    assert not has_breakpoint(player.pid, program)
    recorder.stop()
    assert (collector.samples(event=kept), collector.samples(event=changed)) == (15, 4)


def test_cxx_names_keep_their_colons_and_commas(lab, agent, collector):
    source = lab.directory / "shop.cc"
    source.write_text("""
        namespace shop {
        template <class A, class B> struct Pair { static int sum(A a, B b) { return a + b; } };
        int price(int cents) { return cents; }
        int price(long cents, long count) { return cents * count; }
        }
        int main() { return shop::Pair<int, long>::sum(1, 2) + shop::price(4) - shop::price(7, 1); }
        """)
    program = source.with_suffix("")
    lab.processes.run([machine.require_program("g++"), "-o", program, source])
    events = [f"uprobe:{program}:shop::Pair<int, long>::sum(arg0:int)",
              f'uprobe:"{program}":"_ZN4shop5priceEi"(arg0:int)/period=1/',
              f"uprobe:{program}:shop::price(arg0:int)"]
    agent.record("-e", ",".join(events), to=collector, command=[program])
    assert [by_fields(collector, event, "arg0") for event in events] == [
        {("1",): 1}, {("4",): 1}, {("4",): 1, ("7",): 1}]


def test_postgresql_tells_of_each_query(lab, agent, collector):
    with Postgres(lab.processes) as server:
        database = server.start().database()
        binary = server.programs / "postgres"
        start = f"usdt:{binary}:postgresql:query__start(sql=arg0:string)"
        parse = f"latency:{binary}:pg_parse_query"
        recorder = agent.start_recording("-e", f"{start},{parse}", "--breakpoints", "target", "-p",
                                         server.process.pid, to=collector)
        before = count_links(recorder.pid)
        with database.connect() as connection, connection.cursor() as cursor:
            wait_until(lambda: count_links(recorder.pid) >= before + 3, "the backend's attachments")
            connection.autocommit = True
            for number in range(30):
                cursor.execute(f"SELECT {number % 3 == 0}")
        recorder.stop()
    assert by_fields(collector, start, "sql") == {("SELECT True",): 10, ("SELECT False",): 20}
    (stack, samples), = stacks(collector, parse).items()
    assert (samples, stack[0], stack[-1]) == (30, "main", "pg_parse_query")


@pytest.mark.parametrize("arguments, message", [
    (["uprobe:{0}:work(retval)"], "only uretprobe: and latency: have a retval"),
    (["uprobe:{0}:work(arg0:float)"], 'unknown type "float"'),
    (["uprobe:{0}:work(arg0,arg0:hex)"], "two fields are called arg0"),
    (["uprobe:{0}:work(arg0"], "lack their closing )"),
    (["uprobe:{0}:ns::f(int)"], "not a function's parameters"),
    (["uprobe:{0}:net/http.Get"], "needs double quotes"),
    (["{{cpu-clock,uprobe:{0}:work}}"], "cannot be in a group"),
    (["uprobe:{0}:work(arg0)", "--filter", "arg1 > 0"], "among the probe's listed fields"),
    (["uprobe:{0}:work(arg0)", "--filter", "arg0 > -1"], "never negative"),
])
def test_a_wrong_probe_is_explained(agent, program, arguments, message):
    run = agent.record("--call-graph", "none", "-e", *(text.format(program) for text in arguments),
                       command=["true"], status=2)
    assert message in run.stderr


def test_a_cgroup_cannot_have_breakpoints_of_its_own(agent, cgroup, program):
    run = agent.record("--breakpoints", "target", "-e", f"uprobe:{program}:work", "--cgroup",
                       cgroup.path, command=["true"], status=2)
    assert "needs a command or -p" in run.stderr


def test_c_with_vector_functions_takes_return_probes(lab, agent, collector):
    program = build_c(lab.directory / "vectors", """
        __attribute__((noipa)) void _ZGVbN2v_twice(void) {}
        void (*volatile pointer)(void) = _ZGVbN2v_twice;
        __attribute__((noipa)) void call(void) { pointer(); }
        int main(void) { call(); }""")
    agent.record("--call-graph", "none", "-e", f"latency:{program}:call", to=collector,
                 command=[program])
    assert collector.samples() == 1


def test_check_looks_at_the_sites(agent, program):
    run = agent.run("check", "-e", f"usdt:{program}:probed:step(arg3)", status=2)
    assert "it has 3 arguments" in run.stderr and re.search(r"^probes .* yes$", run.stdout, re.M)
