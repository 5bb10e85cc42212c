"""PHP's frames, with the default settings, against what PHP itself says of them."""

import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from harness import ROOT, machine
from harness.recorded_host import ROOMY
from harness.rounds import Rounds, record_round
from harness.runtimes import (
    ALL_RUNTIMES, DEBIAN, functions, only, program, read_profile, record_running, versions)

WORKLOADS = ROOT / "tests/workloads/php"
# Neither Debian 12 nor conda-forge has a thread-safe PHP. This is the prefix of one that was
# configured with --enable-zts --enable-embed.
THREAD_SAFE = os.environ.get("PERFLEET_THREAD_SAFE_PHP")
PACKAGED = versions([DEBIAN], ["php=8.0", "php=8.1", "php=8.5"])
VERSIONS = PACKAGED + ["thread-safe"] * bool(THREAD_SAFE)
FEW_VERSIONS = versions([DEBIAN], VERSIONS)
RATE = ("-F", 997)
SCENE_SECONDS = 0.08
SCENES = {"method", "magic", "closure", "anonymous", "unicode", "destructor", "callback", "eval",
          "generator", "delegation", "recursion", "include", "handler", "fiber"}

pytestmark = pytest.mark.usefixtures("root")


def php(version, name="php"):
    return Path(THREAD_SAFE, "bin", name) if version == "thread-safe" else program(version, name)


def php_config(version, option):
    return subprocess.check_output([php(version, "php-config"), option], text=True).split()


def with_opcache(version, jit):
    library = Path(*php_config(version, "--extension-dir"), "opcache.so")  # built in from 8.5
    settings = [f"zend_extension={library}"] * library.exists() + [
        "opcache.enable_cli=1", "opcache.file_update_protection=0", "opcache.jit_buffer_size=16M",
        f"opcache.jit={jit}"]
    return [php(version), "-n", *(f"-d{setting}" for setting in settings)]


def line_of(file, text):
    return (WORKLOADS / file).read_text().splitlines().index(text) + 1


def name_of(entry):
    """Of an entry in a backtrace. Closures are told apart by their files and lines."""
    if "{closure" in entry["function"]:
        return "{closure}"
    return "::".join([*entry.get("class", "").split("\0")[:"class" in entry], entry["function"]])


def callers_in(backtrace):
    """Each entry has a function and the place that called it."""
    callers = []
    for place, entry in zip(backtrace, [*backtrace[1:], {"function": "{main}"}]):
        name = place["file"] if entry["function"] in ("require", "eval") else name_of(entry)
        callers.append((name, place.get("file", ""), place.get("line", 0)))
    return callers[::-1]


def callers_of_spin(stack):
    frames = only("php", stack)
    if "Shop\\spin" not in functions(frames):
        return None
    return [(re.sub(r"^\{closure.*", "{closure}", frame.function), frame.file, frame.line)
            for frame in frames[:functions(frames).index("Shop\\spin")]]


class Scenes:
    def __init__(self, lab, *command, chosen):
        rounds = Rounds(lab, [*command, WORKLOADS / "scenes.php", *sorted(chosen)], *RATE,
                        first=SCENE_SECONDS / 5)
        rounds.run(SCENE_SECONDS)
        self.profile = rounds.finish()
        self.truth = {scene: callers_in(backtrace)
                      for scene, backtrace in map(json.loads, rounds.output)}
        assert set(self.truth) == chosen

    def stacks(self, scene):
        return Counter({stack: samples for stack, samples in self.profile.stacks.items()
                        if callers_of_spin(stack) == self.truth[scene]})

    def check(self):
        found = {scene: self.stacks(scene).total() for scene in self.truth}
        assert min(found.values()) > 0.5 * SCENE_SECONDS * RATE[1], (found, self.profile)
        assert sum(found.values()) >= 0.99 * self.profile.count(callers_of_spin), self.profile


def scenes_of(version):
    return SCENES - {"fiber"} if version == "php=8.0" else SCENES


@pytest.fixture(scope="module", params=VERSIONS)
def scenes(request, module_lab):
    return Scenes(module_lab, php(request.param), chosen=scenes_of(request.param))


def test_callers_are_those_of_phps_backtraces(scenes):
    scenes.check()
    assert len(scenes.truth["recursion"]) > 2000


def test_a_closure_is_named_after_its_line(scenes):
    line = line_of("scenes.php", "    function closure() { return fn () => spin('closure'); }")
    for stack in scenes.stacks("closure"):
        closure = only("php", stack)[2]
        assert closure.function.endswith(f":{line}}}") and closure.first_line == line


def order_of(stack):
    """PHP's frames, and the native functions that call back."""
    return " ".join(frame.function for frame in stack if frame.language == "php" or
                    frame.function in ("zend_call_function", "zend_generator_resume"))


def test_c_code_stands_between_the_caller_and_its_callback(scenes):
    for scene, order in {
        "callback": r"array_map zend_call_function Shop\sort_pair usort zend_call_function "
                    r"Shop\compare",
        "delegation": r"zend_generator_resume Shop\outer Shop\middle Shop\inner Shop\produce",
        "handler": "zend_call_function {closure",
    }.items():
        for stack in scenes.stacks(scene):
            assert order_of(stack).startswith(r"{main} Shop\scene " + order)


def test_php_frames_take_the_place_of_the_interpreter(scenes):
    for stack in sum(map(scenes.stacks, SCENES - {"fiber"}), Counter()):
        assert not any(name.startswith("execute_ex") for name in functions(stack)), stack
        assert stack[0].language == "native"


def test_a_fibers_stack_is_whole(lab):
    scenes = Scenes(lab, php(DEBIAN), chosen={"fiber"})
    scenes.check()
    whole = (1 - scenes.profile.cut_share) * scenes.profile.samples
    assert whole > 0.8 * scenes.stacks("fiber").total(), scenes.profile


@pytest.mark.parametrize("version", FEW_VERSIONS)
def test_the_order_holds_while_callbacks_begin_and_end(lab, version):
    profile = record_round(lab, [php(version), WORKLOADS / "sorts.php"], 400, "-F", 4999)
    orders = Counter(order_of(stack) for stack in profile.stacks.elements()
                     if {"compare", "sha1"} & set(functions(only("php", stack)))
                     and "_start" in functions(stack))  # a cut one lacks the native frames
    assert orders.total() > 0.1 * profile.samples, profile
    assert set(orders) == {"{main} usort zend_call_function compare",
                           "{main} array_map zend_call_function sha1"}, orders


def check_split(profile, exact_lines=True):
    samples = Counter()
    for stack, count in profile.of_language("php").items():
        if functions(stack)[-1:] in (("hot",), ("cold",)):
            work, leaf = stack[-2:]
            assert functions(stack)[:-1] == ("{main}", *["descend"] * 12, "work")
            assert {frame.file for frame in stack} == {str(WORKLOADS / "steady.php")}
            assert work.line == line_of("steady.php", f"        {leaf.function}();")
            assert leaf.first_line == line_of("steady.php", f"function {leaf.function}(): int")
            samples[leaf.function] += count
            samples["body"] += count * (leaf.line == leaf.first_line + 4)
    both = samples["hot"] + samples["cold"]
    assert both > 0.85 * profile.samples, profile
    assert samples["hot"] / both == pytest.approx(0.7, abs=0.08)
    assert not exact_lines or 0.5 * both < samples["body"] < both, profile


@pytest.mark.parametrize("version", FEW_VERSIONS)
def test_process_that_ran_before_the_agent(lab, version):
    running = lab.processes.start([php(version), WORKLOADS / "steady.php"], stdin=subprocess.PIPE)
    running.wait_for("^ready$", "stdout")
    running.popen.stdin.write(b"60")
    running.open_gate()
    profile = record_running(lab, running.pid, *RATE, "--chunk-seconds", 0.3, samples=900)
    running.kill()
    check_split(profile)


JIT_MODES = ["tracing", "function"][:1 + ALL_RUNTIMES]


@pytest.mark.parametrize("jit", JIT_MODES)
@pytest.mark.parametrize("version", PACKAGED)
def test_compiled_code_has_whole_stacks(lab, version, jit):
    profile = record_round(lab, [*with_opcache(version, jit), WORKLOADS / "steady.php"], 0.9, *RATE)
    check_split(profile, exact_lines=False)
    whole = profile.share(lambda stack: re.match(r"_start .* zend_execute \{main}",
                                                 " ".join(functions(stack))))
    assert whole > 0.95, profile


@pytest.mark.parametrize("jit", JIT_MODES)
@pytest.mark.parametrize("version", versions([DEBIAN], PACKAGED))
def test_compiled_code_has_the_callers_of_phps_backtraces(lab, version, jit):
    Scenes(lab, *with_opcache(version, jit), chosen=scenes_of(version)).check()


# PHP's hash is the same for all of these.
PAGES = ["".join(parts) for parts in itertools.product(["Ab", "BA"], repeat=3)]


def write_page(site, number, name):
    """All pages have one shape, so each takes the addresses of the one before. The line of the
    call is read at the sample, and tells which page ran."""
    (site / f"{name}.php").write_text(
        f"<?php class Page{name} {{ static function show{name}() {{"
        "for ($i = 0; $i < 1000000; $i++); } }" + "\n" * number +
        f"Page{name}::show{name}(); echo getmypid();")


def request(socket, page):
    """Returns the pid of the worker."""
    return int(subprocess.check_output(
        [shutil.which("cgi-fcgi"), "-bind", "-connect", socket], stdin=subprocess.DEVNULL,
        env={"REQUEST_METHOD": "GET", "SCRIPT_FILENAME": page}).split()[-1])


def check_pages(profile, site):
    """Returns the pages that have a name, and the number of samples that lack one."""
    named, unnamed = set(), 0
    for stack, samples in profile.of_language("php").items():
        if "[php]" in functions(stack):
            unnamed += samples
        elif len(stack) == 2 and stack[1].file:
            name = PAGES[stack[0].line - 1]
            assert functions(stack) == ("{main}", f"Page{name}::show{name}")
            assert {frame.file for frame in stack} == {f"{site}/{name}.php"}
            named.add(name)
    return named, unnamed


@pytest.mark.parametrize("opcache", [1, 0], ids=["opcache", "freed after each request"])
def test_fpm_workers(lab, collector, agent, opcache):
    site = lab.new_directory("site")
    socket, pool = site / "socket", site / "fpm.conf"
    pool.write_text(f"error_log = /dev/stderr\n[www]\nlisten = {socket}\npm = static\n"
                    "pm.max_children = 1\npm.max_requests = 40\n")
    for number, name in enumerate(PAGES):
        write_page(site, number, name)
    fpm = lab.processes.start([
        machine.require_debian("php8.2-fpm") / "usr/sbin/php-fpm8.2", "--nodaemonize",
        "--allow-to-run-as-root", "--fpm-config", pool, "-n", "-dzend_extension=opcache",
        f"-dopcache.enable={opcache}", "-dopcache.file_update_protection=0"])
    fpm.wait_for("ready to handle connections")
    children = Path(f"/proc/{fpm.pid}/task/{fpm.pid}/children").read_text().split()
    recording = agent.start_recording("-p", ",".join([str(fpm.pid), *children]), *RATE, *ROOMY,
                                      to=collector)
    # Without opcache, the agent wakes when all the code is gone, and most workers too.
    with contextlib.nullcontext() if opcache else recording.frozen():
        workers = [request(socket, site / f"{name}.php") for name in PAGES * 14]
    recording.stop()
    fpm.stop()
    assert len(set(workers)) == 3

    found = check_pages(read_profile(collector), site)
    if opcache:  # its names are read from a worker that still runs
        found = check_pages(read_profile(collector, match=f'{{pid="{workers[-1]}"}}'), site)
    assert found == (set(PAGES), 0)


def test_names_of_every_length_are_whole(lab):
    names = [f"f{length}".ljust(length, "x") for length in (7, 8, 32, 33, 104, 105, 231, 232, 500)]
    script = lab.directory / "long.php"
    script.write_text("<?php " + "".join(
        f"function {name}($count) {{ {callee}($count); }}\n"
        for name, callee in zip(names, [*names[1:], "spin"])) +
        "function spin($count) { for ($i = 0; $i < $count; $i++); }\n"
        f'while (print("ready\\n") and $count = (float) fgets(STDIN)) {names[0]}($count);')
    profile = record_round(lab, [php(DEBIAN), script], 1e7, *RATE)
    assert {functions(stack) for stack in profile.of_language("php")
            if "spin" in functions(stack)} == {("{main}", *names, "spin")}


def test_container_with_its_own_php(lab):
    script = 'mount -t tmpfs none "$0" && cp /usr/bin/php "$0" && exec "$0/php" "$@"'
    Scenes(lab, "unshare", "--mount", "--pid", "--fork", "sh", "-c", script,
           lab.new_directory("container"), chosen={"method", "callback"}).check()


@pytest.mark.skipif(not THREAD_SAFE, reason="needs PERFLEET_THREAD_SAFE_PHP")
def test_each_thread_of_a_thread_safe_library_has_its_own_frames(lab):
    server, library = lab.directory / "threads", Path(THREAD_SAFE, "lib")
    lab.processes.run(["gcc", "-D_GNU_SOURCE", "-o", server, WORKLOADS / "threads.c",
                       *php_config("thread-safe", "--includes"), f"-L{library}", "-lphp",
                       f"-Wl,-rpath,{library}"])
    scripts = [lab.directory / f"{name}.php" for name in ("left", "right")]
    for script in scripts:
        script.write_text(f"<?php function {script.stem}() {{ for ($i = 0; $i < 3e7; $i++); }}"
                          f"{script.stem}();")
    profile = record_round(lab, [server, *scripts], 1, *RATE)
    found = []
    for row in profile.collector.report(by="tid")["rows"]:
        thread = read_profile(profile.collector, match=f'{{tid="{row["tid"]}"}}')
        found.append({functions(stack) for stack in thread.of_language("php") if stack[1:]})
    assert {tuple(stacks) for stacks in found} - {()} == {
        (("{main}", "left"),), (("{main}", "right"),)}, profile


def innermost(profile):
    return Counter(functions(stack)[-2:] for stack in profile.of_language("php").elements())


def test_tracepoint_and_off_cpu_time(lab):
    event = "syscalls:sys_enter_clock_nanosleep"
    machine.require_tracepoint(event)
    rounds = Rounds(lab, [php(DEBIAN), WORKLOADS / "waits.php"], "-e", event, "--trace-offcpu",
                    first=2)
    rounds.run(20)
    assert innermost(rounds.finish(event=event))["nap", "usleep"] == 20
    assert innermost(rounds.finish(event="offcpu-time"))["nap", "usleep"] >= 20


def test_twig_beside_excimer(lab):
    rounds = Rounds(lab, [php(DEBIAN), WORKLOADS / "templates.php"], *RATE, first=50)
    rounds.run(1000)
    profile = rounds.finish()
    theirs = [{name_of(entry) for entry in trace if "function" in entry}
              for trace in json.loads(*rounds.output)]
    # Excimer has threads of its own.
    timers = [stack for stack in profile.stacks if "start_thread" in functions(stack)]
    assert timers and not any(only("php", stack) for stack in timers)
    ours = [set(functions(stack)) for stack in profile.of_language("php").elements() if stack]
    assert not any("[php]" in names for names in ours)
    for name in ("Twig\\Environment::compileSource", "Twig\\Environment::parse",
                 "Twig\\Lexer::tokenize", "Twig\\Template::render"):
        our_share, their_share = (sum(name in names for names in stacks) / len(stacks)
                                  for stacks in (ours, theirs))
        assert our_share == pytest.approx(their_share, abs=0.12) and our_share, name


def test_an_unknown_version_keeps_its_native_frames_and_is_named(lab):
    future = lab.directory / "php"
    future.write_bytes(php(DEBIAN).read_bytes().replace(b"By: PHP/8.2.", b"By: PHP/9.2."))
    future.chmod(0o755)
    rounds = Rounds(lab, [future, WORKLOADS / "steady.php"], *RATE, first=0.02)
    rounds.run(0.2)
    profile = rounds.finish()
    assert "PHP 9.2." in rounds.agent.stderr and set(profile.of_language("php")) == {()}
    assert profile.share(lambda stack: "execute_ex" in functions(stack)) > 0.5


@pytest.mark.parametrize("version", VERSIONS)
def test_layouts_agree_with_phps_headers(lab, version):
    glib = subprocess.check_output(["pkg-config", "--cflags", "--libs", "glib-2.0"], text=True)
    lab.processes.run(["gcc", "-D_GNU_SOURCE", "-o", lab.directory / "headers", "-I", ROOT,
                       *php_config(version, "--includes"), WORKLOADS / "headers.c",
                       ROOT / "agent/runtimes/php/layout.c", *glib.split()])
    lab.processes.run([lab.directory / "headers"])
