"""Real programs, recorded with no flag but the frequency: their stacks are whole and right."""

import re
import socket
from pathlib import Path

import psycopg2

from harness import wait_until
from harness.balancer import accepts
from harness.elf import tool
from harness.machine import require_debian, require_program, require_root
from harness.postgres import Postgres
from harness.processes import free_port
from harness.programs import ROOT
from harness.recorded_host import ROOMY
from harness.scenes import SOURCE

WHOLE = 0.995
SAMPLES = 1500
RATE = ["-F", 4000]
# Debian strips its programs, so only the C library's frames have names for certain.
FROM_START = r"[^;]+;(__libc_start_main|_dl_start|_dl_init|libc\.so)|[^;]*(clone|start_thread)"


def check_whole(host, root=FROM_START, **query):
    root += "|entry_SYSCALL|asm_"  # a task has no user stack while it starts or ends
    event = host.event(**query)
    stacks = host.stacks(**query)
    rooted = sum(samples for stack, samples in stacks.items() if re.match(root, stack))
    print(f"{event['samples']} samples, {event['cut_stacks']} cut, {rooted} from the root")
    assert event["samples"] >= 500
    assert event["cut_share"] <= 1 - WHOLE and rooted >= WHOLE * stacks.total(), \
        [stack[:200] for stack in stacks if not re.match(root, stack)][:9]


def record_under_load(host, pid, load=lambda: None, root=FROM_START, pause=lambda: None):
    """The program runs before the agent does. pause stops one that works without a load."""
    require_root("BPF")
    with host.warm(pid, *RATE, load=load):
        host.wait_for_samples(SAMPLES, load)
        pause()
    check_whole(host, root)


def exchange(port, requests):
    """The last request has the server close the connection."""
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(requests)
        while connection.recv(1 << 16):
            pass


def test_nginx(host, processes, tmp_path):
    port = free_port()
    (tmp_path / "page.html").write_bytes(SOURCE.read_bytes() * 4)
    scratch = "".join(f"{kind}_temp_path {kind};"
                      for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid pid; events {{}} http {{ access_log log; {scratch}"
        f"gzip on; server {{ listen 127.0.0.1:{port}; root .; }} }}")
    server = processes.start([require_debian("nginx") / "usr/sbin/nginx", "-e", "stderr",
                              "-p", tmp_path, "-c", "nginx.conf"])
    wait_until(lambda: accepts(port), "nginx")
    head = b"GET /page.html HTTP/1.1\r\nHost: test\r\n"
    requests = (head + b"\r\n") * 40 + (head + b"Accept-Encoding: gzip\r\n\r\n") * 20
    record_under_load(host, server.pid,
                      lambda: exchange(port, requests + head + b"Connection: close\r\n\r\n"))
    host.check(";deflate(;|$)", r".*;main;ngx_single_process_cycle;.*ngx_http_output_filter;",
               WHOLE)


def test_redis(host, processes, tmp_path):
    port = free_port()
    program = require_debian("redis-tools") / "usr/bin/redis-check-rdb"  # it goes by its name
    (tmp_path / "redis-server").symlink_to(program)
    server = processes.start([tmp_path / "redis-server", "--bind", "127.0.0.1", "--port", port,
                              "--save", "", "--dir", tmp_path])
    wait_until(lambda: accepts(port), "Redis")
    commands = b"".join(b"ZADD z %d m%d\r\nSET k%d v\r\nZRANGE z 0 20\r\n" % (i * 7 % 999, i, i)
                        for i in range(3000))
    script = b'EVAL "for i = 1, 5000 do redis.call(\'incr\', \'n\') end" 0\r\n'
    record_under_load(host, server.pid,
                      lambda: exchange(port, commands + script + b"QUIT\r\n"))
    host.check(";processCommand;", r".*;main;aeMain;.*;processInputBuffer;", WHOLE)


def test_postgresql(host, processes):
    with Postgres(processes) as server:
        connection = psycopg2.connect(server.start().database().url())
        cursor = connection.cursor()
        cursor.execute("SET jit = off; CREATE TABLE t (i int PRIMARY KEY, digest text)")
        record_under_load(host, connection.get_backend_pid(), lambda: cursor.execute(
            "TRUNCATE t; INSERT INTO t SELECT i, md5(i::text) FROM generate_series(1, 9000) i;"
            "SELECT left(digest, 3), sum(i::numeric) FROM t GROUP BY 1 ORDER BY 2; COMMIT"))
        connection.close()
    host.check(";standard_ExecutorRun;", r".*;main;PostmasterMain;.*;PostgresMain;", WHOLE)


def test_gcc(host, tmp_path):
    host.record(*RATE, *ROOMY, command=[
        "gcc", "-O3", "-g", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", tmp_path / "out", SOURCE,
        ROOT / "tests/workloads/unwind/switches_c.c"])
    check_whole(host, match='comm="cc1"')
    assert host.event()["cut_share"] <= 1 - WHOLE
    host.check(";execute_one_pass", r".*;main;toplev::main[^;]*;", WHOLE)


RUST = """
use std::{collections::BTreeMap, hint::black_box};
#[inline(never)] fn fill(map: &mut BTreeMap<String, u64>) {
    for i in 0..150_000u64 { map.insert(format!("{}", i * 7919 % 100_003), i); }
}
#[inline(never)] fn round() { let mut map = BTreeMap::new(); fill(&mut map); black_box(map); }
fn main() {
    std::thread::spawn(|| loop { round() });
    loop { round() }
}
"""


def test_rust(host, processes, tmp_path):
    (tmp_path / "maps.rs").write_text(RUST)
    tool(require_program("rustc"), "-O", "-o", tmp_path / "maps", tmp_path / "maps.rs")
    maps = processes.start([tmp_path / "maps"])
    record_under_load(host, maps.pid, pause=maps.freeze)
    host.check("maps::fill", r".*;maps::round[^;]*;maps::fill")


def test_go(host, processes):
    sources = Path(tool(require_program("go"), "env", "GOROOT").strip()) / "src"
    gofmt = processes.start([require_program("gofmt"), "-l", *[sources / "net/http"] * 1000])
    record_under_load(host, gofmt.pid, pause=gofmt.freeze,
                      root=r"runtime\.(goexit|mcall|mstart|rt0_go|morestack|clone)")
