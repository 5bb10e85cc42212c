"""Code that CFI describes oddly, wrongly or not at all, in the kernel's walk and in the agent's."""

import platform
import re

import pytest

from harness.elf import build_c, tool
from harness.machine import require_program, require_root
from harness.programs import ROOT
from harness.recorded_host import ROOMY, Host
from harness.scenes import FLAGS, LIBC, PLAY, SCENES, build_scenes, check_scene

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")

SOURCES = ROOT / "tests/workloads/unwind"
CLOCK = ["-e", "cpu-clock:u", "-F", 2000, *ROOMY]
MODES = ["auto", "dwarf"]
MAIN = rf"_start;{LIBC}main;"

# The first function that is a scene's own, and the whole stack while the scene spins.
ODD_FRAMES = {
    "run_bare_leaf": rf"{MAIN}run_bare_leaf;bare_leaf",
    "bare_caller": rf"{MAIN}run_bare_caller;bare_caller;bare_leaf",
    "in_rax": rf"{MAIN}run_in_rax;in_rax;helper",
    "in_r12": rf"{MAIN}run_in_r12;in_r12;helper",
    "in_memory": rf"{MAIN}run_in_memory;in_memory;helper",
    "in_indexed_memory": rf"{MAIN}run_in_indexed_memory;in_indexed_memory",
    "in_context": r"[^;]+;in_context;bare_leaf",
    "on_function": "fiber_bottom;on_function;in_fiber;bare_leaf",
    "on_zero": "on_zero;in_fiber;bare_leaf",
    "on_assembly": "bare_bottom;on_assembly;in_fiber;bare_leaf",
}


@pytest.fixture(scope="module")
def odd_program(module_lab):
    """With frame pointers in its C, which lead past a frame that has none."""
    program = module_lab.new_directory("odd") / "odd_frames"
    tool("gcc", *FLAGS, "-fno-omit-frame-pointer", "-o", program, SOURCES / "odd_frames.c",
         SOURCES / "odd_frames.S")
    return program


@pytest.fixture(scope="module", params=MODES)
def odd_frames(request, module_lab, shared_collector, odd_program):
    return Host(module_lab, shared_collector).record("--call-graph", request.param, *CLOCK,
                                                     command=[odd_program, 0.04])


@pytest.mark.parametrize("scene", ODD_FRAMES)
def test_odd_frames(odd_frames, scene):
    leaf = ODD_FRAMES[scene].rpartition(";")[2]
    odd_frames.check(rf"(^|;){scene};(.*;)?{leaf}$|(^|;)(?={scene}$){leaf}$",
                     ODD_FRAMES[scene] + "$")
    assert odd_frames.cut(f"^{scene}$") < 0.05


def test_no_leaf_has_other_callers(odd_frames):
    odd_frames.check("(bare_leaf|helper)$", f"({'|'.join(ODD_FRAMES.values())})$")


def test_the_kernel_needs_no_copies_for_them(host, processes, odd_program):
    require_root("BPF")
    target = processes.start([odd_program, 0.005, "forever"])
    host.agent.start_recording(*CLOCK, "--chunk-seconds", 0.1, "-p", target.pid, to=host.collector)
    host.wait_for_few_copies(0.01)


@pytest.mark.parametrize("mode, flags", [("auto", []), ("dwarf", []), ("auto", ["-static"])])
def test_musl_which_has_no_cfi(host, tmp_path, mode, flags):
    program = build_scenes(tmp_path / "scenes", *flags, "-fno-asynchronous-unwind-tables",
                           compiler=require_program("musl-gcc"))
    host.record("--call-graph", mode, *CLOCK,
                command=[program, 0.05, "libc", "vdso", "signal", "thread"])
    play = r"_start;(?:[^;]+;){1,3}main;play;"
    host.check("compare;work", rf"{play}scene_libc;{LIBC}compare;work")
    host.check("handler;work", rf"{play}scene_signal;interrupted;[^;]+;handler;work")
    host.check("thread_main;work", r"[^;]+;[^;]+;thread_main;work")
    assert host.event()["cut_share"] < 0.005


@pytest.mark.parametrize("mode", MODES)
def test_a_program_that_bolt_has_rewritten(host, tmp_path, mode):
    program = build_scenes(tmp_path / "scenes", "-no-pie", "-Wl,-q")
    (tmp_path / "profile").write_text("no_lbr\n1 work 30 1000\n")
    tool(require_program("llvm-bolt-16"), program, "-o", tmp_path / "bolted",
         f"-data={tmp_path}/profile", "-reorder-functions=hfsort")
    host.record("--call-graph", mode, *CLOCK, command=[tmp_path / "bolted", 0.05, "plain", "libc"])
    for scene in ("plain", "libc"):
        check_scene(host.stacks(), scene)
    assert host.cut("^work$") == 0


LINKERS = {
    "bfd": ["-fuse-ld=bfd"],
    "bfd with IBT": ["-fuse-ld=bfd", "-fcf-protection", "-Wl,-z,ibtplt"],
    "gold": ["-fuse-ld=gold"],
    "lld": ["-fuse-ld=lld"],
    "lld with IBT": ["-fuse-ld=lld", "-fcf-protection", "-Wl,-z,force-ibt"],
    "mold": ["-fuse-ld=mold"],
}


@pytest.mark.parametrize("mode", MODES)
def test_every_linkers_plt(host, tmp_path, mode):
    """With LD_BIND_NOT, each call goes through the head of the PLT and the loader too."""
    require_program("mold")
    programs = [build_scenes(tmp_path / str(number), "-Wl,-z,lazy", *flags)
                for number, flags in enumerate(LINKERS.values())]
    script = 'for program; do "$program" 0.05 plt; LD_BIND_NOT=1 "$program" 0.01 plt; done'
    # With small copies, so that the ring holds all samples.
    host.record("--call-graph", mode.replace("dwarf", "dwarf,6144"), "-e", "cpu-clock:u",
                "-F", 5000, *ROOMY, command=["sh", "-c", script, "sh", *programs])
    for number, linker in enumerate(LINKERS):
        stacks = host.stacks(match=f'comm="{number}"', focus="^scene_plt$")
        assert sum(n for stack, n in stacks.items()
                   if re.search(r"scene_plt;([^;]*plt|\d\+0x\w+)$", stack)) >= 5, linker
    host.check("getconcurrency|scene_plt", rf"{PLAY}scene_plt(;|$)")
    assert host.event()["cut_share"] < 0.005


@pytest.mark.parametrize("mode", MODES)
def test_openssl(host, mode):
    host.record("--call-graph", mode, *CLOCK, command=[
        "sh", "-c", "for bits in 2048 2112; do openssl genrsa $bits; done >/dev/null; "
        "for name in sha1 sha256 sha512 sha3-256; do head -c 30M /dev/zero | openssl $name; done; "
        "for name in aes-128-cbc chacha20; do head -c 50M /dev/zero | "
        "openssl enc -$name -pbkdf2 -k key >/dev/null; done"])
    event = host.event(match='comm="openssl"')
    assert event["samples"] > 200 and event["cut_share"] < 0.005


def test_frame_pointers_lead_on_where_the_copy_ends(host, tmp_path):
    program = build_scenes(tmp_path / "scenes", "-fno-omit-frame-pointer")
    host.record("--call-graph", "dwarf,64", *CLOCK,
                command=[program, 0.05, "plain", "jit", "thread"])
    host.check("realigned;work$", rf"{LIBC}main;play;scene_plain;realigned;work$")
    host.check(r"\[jit\].*;work$", SCENES["jit"][1].replace("_start;", ""))
    host.check("thread_main;work$", SCENES["thread"][1])
    assert host.cut("^work$") < 0.05


ONE_FRAME_POINTER = r"""
#define NAMED __attribute__((noipa)) static
NAMED void descend(int levels)
{
    volatile char frame[100];
    if (levels) descend(levels - 1);
    else for (volatile int i = 0; i < 100000000; i++) {}
    frame[0] = 0;
}
__attribute__((optimize("no-omit-frame-pointer"))) int main(void) { descend(50); return 0; }
"""


def test_they_do_not_lead_past_frames_without_one(host, tmp_path):
    """The frame pointer is still main's, so main's caller could pass for that of descend."""
    program = build_c(tmp_path / "deep", ONE_FRAME_POINTER, "-fomit-frame-pointer")
    host.record("--call-graph", "dwarf,1024", *CLOCK, command=[program])
    host.check("descend$", "(descend;)+descend$", 0.99)
    assert host.cut("^descend$") > 0.9


PAGES = 80


def much_code_with_frame_pointers():
    """Each page's function calls the next. The last calls a leaf in its own page, and later one in
    the page of the first, which is the last that a walk comes to."""
    def function(name, body):
        return f".type {name}, @function; {name}: {body}; ret; .size {name}, . - {name};"

    def step(i):
        call = f"call step{i + 1}" if i + 1 < PAGES else "call *%rdi"
        return function(f"step{i}", f"push %rbp; mov %rsp, %rbp; {call}; pop %rbp")
    spin = "mov $1000000, %ecx; 1: dec %ecx; jnz 1b"
    page = ".balign 65536, 0xcc;"
    code = (page + step(0) + function("far_leaf", spin) +
            "".join(page + step(i) for i in range(1, PAGES)) + function("near_leaf", spin) + page)
    return f"""
        __asm__(".text; {code}");
        #pragma GCC visibility push(hidden)
        void step0(void (*)(void)), near_leaf(void), far_leaf(void);
        int main(void) {{ for (int i = 0; i < 600; i++) step0(i < 300 ? near_leaf : far_leaf); }}
    """


@pytest.mark.parametrize("mode", MODES)
def test_a_leaf_keeps_its_caller_in_a_page_that_only_callers_had_used(host, tmp_path, mode):
    """The agent stops analysing such code for callers, and must take it up again for a sample."""
    program = build_c(tmp_path / "large", much_code_with_frame_pointers())
    host.record("--call-graph", mode, *CLOCK, command=[program])
    steps = "".join(f"step{i};" for i in range(PAGES))
    host.check("near_leaf$", rf"{MAIN}{steps}near_leaf$")
    host.check("far_leaf$", rf"{MAIN}{steps}far_leaf$")
    assert host.cut("_leaf$") == 0
