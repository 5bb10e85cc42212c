"""Live recordings: the agent finds the right file, and no file that it should not."""

import os
import platform
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import AGENT, machine, wait_until
from harness.downloads import Download
from harness.elf import PID_REUSER, SPIN, build_c, build_go, build_id, split_debug, tool

pytestmark = pytest.mark.slow

FAST = ("-e", "cpu-clock", "-F", 2000)
NO_ID = "-Wl,--build-id=none"
SAME_ID = "-Wl,--build-id=0x" + "5a" * 20
IDS = pytest.mark.parametrize("id_flag", ["-Wl,--build-id", NO_ID])


def hottest(collector, **query):
    counts = collector.samples_by("symbol", **query)
    return max(counts, key=counts.get)


def stored_bytes(collector):
    return b"".join(file.read_bytes() for file in collector.objects("symbols"))


def record_until(agent, collector, command, condition):
    """For a file that only its running process leads to. The agent may come late, so the command
    must run on."""
    process = agent.processes.start(["sh", "-c", 'read gate; exec "$@"', "sh", *command],
                                    stdin=subprocess.PIPE)
    recorder = agent.start_recording(*FAST, "--chunk-seconds", 0.2, "-p", process.pid, to=collector)
    process.open_gate()
    wait_until(lambda: collector.samples() and condition(), "the names")
    process.kill()
    recorder.wait()


def record_own_work(agent, collector, command):
    record_until(agent, collector, command, lambda: hottest(collector) == "own_work")


def in_container(directory, mount_point, script):
    """A command in its own namespaces, where mount_point has the files of directory."""
    machine.require_root("namespaces")
    return ["unshare", "--mount", "--pid", "--fork", "sh", "-c",
            f'mount --bind "$0" "$1" && {script}', directory, mount_point]


def run_unseen(agent, collector, start, meanwhile, **options):
    """Records a gated process, which has ended by the time that the agent hears of it."""
    process = agent.processes.start(
        ["sh", "-c", f"read gate; {start}"], stdin=subprocess.PIPE, **options)
    recorder = agent.start_recording(*FAST, "-p", process.pid, to=collector)
    recorder.freeze()
    process.open_gate().wait()
    meanwhile()
    recorder.signal(signal.SIGCONT)
    return recorder.wait()


def require_32_bits(lab):
    if not Path("/usr/lib32/crt1.o").exists():
        pytest.skip("needs libc6-dev-i386")
    try:
        tool(build_c(lab.directory / "probe", SPIN, "-m32"), 0)
    except OSError:
        pytest.skip("needs a kernel that runs 32-bit programs")


def own_functions(collector):
    """Each command with the functions of SPIN that its samples are given."""
    return {(row["comm"], row["symbol"]) for row in collector.report(by="comm,symbol")["rows"]
            if re.fullmatch(r"own_work|work_\d", row["symbol"])}


@pytest.mark.parametrize("flags", ["-static", "-no-pie", "-fuse-ld=lld", NO_ID, "-m32",
                                   "-m32 -no-pie " + NO_ID])
def test_kinds_of_binary(lab, agent, collector, flags):
    if "-m32" in flags:
        require_32_bits(lab)
    binary = build_c(lab.directory / "program", SPIN, *flags.split())
    agent.record(*FAST, to=collector, command=[binary, 100])
    assert hottest(collector) == "own_work"
    download = Download(lab, collector)
    assert download.rows() == download.api_rows()


@IDS
def test_exec_at_the_same_addresses(lab, agent, collector, id_flag):
    source = SPIN.replace("NAME(atol(argv[argc - 1]));",
                          "NAME(clock() / 1000 + 30); execv(argv[1], argv + 1);")
    chain = [build_c(lab.directory / f"p{n}", source, "-no-pie", f"-DNAME=work_{n}", id_flag)
             for n in range(3)]
    agent.record(*FAST, to=collector, command=[*chain, "/bin/true"])
    assert own_functions(collector) == {(f"p{n}", f"work_{n}") for n in range(3)}


@IDS
def test_reused_pid(root, lab, agent, collector, id_flag):
    programs = [build_c(lab.directory / f"p{n}", SPIN, "-no-pie", f"-DNAME=work_{n}", id_flag)
                for n in range(3)]
    lab.processes.run(["unshare", "--pid", "--fork", "--mount-proc", agent.program, "record",
                       "--spool", agent.spool, "--collector", collector.url, *FAST, "--",
                       build_c(lab.directory / "reuser", PID_REUSER),
                       *(f"exec {program} 20" for program in programs)])
    assert list(collector.samples_by("pid", match='{comm=~"p[0-2]"}')) == [500]
    assert own_functions(collector) == {(f"p{n}", f"work_{n}") for n in range(3)}
    download = Download(lab, collector)
    assert download.rows() == download.api_rows()


@IDS
def test_program_that_runs_from_memory(lab, agent, collector, id_flag):
    binary = build_c(lab.directory / "program", SPIN, id_flag)
    record_own_work(agent, collector, ["/usr/bin/python3", "-c", f"""
import os
file = os.memfd_create("program")
os.write(file, open("{binary}", "rb").read())
os.unlink("{binary}")
os.execve(file, ["program", "600000"], {{}})"""])
    assert hottest(collector) == "own_work"


def test_stripped_go(lab, agent, collector):
    binary = build_go(lab.directory / "program", "-ldflags=-s -w")
    agent.record(*FAST, to=collector, command=[binary])
    assert hottest(collector) == "main.spin"


@IDS
def test_processes_that_live_10_ms(lab, agent, collector, id_flag):
    binaries = [build_c(lab.directory / f"p{n}", SPIN, f"-DNAME=work_{n}", id_flag)
                for n in range(3)]
    script = "; ".join(f"{binary} 10" for binary in binaries)
    agent.record(*FAST, to=collector, command=["sh", "-c", script])
    for n in range(3):
        assert hottest(collector, match=f'{{comm="p{n}"}}') == f"work_{n}"


@IDS
@pytest.mark.parametrize("privileged", [True, False])
def test_binary_replaced_while_it_runs(request, lab, collector, user, id_flag, privileged):
    agent = request.getfixturevalue("agent" if privileged else "user_agent")
    binary = build_c(user.home / "program", SPIN, id_flag)
    process = lab.processes.start_gated([binary, 600000], **user.options)
    build_c(user.home / "upgrade", SPIN, "-DNAME=newer_work", id_flag).rename(binary)
    recorder = agent.start_recording(*FAST, "--chunk-seconds", 0.1, "-p", process.pid, to=collector)
    process.open_gate()
    wait_until(lambda: collector.samples() > 50, "samples")
    recorder.stop()
    assert hottest(collector) == "own_work"


@IDS
def test_binary_that_is_gone_before_its_samples_are_read(lab, agent, collector, id_flag):
    binary = build_c(lab.directory / "program", SPIN, id_flag)
    shell = lab.processes.start(["sh", "-c", f"read gate; {binary} --gate 100; exec sleep 600"],
                                stdin=subprocess.PIPE)
    recorder = agent.start_recording(*FAST, "-p", shell.pid, to=collector)
    shell.open_gate().wait_for("ready", "stdout")
    wait_until(lambda: recorder.holds(binary) or b"own_work" in stored_bytes(collector),
               "the agent to open the binary")
    recorder.freeze()
    binary.unlink()
    shell.open_gate()
    wait_until(lambda: Path(f"/proc/{shell.pid}/comm").read_text() == "sleep\n", "its end")
    recorder.signal(signal.SIGCONT)
    wait_until(lambda: not recorder.holds(binary), "the agent to close it")
    recorder.stop()
    assert hottest(collector) == "own_work"


def test_debug_link_without_a_build_id(lab, agent, collector):
    right, wrong = (build_c(lab.directory / name, SPIN, f"-DNAME={name}_work", NO_ID)
                    for name in ("right", "wrong"))
    shutil.copy(split_debug(right, link=True), split_debug(wrong, link=True))
    agent.record(*FAST, to=collector, command=["sh", "-c", f"{right} 50; {wrong} 50"])
    assert hottest(collector, match='{comm="right"}') == "right_work"
    assert "0x" in hottest(collector, match='{comm="wrong"}')


@pytest.mark.parametrize("how, id_flag", [
    ("renamed", "-Wl,--build-id"), ("renamed", NO_ID), ("overwritten", NO_ID),
    ("recreated", NO_ID)])
def test_replacement_gives_no_wrong_names(lab, agent, collector, id_flag, how):
    binary = build_c(lab.directory / "program", SPIN, id_flag)
    other = build_c(lab.directory / "other", SPIN, "-DNAME=other_work", id_flag)

    def replace():
        if how == "recreated":
            binary.unlink()
        other.rename(binary) if how == "renamed" else shutil.copy(other, binary)

    run_unseen(agent, collector, f"{binary} 50", replace)
    assert "0x" in hottest(collector)
    assert "other_work" not in collector.samples_by("symbol")


def test_library_overwritten_with_an_old_date_and_loaded_again(lab, agent, collector):
    one, two = (build_c(lab.directory / f"{n}.so", SPIN, "-shared", f"-DNAME=work_{n}", NO_ID)
                for n in (1, 2))
    host = lab.processes.start_gated([build_c(lab.directory / "host", r"""
        #include <dlfcn.h>
        #include <stdlib.h>
        #include <sys/prctl.h>
        #include <unistd.h>
        static void *run(const char *path, const char *comm, char *milliseconds) {
            prctl(PR_SET_NAME, comm);
            void *library = dlopen(path, RTLD_NOW);
            ((int (*)(int, char **))dlsym(library, "main"))(2, (char *[]){ "", milliseconds });
            return library;
        }
        int main(int argc, char **argv) {
            char byte;
            write(1, "ready\n", 6), read(0, &byte, 1);
            dlclose(run(argv[2], "p1", "50"));
            system(argv[3]);
            run(argv[2], "p2", "100");
            write(1, "done\n", 5), read(0, &byte, 1);
        }"""), one, f"cp -p {two} {one}"])
    recorder = agent.start_recording(*FAST, "-p", host.pid, to=collector)
    recorder.signal(signal.SIGSTOP)
    host.open_gate().wait_for("done", "stdout")
    recorder.signal(signal.SIGCONT)
    recorder.stop()
    assert own_functions(collector) == {("p2", "work_2")}


# Runs $OVERWRITE whenever the agent calls HOOK, a library's function, until it has succeeded.
OVERWRITER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#define TEXT(name) #name
#define NEXT(name) dlsym(RTLD_NEXT, TEXT(name))
void *HOOK(void *a, void *b) {
    static int done;
    done = done || system(getenv("OVERWRITE")) == 0;
    return ((void *(*)(void *, void *))NEXT(HOOK))(a, b);
}"""


@pytest.mark.parametrize("moment, id_flag, file", [
    ("XXH3_createState", NO_ID, "program"), ("gelf_newehdr", NO_ID, "program"),
    ("gelf_newehdr", "-Wl,--build-id", "program"), ("gelf_newehdr", NO_ID, "program.debug"),
    ("gelf_newehdr", "-Wl,--build-id", "program.debug")])
def test_file_overwritten_while_the_agent_reads_it(lab, collector, moment, id_flag, file):
    """The moments are those of hashing it, and of copying its symbols."""
    old, new = lab.new_directory("old"), lab.new_directory("new")
    for directory, name in ((old, "work_1"), (new, "work_2")):
        binary = build_c(directory / "program", SPIN, "-static", f"-DNAME={name}", id_flag)
        if file != "program":
            split_debug(binary, link=True)
    hook = build_c(lab.directory / "hook.so", OVERWRITER, "-shared", f"-DHOOK={moment}")
    if moment == "gelf_newehdr":  # so that no other symbols are wanted
        warm_up = build_c(lab.directory / "warm", SPIN, "-static")
        lab.agent("other").record(*FAST, to=collector, command=[warm_up, 50])
    agent = lab.agent("alpha", env={"LD_PRELOAD": hook, "OVERWRITE": f"cp {new}/next {old / file}"})
    run_unseen(agent, collector, f"exec {old}/program 50",
               lambda: shutil.copy(new / file, new / "next"))
    assert (old / file).read_bytes() == (new / file).read_bytes()
    assert collector.samples_by("dso")["program"] > 0
    assert "work_2" not in collector.samples_by("symbol")


@IDS
def test_dlopen_at_a_reused_address(lab, agent, collector, id_flag):
    for name in ("one", "two"):
        build_c(lab.directory / f"{name}.so", SPIN, "-shared", f"-DNAME=work_{name}", id_flag)
    host = build_c(lab.directory / "host", r"""
        #include <dlfcn.h>
        int main(int argc, char **argv) {
            char *arguments[][2] = { { "", "100" }, { "", "200" } };
            for (int i = 0; i < 2; i++) {
                void *library = dlopen(argv[1 + i], RTLD_NOW);
                ((int (*)(int, char **))dlsym(library, "main"))(2, arguments[i]);
                dlclose(library);
            }
        }""")
    agent.record(*FAST, to=collector,
                 command=[host, lab.directory / "one.so", lab.directory / "two.so"])
    rows = collector.report(by="dso,symbol")["rows"][:2]
    assert {(row["dso"], row["symbol"]) for row in rows} == {
        ("one.so", "work_one"), ("two.so", "work_two")}


@IDS
def test_container_with_another_file_at_the_same_path(lab, agent, collector, id_flag):
    inside, outside = lab.new_directory("inside"), lab.new_directory("outside")
    build_c(inside / "program", SPIN, id_flag)
    build_c(outside / "program", SPIN, "-DNAME=host_work", id_flag)
    record_own_work(agent, collector, in_container(inside, outside, '"$1"/program 600000'))
    assert hottest(collector) == "own_work"


@IDS
@pytest.mark.parametrize("running", [False, True])
def test_container_whose_root_is_an_overlay(root, lab, agent, collector, id_flag, running):
    image, layers = lab.new_directory("image"), lab.new_directory("layers")
    build_c(image / "program", SPIN, "-static", id_flag)
    script = f"""mount -t tmpfs none {layers} && cd {layers} && mkdir upper work root
        mount -t overlay -o lowerdir={image},upperdir=upper,workdir=work none root || exit
        read gate; cd root && mkdir old && pivot_root . old && exec /program --gate 600000"""
    container = lab.processes.start(["unshare", "--mount", "sh", "-c", script],
                                    stdin=subprocess.PIPE)
    if running:
        container.open_gate().wait_for("ready", "stdout")
    recorder = agent.start_recording(*FAST, "--chunk-seconds", 0.1, "-p", container.pid,
                                     to=collector)
    if not running:
        container.open_gate().wait_for("ready", "stdout")
    container.open_gate()
    wait_until(lambda: collector.samples() > 100, "samples")
    recorder.stop()
    assert own_functions(collector) == {("program", "own_work")}


def test_ended_process_of_a_container_that_lives_on(lab, agent, collector, user):
    inside, outside = user.home / "inside", user.home / "outside"
    for directory in (user.home, inside, outside):
        directory.mkdir(exist_ok=True)
        directory.chmod(0o755)
    build_c(inside / "program", SPIN)
    container = lab.processes.start(in_container(inside, outside, "echo ready; sleep 600"))
    container.wait_for("ready", "stdout")
    run_unseen(agent, collector, f"nsenter -t {container.pid} -m {outside}/program 50", lambda: 0)
    assert hottest(collector) == "own_work"


def test_debug_file_inside_a_container(lab, agent, collector):
    binary = build_c(lab.directory / "program", SPIN)
    hex_id, debug = build_id(binary), lab.new_directory("lib") / "debug"
    place = debug / ".build-id" / hex_id[:2] / f"{hex_id[2:]}.debug"
    place.parent.mkdir(parents=True)
    split_debug(binary).rename(debug / "program")
    place.symlink_to("../../program")
    Path("/usr/lib/debug").is_dir() or pytest.skip("needs the directory /usr/lib/debug")
    record_own_work(agent, collector, in_container(debug, "/usr/lib/debug", f"{binary} 600000"))
    assert hottest(collector) == "own_work"


CLOCK_READER = r"""
#include <time.h>
#include <unistd.h>
int main(void) {
    while (clock() < 300000)
        for (int i = 0; i < 1000; i++) {
            for (int j = 0; j < 50; j++)
                time(0);
            getppid();
        }
}"""


def test_kernel_and_vdso_read_as_in_perf(root, lab, agent, collector, perf):
    agent.record(*FAST, command=[build_c(lab.directory / "program", CLOCK_READER)])
    [chunk] = agent.chunks()
    theirs = perf.samples_by(chunk, "dso,sym")
    agent.flush(collector)
    ours = {(row["dso"], row["symbol"]): row["samples"]
            for row in collector.report(by="dso,symbol")["rows"] if row["samples"]}
    dsos = {"program", "[kernel.kallsyms]"} | ({"[vdso]"} if "x86" in platform.machine() else set())

    def named(counts):
        """perf 6.1 counts the PLT's stubs as _init."""
        return {key: n for key, n in counts.items()
                if key[0] in dsos and not re.search(r"0x|@plt$|^_init$", key[1])}

    assert {dso for dso, _ in named(ours)} == dsos
    assert named(ours) == named(theirs)


@pytest.mark.parametrize("ended", [False, True])
def test_vdso_of_a_32_bit_process(lab, agent, collector, ended):
    require_32_bits(lab)
    source = CLOCK_READER if ended else CLOCK_READER.replace("clock() < 300000", "1")
    binary = build_c(lab.directory / "program", source, "-m32")

    def names():
        return {row["symbol"] for row in collector.report(by="dso,symbol")["rows"]
                if row["dso"] == "[vdso]" and "0x" not in row["symbol"]}

    if ended:
        run_unseen(agent, collector, binary, lambda: 0)
    else:
        record_until(agent, collector, [binary], lambda: "__kernel_vsyscall" in names())
    # The 64-bit vDSO, which the agent has at hand, must not stand in.
    assert names() == set() if ended else "__kernel_vsyscall" in names()


def test_another_file_where_a_32_bit_vdso_was(lab, agent, collector):
    """As after an exec. Calls go through the vDSO, so the last ones have to do without."""
    require_32_bits(lab)
    process = lab.processes.start(["sh", "-c", 'read gate; exec "$0"', build_c(
        lab.directory / "program", r"""
        #include <fcntl.h>
        #include <sys/auxv.h>
        #include <sys/mman.h>
        #include <time.h>
        enum { SYS_write = 4, SYS_pause = 29, SYS_mmap = 90 };
        #define CALL(number, ...) ({ long result; __asm__ volatile("int $0x80" : "=a"(result) \
                                     : "a"(number), __VA_ARGS__ : "memory"); })
        void filler(void) { __asm__(".skip 40000"); }
        int main(int argc, char **argv) {
            Elf32_Ehdr *vdso = (void *)getauxval(AT_SYSINFO_EHDR);
            long map[] = { (long)vdso, vdso->e_shoff + vdso->e_shnum * vdso->e_shentsize,
                           PROT_READ, MAP_PRIVATE | MAP_FIXED, open(argv[0], O_RDONLY), 0 };
            while (clock() < 100000)
                for (int i = 0; i < 10000; i++)
                    time(0);
            CALL(SYS_mmap, "b"(map));
            CALL(SYS_write, "b"(1), "c"("done\n"), "d"(5));
            CALL(SYS_pause, "b"(0));
        }""", "-m32", "-Wl,-z,noseparate-code")], stdin=subprocess.PIPE)
    recorder = agent.start_recording(*FAST, "-p", process.pid, to=collector)
    recorder.signal(signal.SIGSTOP)
    process.open_gate().wait_for("done", "stdout")
    recorder.signal(signal.SIGCONT)
    recorder.stop()
    names = [row["symbol"] for row in collector.report(by="dso,symbol")["rows"]
             if row["dso"] == "[vdso]"]
    assert names and all(re.search(r"\+0x|__vdso_|__kernel_", name) for name in names)


BPF_RUNNER = r"""
#include <linux/bpf.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
static int load(void) {
    static struct bpf_insn code[2002] = { { BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1 } };
    for (int i = 1; i <= 2000; i++)
        code[i] = (struct bpf_insn){ BPF_ALU64 | BPF_MUL | BPF_K, .imm = 12345 };
    code[2001].code = BPF_JMP | BPF_EXIT;
    static union bpf_attr attr = { .prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = 2002,
        .insns = (long)code, .license = (long)"", .prog_name = "multiply" };
    return syscall(SYS_bpf, BPF_PROG_LOAD, &attr, sizeof(attr));
}
int main(void) {
    static char packet[64];
    static union bpf_attr run = { .test = { .data_in = (long)packet, .data_size_in = 64,
                                            .repeat = 1000 } };
    int early = EARLY ? load() : -1;
    if (write(1, "ready\n", 6) + read(0, packet, 1) < 6)
        return 1;
    run.test.prog_fd = EARLY ? early : load();
    while (clock() < 200000)
        if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof(run)))
            return 77;
}"""


def require_bpf_compiler():
    jit = Path("/proc/sys/net/core/bpf_jit_enable")
    if not jit.exists() or jit.read_text() == "0\n":
        pytest.skip("needs the BPF compiler")


@pytest.mark.parametrize("loaded_first", [0, 1])
def test_bpf_program(root, lab, agent, collector, perf, loaded_first):
    require_bpf_compiler()
    process = lab.processes.start_gated(
        [build_c(lab.directory / "program", BPF_RUNNER, f"-DEARLY={loaded_first}")])
    recorder = agent.start_recording(*FAST, "--chunk-seconds", 0.1, "-p", process.pid, to=collector)
    if process.open_gate().wait(None).returncode == 77:
        pytest.skip("needs the right to load BPF programs")
    recorder.wait()
    name = hottest(collector)
    assert re.fullmatch("bpf_prog_[0-9a-f]{16}_multiply", name)
    tool("tar", "-xf", collector.download(lab.directory / "symbols.tar", "export/symbols.tar"),
         "-C", perf.buildid_dir)
    theirs = perf.samples_by(collector.download(lab.directory / "perf.data"))
    assert theirs[name] == collector.samples_by("symbol")[name]


# Runs "first", and then "second" in its place, each until a byte comes. A child that is started
# before the gate, and so not recorded, loads them.
BPF_SWAPPER = r"""
#define _GNU_SOURCE
#include <linux/bpf.h>
#include <linux/sched.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
static const char *names[] = { "first", "second" };
static int load(int turn) {
    static struct bpf_insn code[2002] = { { BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1 } };
    for (int i = 1; i <= 2000; i++)
        code[i] = (struct bpf_insn){ BPF_ALU64 | BPF_MUL | BPF_K, .imm = 12345 + turn };
    code[2001].code = BPF_JMP | BPF_EXIT;
    static union bpf_attr attr = { .prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = 2002,
        .insns = (long)code, .license = (long)"" };
    strcpy(attr.prog_name, names[turn]);
    return syscall(SYS_bpf, BPF_PROG_LOAD, &attr, sizeof(attr));
}
int main(void) {
    static char packet[64];
    static union bpf_attr run = { .test = { .data_in = (long)packet, .data_size_in = 64,
                                            .repeat = 1000 } };
    int ask[2], answer[2], fd;
    if (pipe(ask) || pipe(answer))
        return 1;
    if (syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0) == 0) {
        for (int turn = 0; turn < 2 && read(ask[0], packet, 1) == 1; turn++)
            fd = load(turn), write(answer[1], &fd, sizeof(fd));
        return 0;
    }
    write(1, "ready\n", 6), read(0, packet, 1);
    for (int turn = 0; turn < 2; turn++) {
        write(ask[1], "", 1), read(answer[0], &run.test.prog_fd, sizeof(fd));
        prctl(PR_SET_NAME, names[turn]);
        while (!poll(&(struct pollfd){ 0, POLLIN }, 1, 0))
            syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof(run));
        read(0, packet, 1), close(run.test.prog_fd);
        usleep(300000); /* the kernel frees it after a grace period */
    }
}"""


def test_bpf_program_in_the_place_of_another(root, lab, agent, collector):
    require_bpf_compiler()
    process = lab.processes.start_gated([build_c(lab.directory / "program", BPF_SWAPPER)])
    recorder = agent.start_recording("-e", "cpu-clock", "--chunk-seconds", 0.5, "-p", process.pid,
                                     to=collector)

    def programs():
        return {(row["comm"], row["symbol"].split("_")[-1])
                for row in collector.report(by="comm,symbol")["rows"]
                if row["samples"] and re.match("bpf_prog_[0-9a-f]{16}_", row["symbol"])}

    for name in ("first", "second"):
        process.open_gate()
        wait_until(lambda: (name, name) in programs(), f"the {name} program")
    process.open_gate().wait()
    recorder.wait()
    assert programs() == {("first", "first"), ("second", "second")}


def agent_with_kallsyms(lab, text):
    kallsyms, script = lab.directory / "kallsyms", lab.directory / "agent"
    kallsyms.write_text(text)
    script.write_text("#!/bin/sh\nexec " + shlex.join([
        "unshare", "--mount", "sh", "-c", 'mount --bind "$0" /proc/kallsyms && exec "$@"',
        str(kallsyms), str(AGENT)]) + ' "$@"\n')
    script.chmod(0o755)
    return lab.agent("alpha", program=script)


@pytest.mark.parametrize("loaded, listed, shown", [
    ("multiply", "successor", "multiply"), ("multiply", "multiply_more", "multiply"),
    ("multiply_and_mu", "successor", "multiply_and_mu"),
    ("multiply_and_mu", "multiply_and_multiply", "multiply_and_multiply")])
def test_kallsyms_only_completes_a_bpf_name(root, lab, collector, loaded, listed, shown):
    """When the agent looks, the same code may lie at the same address under another name."""
    require_bpf_compiler()
    process = lab.processes.start_gated([build_c(
        lab.directory / "program", BPF_RUNNER.replace("multiply", loaded), "-DEARLY=1")])
    kallsyms = Path("/proc/kallsyms").read_text()
    lines = re.findall(rf"(?m)^(\w+ t bpf_prog_\w{{16}}_){loaded}\t", kallsyms)
    if not lines:
        pytest.skip("needs a BPF program that kallsyms lists")
    agent = agent_with_kallsyms(lab, "".join(f"{line}{listed}\t[bpf]\n" for line in lines))
    recorder = agent.start_recording(*FAST, "-p", process.pid, to=collector)
    process.open_gate().wait()
    recorder.wait()
    assert re.fullmatch("bpf_prog_[0-9a-f]{16}_" + shown, hottest(collector))


def test_hidden_kallsyms_upload_nothing(root, lab, collector):
    zeros = "".join(f"{0:016x} T {name}\n" for name in ("_stext", "_text", "schedule"))
    recorder = agent_with_kallsyms(lab, zeros).record(
        *FAST, "--chunk-seconds", 0.1, to=collector,
        command=[build_c(lab.directory / "program", CLOCK_READER)])
    assert recorder.stderr.count("kernel functions will have no names") == 1
    assert "[kernel.kallsyms]" in collector.samples_by("dso")
    assert "main" in collector.samples_by("symbol")
    assert b"_stext" not in stored_bytes(collector)


@pytest.mark.parametrize("file_mode, folder_mode", [(0o700, 0o755), (0o755, 0o700)])
def test_a_path_faked_in_a_namespace_gets_no_private_file_sent(root, agent, collector, user,
                                                               file_mode, folder_mode):
    if agent.processes.run(["unshare", "-Urm", "true"], status=None, **user.options).returncode:
        pytest.skip("needs user namespaces without privileges")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        secret = build_c(Path(folder) / "program", SPIN, "-DNAME=secret_work", SAME_ID)
        secret.chmod(file_mode)
        os.chmod(folder, folder_mode)
        build_c(user.home / "program", SPIN, SAME_ID)
        start = f"unshare -Urm sh -c 'mount --bind . {folder} && {secret} 50'"
        run_unseen(agent, collector, start, lambda: None, **user.options)
    assert collector.samples_by("dso")["program"] > 0
    assert b"secret_work" not in stored_bytes(collector)


@pytest.mark.parametrize("trick, id_flag", [
    ("symlink", SAME_ID), ("hard link", SAME_ID), ("rename", SAME_ID), ("fifo", SAME_ID),
    ("symlink", NO_ID), ("fifo", NO_ID)])
def test_swapped_path_gets_no_private_file_sent(root, agent, collector, user, lab, trick, id_flag):
    binary = build_c(user.home / "program", SPIN, id_flag)
    secret = build_c(user.home / "secret", SPIN, "-DNAME=secret_work", id_flag)
    secret.chmod(0o700)

    def swap():
        binary.unlink()
        {"symlink": os.symlink, "hard link": os.link, "rename": os.rename,
         "fifo": lambda _, path: os.mkfifo(path)}[trick](secret, binary)

    run_unseen(agent, collector, f"{binary} 50", swap, **user.options)
    assert collector.samples_by("dso")["program"] > 0
    assert b"secret_work" not in stored_bytes(collector)


@pytest.mark.parametrize("closed, ended", [
    ("binary", False), ("debug file", False), ("debug file", True), ("fifo", False),
    ("nothing", False), ("nothing", True)])
def test_only_what_the_process_could_read_is_sent(root, agent, collector, user, ended, closed):
    os.chown(user.home, 0, 0)
    user.home.chmod(0o755)
    binary = build_c(user.home / "program", SPIN)
    debug = split_debug(binary, link=True)
    if closed == "binary":
        binary.chmod(0o711)
    elif closed == "debug file":
        debug.chmod(0o600)
    elif closed == "fifo":
        debug.unlink()
        os.mkfifo(debug)
    if ended:
        run_unseen(agent, collector, f"{binary} 50", lambda: 0, **user.options)
    else:
        process = agent.processes.start_gated([binary, 600000], **user.options)
        recorder = agent.start_recording(*FAST, "--chunk-seconds", 0.1, "-p", process.pid,
                                         to=collector)
        process.open_gate()
        wait_until(lambda: "program" in collector.samples_by("dso"), "samples")
        recorder.stop()
    assert collector.samples_by("dso")["program"] > 0
    assert (b"own_work" in stored_bytes(collector)) == (closed == "nothing")
