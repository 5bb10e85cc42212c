"""Building small programs in many ways, and what binutils say about them."""

import re
import subprocess
from pathlib import Path

from .machine import require_program

# program [--gate] [MILLISECONDS]: computes in one function, whose name -DNAME= sets.
SPIN = r"""
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifndef NAME
#define NAME own_work
#endif
__attribute__((noipa)) static void NAME(long milliseconds)
{
    /* GNU ld leaves symbols out of the build-id, so the name goes into the data too. */
    __asm__ volatile("" : : "r"(__func__));
    while (clock() / 1000 < milliseconds)
        for (volatile int i = 0; i < 200000; i++) {}
}
int main(int argc, char **argv)
{
    char byte;
    if (argc > 1 && !strcmp(argv[1], "--gate") && write(1, "ready\n", 6) + read(0, &byte, 1) < 6)
        return 1;
    NAME(atol(argv[argc - 1]));
    return 0;
}
"""

# Runs each argument in turn in a shell, as process 500.
PID_REUSER = r"""
#include <linux/sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
int main(int argc, char **argv) {
    pid_t pid = 500;
    struct clone_args args = { .exit_signal = SIGCHLD, .set_tid = (long)&pid, .set_tid_size = 1 };
    for (int i = 1, status; i < argc; i++) {
        if (syscall(SYS_clone3, &args, sizeof(args)) == 0)
            execl("/bin/sh", "sh", "-c", argv[i], NULL);
        if (wait(&status) != pid || status)
            return 1;
    }
}"""

SPIN_GO = """
package main
import ("fmt"; "time")
//go:noinline
func spin(n int) (sum int) { for i := 0; i < n; i++ { sum += i * i }; return }
func main() {
    for start := time.Now(); time.Since(start) < 200*time.Millisecond; { spin(1e6) }
    fmt.Println()
}
"""


def tool(*argv: object) -> str:
    done = subprocess.run([str(word) for word in argv], capture_output=True, text=True)
    assert done.returncode == 0, f"{argv}: {done.stderr}"
    return done.stdout


def build_c(output: Path, source: str, *flags: object) -> Path:
    file = output.with_suffix(".c")
    file.write_text(source)
    tool("gcc", "-O1", "-fPIC", "-Wl,--build-id", "-o", output, file, *flags)
    return output


def build_go(output: Path, *flags: object) -> Path:
    file = output.with_suffix(".go")
    file.write_text(SPIN_GO)
    tool(require_program("go"), "build", *flags, "-o", output, file)
    return output


def build_id(binary: Path) -> str:
    found = re.search(r"Build ID: (\w+)", tool("readelf", "-n", binary))
    assert found
    return found[1]


def code_segment(binary: Path) -> tuple[int, int, int]:
    """Its offset, address and size."""
    found = re.search(r"LOAD +(\w+) (\w+) \w+ \w+ (\w+) R E", tool("readelf", "-lW", binary))
    assert found
    return int(found[1], 16), int(found[2], 16), int(found[3], 16)


def code_offsets(binary: Path) -> range:
    offset, _, size = code_segment(binary)
    return range(offset, offset + size)


def functions(binary: Path) -> list[tuple[int, int, str]]:
    """Start, end and name of those with a size, at offsets in the file."""
    offset, address, _ = code_segment(binary)
    rows = re.findall(r": (\w+) +([1-9]\d*|0x\w+) I?FUNC +\w+ +\w+ +\d+ (.*)",
                      tool("readelf", "-sW", binary))
    return [(start := int(value, 16) - address + offset, start + int(size, 0), name)
            for value, size, name in rows]


def split_debug(binary: Path, link: bool = False) -> Path:
    """Strips binary, and returns its debug file."""
    debug = binary.with_suffix(".debug")
    tool("objcopy", "--only-keep-debug", binary, debug)
    tool("objcopy", "--strip-all", *([f"--add-gnu-debuglink={debug}"] if link else []), binary)
    return debug


def add_minidebuginfo(binary: Path) -> None:
    """Strips binary but for a .gnu_debugdata section."""
    debug = split_debug(binary)
    tool("xz", debug)
    tool("objcopy", "--add-section", f".gnu_debugdata={debug}.xz", binary)
