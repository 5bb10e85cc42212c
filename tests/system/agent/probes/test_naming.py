"""What the name of a probe stands for, and which probes are refused."""

import shutil

import pytest

from harness import elf
from harness.machine import require_program

pytestmark = pytest.mark.usefixtures("root")

NO_STACKS = ("--call-graph", "none")

# The number of calls of each function is a different power of two, so a sum tells which were hit.
LIBRARY = r"""
#define CALLED __attribute__((noipa))
CALLED int price_new(int n) { return n + 1; }
CALLED int price_old(int n) { return price_new(n) + 1; }
CALLED int tax_new(int n) { return n + 2; }
CALLED int tax_old(int n) { return n + 3; }
__asm__(".symver price_new, price@@V2\n.symver price_old, price@V1\n"
        ".symver tax_new, tax@@V2\n.symver tax_old, tax@V1");
CALLED static int helper(int n) { return n + 4; }
int stock(int n) { return helper(n); }
int inventory(int n) __attribute__((alias("stock")));
"""
SECOND_UNIT = r"""
__attribute__((noipa)) static int helper(int n) { return n + 5; }
int refund(int n) { return helper(n); }
"""
PROGRAM = r"""
#include <string>
#include <ucontext.h>
#define CALLED __attribute__((noipa))
#define TIMES(count, call) for (int i = 0; i < count; i++) call
extern "C" int price(int), tax(int), old_price(int), old_tax(int), stock(int), refund(int);
__asm__(".symver old_price, price@V1\n.symver old_tax, tax@V1");
namespace shop {
CALLED int total(int n) { return n < 2 ? n : tax(n); }
CALLED int total(double n) { return 1; }
template <class T> CALLED T twice(T n) { return n + n; }
CALLED std::string label() { return "x"; }
CALLED void check(int n) { if (n) throw n; }
CALLED void pay(int n) { check(n); }
CALLED void yield(ucontext_t *from, ucontext_t *to) { swapcontext(from, to); }
}
int main(int count, char **) {
    TIMES(1, price(i)); TIMES(2, old_price(i)); TIMES(4, tax(i)); TIMES(8, old_tax(i));
    TIMES(16, stock(i)); TIMES(32, refund(i));
    TIMES(64, shop::total(0)); TIMES(128, shop::total(0.5));
    TIMES(256, shop::twice(1)); TIMES(512, shop::twice(1.5)); TIMES(1024, shop::label());
    try { shop::pay(count - 1); } catch (int) {}
}
"""
# gcc gives these as a global variable, indexed memory, a byte register and a constant.
USDT = r"""
#include <sys/sdt.h>
long debt = -7;
int stock[100] = { [5] = 55 };
struct { int first, second; } pair = { 1, 42 };
__attribute__((noipa)) void sell(long *prices, int item, signed char change, long day) {
    STAP_PROBE6(shop, sold, debt, stock[item], pair.second, prices[day], change, -5);
}
int main(void) { sell((long[]){ 10, 11, 12, 13 }, 5, -3, 3); }
"""
GO = """package main

//go:noinline
func deep(n int) int {
    if n == 0 {
        return 0
    }
    return deep(n-1) + 1
}

func main() { deep(999) }
"""


@pytest.fixture(scope="module")
def shop(module_lab):
    """A C++ program, and a stripped library with a debug file beside it."""
    directory = module_lab.new_directory("shop")
    for name, text in {"second.c": SECOND_UNIT, "shop.cc": PROGRAM,
                       "versions": "V1 { global: *; }; V2 {} V1;"}.items():
        (directory / name).write_text(text)
    library = elf.build_c(directory / "libshop.so", LIBRARY, directory / "second.c", "-shared",
                          f"-Wl,--version-script={directory}/versions,-soname,libshop.so")
    elf.split_debug(library, link=True)
    elf.tool(require_program("g++"), "-O2", directory / "shop.cc", library,
             f"-Wl,-rpath,{directory}", "-o", directory / "shop")
    return directory


@pytest.fixture(scope="module")
def go_program(module_lab):
    source = module_lab.new_directory("go") / "deep.go"
    source.write_text(GO)
    elf.tool(require_program("go"), "build", "-ldflags=-s -w", "-o", source.with_suffix(""), source)
    return source.with_suffix("")


def count_hits(agent, collector, probes, command, *flags, **options):
    events = [word for probe in probes for word in ("-e", probe)]
    agent.record("-c", 1, "-m", 1024, *NO_STACKS, *events, *flags, command=command, to=collector,
                 **options)
    return {event["name"]: event["samples"] for event in collector.stats()["events"]}


def test_each_call_of_a_name_counts_once(shop, agent, collector):
    expected = {
        "uprobe:libshop:price": 1 + 2,  # the old version calls the new one
        "uprobe:./libshop.so:tax": 4 + 8,
        "uprobe:libshop.so:inventory": 16,
        "uprobe:libshop:helper": 16 + 32,
        "latency:shop:shop::total": 64 + 128,
        'uprobe:shop:"shop::total(double)"': 128,
        "uprobe:./shop:shop::twice": 256 + 512,
        f"uprobe:{shop}/shop:shop::twice<int>": 256,
        "uprobe:shop:_ZN4shop5totalEi": 64,
        f"uprobe:../{shop.name}/shop:shop::label": 1024,
    }
    assert count_hits(agent, collector, expected, ["./shop"], cwd=shop,
                      env={"LD_LIBRARY_PATH": shop}) == expected


def test_a_go_function_counts_once_although_its_stack_grows(go_program, agent, collector):
    probe = f"uprobe:{go_program}:main.deep"
    assert count_hits(agent, collector, [probe], [go_program]) == {probe: 1000}


def test_usdt_arguments_wherever_the_compiler_has_put_them(lab, agent, collector):
    program = elf.build_c(lab.directory / "sold", USDT, "-O2", "-fPIE")
    arguments = [f"arg{number}" for number in range(6)]
    count_hits(agent, collector, [f"usdt:{program}:sold({','.join(arguments)})"], [program])
    keys = [f"field_{argument}" for argument in arguments]
    [row] = collector.report(by=",".join(keys))["rows"]
    assert [int(row[key]) for key in keys] == [-7, 55, 42, 13, -3, -5]


@pytest.mark.parametrize("probe, words", [
    ("uprobe:shop:shop::totla", "did you mean shop::total?"),
    ("uprobe:shop:label", "did you mean shop::label?"),
    ("uprobe:shop:stock", "name the library that defines it"),
    ("uprobe:./absent:main", "there is no file"),
    ("uprobe:./shop.cc:main", "no 64-bit program or library"),
    ("uprobe:libc:strlen", "is an IFUNC"),
    ("usdt:shop:shop:sold", "without USDT probes"),
    ("usdt:libstdc++:libstdcxx:thorw", "did you mean libstdcxx:throw"),
    ("latency:shop:shop::pay", "a call of __cxa_throw"),
    ("latency:shop:shop::yield", "a call of swapcontext"),
    ("uretprobe:shop:_start", "entered without a call"),
    ("uretprobe:libc:_setjmp", "returns twice"),
    ("latency:libc:dlsym", "reads its return address"),
])
def test_a_refusal_says_why_and_runs_nothing(shop, agent, probe, words):
    refused = agent.record(*NO_STACKS, "-e", probe, command=["echo", "ran"], cwd=shop, status=None)
    assert refused.returncode and words in refused.stderr and not refused.stdout


@pytest.mark.parametrize("kind", ["uretprobe", "latency"])
def test_go_takes_no_return_probe_even_if_unsafe(go_program, agent, kind):
    refused = agent.record(*NO_STACKS, "--unsafe-return-probes", "-e",
                           f"{kind}:{go_program}:main.deep", command=[go_program], status=None)
    assert refused.returncode and "it is a Go program" in refused.stderr


def test_the_unsafe_flag_allows_a_function_that_could_throw(shop, agent, collector):
    probe = f"latency:{shop}/shop:shop::pay"
    assert count_hits(agent, collector, [probe], [shop / "shop"],
                      "--unsafe-return-probes") == {probe: 1}


def test_a_strangers_debug_file_cannot_point_into_a_function(shop, lab, agent):
    library = shutil.copy(shop / "libshop.so", lab.directory)
    forged = lab.directory / "libshop.debug"
    start = next(start for start, _, name in elf.functions(shop / "libshop.so") if "stock" in name)
    elf.tool("objcopy", f"--add-symbol=middle={start + 1},function,global",
             shop / forged.name, forged)
    forged.chmod(0o644)
    shutil.chown(forged, "nobody")
    flags = (*NO_STACKS, "-e", f"uprobe:{library}:helper", "-e", f"uprobe:{library}:middle")
    assert "no function middle" in agent.record(*flags, command=["true"], status=None).stderr
    shutil.chown(forged, "root")
    agent.record(*flags, command=["true"])
