"""Real recordings for the collector's benchmarks: two compilers, an interpreter and a database.

Debian builds gcc, python3 and sqlite3 without frame pointers. Go's compiler has deep stacks.
One run of the programs is recorded by stock perf at 10 kHz and at 99 Hz at once.
Another recording has a few shallow stacks, on which perf is at its quickest.
"""

import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from harness import ROOT, workload  # noqa: E402

FAST_HZ, SLOW_HZ = 10000, 99
CPU_SECONDS = 100  # a million samples
SHALLOW_HZ, SHALLOW_SECONDS = 25000, 30

PYTHON = """
import ast, json, pathlib, re, sysconfig, time, zlib
while True:
    for path in sorted(pathlib.Path(sysconfig.get_path("stdlib")).glob("*.py")):
        text = path.read_text()
        compile(ast.parse(ast.unparse(ast.parse(text))), path.name, "exec")
        zlib.compress(json.dumps(sorted(re.findall(r"\\w+", text))).encode())
        if time.process_time() > 3:
            raise SystemExit
"""

SQL = """
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer INTEGER, item TEXT, price REAL);
CREATE INDEX by_customer ON orders (customer, item);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200000)
INSERT INTO orders SELECT i, abs(random()) % 5000, hex(randomblob(4)), i * 0.37 FROM n;
SELECT count(*) FROM orders a JOIN orders b USING (customer) WHERE a.item < b.item AND a.id < 40000;
UPDATE orders SET price = price * 1.1, item = lower(item) WHERE customer % 3 = 0;
SELECT customer, sum(price), rank() OVER (ORDER BY sum(price)) FROM orders GROUP BY 1;
VACUUM;
"""


def steps(scratch: Path) -> dict[str, list[str]]:
    """For each program, shell commands to take in turn."""
    flags = subprocess.check_output(["pkg-config", "--cflags", "glib-2.0"], text=True).strip()
    sources = sorted([*ROOT.glob("shared/*/*.c"), *ROOT.glob("collector/segment/*.c")])
    go = f"GOCACHE={scratch}/go GOFLAGS=-p=1 go build -a"
    return {
        "gcc": [f"gcc -O2 -g -w -D_GNU_SOURCE -I{ROOT} {flags} -c {source} -o {scratch}/out.o"
                for source in sources],
        "go": [f"{go} {package}" for package in ("fmt", "go/types", "net/url", "encoding/json")],
        "python3": [f"/usr/bin/python3 -c {shlex.quote(PYTHON)}"],
        "sqlite3": [f"rm -f {scratch}/db; sqlite3 {scratch}/db {shlex.quote(SQL)}"],
    }


def run_programs(scratch: Path, names: list[str]) -> None:
    """Always the program that has had the least CPU time, so every stretch holds a mix."""
    commands = steps(scratch)
    used = dict.fromkeys(names, 0.0)
    while sum(used.values()) < CPU_SECONDS:
        name = min(used, key=used.__getitem__)
        commands[name].append(commands[name].pop(0))
        before = os.times()
        subprocess.run(commands[name][-1], shell=True, check=True, stdout=subprocess.DEVNULL)
        after = os.times()
        used[name] += (after.children_user + after.children_system
                       - before.children_user - before.children_system)


def recordings(directory: Path) -> dict[int, Path]:
    """By frequency. They are made unless the directory has them from an earlier run."""
    files = {hz: directory / f"{hz}hz.data" for hz in (FAST_HZ, SLOW_HZ)}
    done = directory / "recorded"
    if done.exists():
        return files
    names = ["gcc", "python3", "sqlite3", "go"]
    print(f"recording {', '.join(names)} for about two minutes", file=sys.stderr)
    programs = subprocess.Popen([sys.executable, __file__, directory, *names],
                                stdin=subprocess.PIPE)
    recorders = [subprocess.Popen(["perf", "record", "-q", "-g", "-e", "cpu-clock", "-F", str(hz),
                                   "-m", "8M", "--sample-cpu", "--no-buildid-cache",
                                   "-p", str(programs.pid), "-o", file])
                 for hz, file in files.items()]
    time.sleep(3)  # for both to attach
    programs.communicate(b"\n")
    statuses = [process.wait() for process in (programs, *recorders)]
    if any(statuses):
        sys.exit(f"recording failed with the statuses {statuses}")
    done.touch()
    return files


def shallow_recording(directory: Path) -> Path:
    """Half user code and half system calls. Its programs are kept beside it, for their symbols."""
    file = directory / "shallow.data"
    if not file.exists():
        print(f"recording shallow stacks for {SHALLOW_SECONDS} s", file=sys.stderr)
        split, syscalls = (shlex.quote(shutil.copy(workload(name)[0], directory.resolve()))
                           for name in ("split", "syscalls"))
        half = SHALLOW_SECONDS // 2
        # The limit on CPU time ends syscalls.
        script = f"{split} {half} 1; ulimit -t {half}; {syscalls} {10**12}; true"
        subprocess.run(["perf", "record", "-q", "-g", "-e", "cpu-clock", "-F", str(SHALLOW_HZ),
                        "-m", "8M", "--no-buildid-cache", "-o", file.with_suffix(".part"),
                        "sh", "-c", script], check=True, capture_output=True)
        file.with_suffix(".part").rename(file)
    return file


if __name__ == "__main__":
    sys.stdin.readline()
    run_programs(Path(sys.argv[1]), sys.argv[2:])
