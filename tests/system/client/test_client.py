"""The perfleet client, on pipes and on terminals."""

import gzip
import json
import os
import re
import signal
import socket
import struct
import subprocess

import pytest

from harness import free_port, wait_until
from harness.crafted import Event, Recording, build_id, symbol_file
from harness.programs import CLIENT
from harness.proxy import Answer, Stall
from harness.terminal import Terminal
from harness.tls import make_certificate

BASE, MODULE = 0x400000, build_id("service")
# A window title, a screen clear in its 8-bit form, and a turn of the writing direction.
HOSTILE = "bad\x1b]0;title\x07\u009b2J\u202e"
SHOWN = "bad?]0;title??2J?"
NAMES = ["parse", "render", HOSTILE]
STYLE = re.compile(r"\x1b\[\d+m")
CONTROL = re.compile("[\0-\t\v-\x1f\x7f-\x9f\u202e]")
TEXT = {"Content-Type": "text/plain"}


def send(lab, collector, host, counts, at="now-20s", env="prod"):
    recording = Recording(Event("cycles"))
    recording.comm(7, "service")
    recording.mmap(7, BASE, "/bin/service", MODULE)
    for function, count in enumerate(counts):
        for _ in range(count):
            recording.sample(7, [BASE + 0x1010 + 0x100 * function])
    path = recording.write(lab.new_directory("recording") / "perf.data")
    lab.agent(host).import_file(path, "--at", at, "--label", f"env={env}", to=collector)


@pytest.fixture(scope="module")
def fleet(module_lab):
    collector = module_lab.collector()
    functions = {0x1000 + 0x100 * i: name for i, name in enumerate(NAMES)}
    collector.put(f"symbols/{MODULE.hex()}", symbol_file(MODULE, functions), status=200)
    send(module_lab, collector, "web-1", [700, 290, 10], at="now-30m")
    send(module_lab, collector, "web-2", [300, 690, 10], at="now-30m", env="a&b=c+d é")
    send(module_lab, collector, "db", [5], at=1000)
    return collector


@pytest.fixture
def run(lab):
    def client(server, *args, status=0, env=None, **options):
        return lab.processes.run([CLIENT, *args], status, cwd=lab.directory, **options,
                                 env={"PERFLEET_COLLECTOR": server.url, **(env or {})})
    return client


def on_terminal(lab, server, *args, **options):
    return Terminal(lab, [CLIENT, *args, "--collector", server.url], **options)


def saved(lab):
    return sorted(path.name for path in lab.directory.iterdir() if path.is_file())


def test_hosts(run, fleet, collector):
    heading, *rows = run(fleet, "hosts").stdout.splitlines()
    assert heading.split()[:4] == ["Host", "Last", "seen", "Chunks"]
    assert [row.split()[0] for row in rows] == ["db", "web-1", "web-2"]
    assert re.fullmatch(r"db +\d+[sm] ago +1 +0 +0 .* env=prod", rows[0])
    assert run(fleet, "hosts", "--format=names", "--last", " 1H ").stdout == "web-1\nweb-2\n"
    assert json.loads(run(fleet, "hosts", "--format", "JSON").stdout) == fleet.get("hosts").json()
    assert f"perfleet-agent record -a --collector {collector.url}" in run(collector, "hosts").stderr


@pytest.mark.parametrize("flags, samples", [
    ([], 2005), (["-H", "db", "--host", "*-2"], 1005), (["--last", "1h"], 2000),
    (["--from", "1970-01-01 00:00:00+00:00", "--to", 2000], 5), (["-e", "other"], 0),
    (["-m", 'env="a&b=c+d é"', "--focus", "^p.+e$"], 300)])
def test_selection(run, fleet, flags, samples):
    assert json.loads(run(fleet, "report", "--format", "json", *flags).stdout)["samples"] == samples


@pytest.mark.parametrize("format", ["text", "csv", "json"])
def test_a_pipe_gets_the_answer_of_the_api(run, fleet, format):
    query = {"by": "symbol", "limit": 3, "format": format, "host": "web-2"}
    flags = ["--sort=symbol", "-n3", "--format", format, "--host", "web-2"]
    assert run(fleet, "report", *flags).stdout_path.read_bytes() == fleet.get(
        "report", **query).body
    assert run(fleet, "diff", *flags, "--base-host", "web-1").stdout_path.read_bytes() == fleet.get(
        "diff", base_host="web-1", **query).body


def test_colour_only_on_a_terminal(lab, run, fleet):
    plain = run(fleet, "report").stdout
    coloured = on_terminal(lab, fleet, "report").wait()
    assert "\x1b" not in plain and STYLE.sub("", coloured) == plain
    assert re.search(r"\x1b\[31m +50.12%.* parse\x1b\[0m", coloured)
    assert re.search(r"\x1b\[32m +1.00%", coloured)
    assert run(fleet, "report", "--color", "always").stdout == coloured
    assert on_terminal(lab, fleet, "report", "--color=never").wait() == plain
    assert on_terminal(lab, fleet, "report", NO_COLOR=1).wait() == plain
    assert on_terminal(lab, fleet, "report", TERM="dumb").wait() == plain

    diff = on_terminal(lab, fleet, "diff", "--host", "web-2", "--base-host", "web-1").wait()
    assert re.search(r"\x1b\[31m.*\+40.00% \*.*render.*\n\x1b\[32m.*-40.00% \*.*parse.*\n ", diff)


@pytest.mark.parametrize("args", ["report", "report --format csv", "report --format json",
                                  "download folded -o -", "top --iterations 1 --last 1h"])
def test_names_cannot_steer_a_terminal(lab, fleet, args):
    text = STYLE.sub("", on_terminal(lab, fleet, *args.split()).wait())
    assert "?2J?" in text and not CONTROL.search(text)


def test_nor_can_a_server(lab, run):
    hosts = json.dumps({"hosts": [{"name": HOSTILE + "\nforged", "labels": {HOSTILE: HOSTILE}}]})
    server = lab.proxy(None, lambda _: Answer(200, hosts.encode(), TEXT))
    assert run(server, "hosts", "--format", "names").stdout == f"{SHOWN}?forged\n"
    assert run(server, "hosts").stdout.splitlines()[1].count(SHOWN) == 3
    server.rule = lambda _: Answer(200, HOSTILE.encode() + b"\x9b\0\rend", TEXT)
    assert run(server, "report").stdout == f"{SHOWN}\ufffd\ufffd?end\n"
    server.rule = lambda _: Answer(400, json.dumps({"error": {"message": HOSTILE}}).encode())
    message = run(server, "report", status=2).stderr
    assert "title" in message and not CONTROL.search(message)


def test_tokens_and_tls(lab, run):
    certificate, key = make_certificate(lab.processes, lab.directory)
    (lab.directory / "tokens").write_text("read reader-secret\ningest writer-secret\n")
    (lab.directory / "reader").write_text("\ufeffreader-secret \r\n\r\n")
    (lab.directory / "writer").write_text("writer-secret")
    collector = lab.collector("--tls-cert", certificate, "--tls-key", key,
                              "--tokens", lab.directory / "tokens")
    env = {"PERFLEET_CA_FILE": certificate, "PERFLEET_TOKEN_FILE": "reader"}
    assert "# Samples: 0" in run(collector, "report", env=env).stdout
    assert "--ca-file" in run(collector, "report", "--token-file", "reader", status=1).stderr
    assert "--token-file" in run(collector, "report", "--ca-file", certificate, status=1).stderr
    refused = run(collector, "report", "--token-file", "writer", env=env, status=1).stderr
    assert "role read" in refused and "secret" not in refused


@pytest.mark.parametrize("args, cause", [
    ("reprot", "did you mean report?"), ("report --hots a", "did you mean --host?"),
    ("report web-1", "--host"), ("report --host=", "empty"), ("report --by symbl", "'symbol'"),
    ("report --last soon", "soon"), ("hosts --format csv", "text|json|names"),
    ("diff", "--base-host"), ("top --last 1m --by nothing", "nothing"),
    ("download out.data", "--output"), ("download pprof folded -o x", "one format"),
    ("download folded --by host", "--by does not apply"), ("report -m env=prod", "single quotes"),
    ("download --weight period", "--weight does not apply"), ("download --to never", "never")])
def test_wrong_calls(lab, run, fleet, args, cause):
    result = run(fleet, *args.split(), status=2)
    assert cause in result.stderr and not result.stdout and not saved(lab)


@pytest.mark.parametrize("fault, cause", [
    (Answer(200, b"<html>", {"Content-Type": "text/html"}), "not the answer of a perfleet"),
    (Answer(502, b"x" * 200_000), "HTTP 502"), (Answer(302, b"", {"Location": "/"}), "redirects"),
    (Stall(), "--timeout")])
def test_what_is_no_collector_leaves_no_file(lab, run, fault, cause):
    server = lab.proxy(None, lambda _: fault)
    patience = "10ms" if fault == Stall() else "0"
    assert cause in run(server, "download", "--timeout", patience, status=1).stderr
    assert not saved(lab)


def test_nobody_listens(run, fleet):
    assert "PERFLEET_COLLECTOR" in run(fleet, "hosts", "--collector", f"127.0.0.1:{free_port()}",
                                       status=1).stderr


def test_download_opens_as_it_says(lab, run, fleet):
    (lab.directory / "perf.data").write_text("earlier")
    said = run(fleet, "download", "--host", "web-1", "--tag", "host", "--no-dwarf").stderr
    assert saved(lab) == ["perf.data", "perf.data.old", "symbols.tar"]
    assert (lab.directory / "perf.data.old").read_text() == "earlier"
    assert (lab.directory / "perf.data").stat().st_mode & 0o777 == 0o600
    command = said.partition("open them with: ")[2].strip() + " --stdio -g none"
    report = lab.processes.run(["sh", "-c", command], cwd=lab.directory,
                               env={"HOME": lab.new_directory("home")}).stdout
    assert re.search(r"70.00% +service@web-1 +service +\[.\] parse", report)


def test_download_into_a_pipe(lab, fleet, perf):
    client = lab.processes.start([CLIENT, "download", "-o", "-", "--collector", fleet.url],
                                 stdout=subprocess.PIPE)
    with client.popen.stdout as pipe:
        script = perf.run("script", "-i", "-", "-F", "comm", stdin=pipe).stdout
    assert script.count("service") == 2005 and not client.wait().stderr


def test_other_formats(lab, run, fleet):
    assert not run(fleet, "download", "folded", "pprof", "--weight", "period", "-q").stderr
    assert (lab.directory / "stacks.folded").read_bytes() == fleet.get(
        "export/folded", weight="period").body
    profile = gzip.decompress((lab.directory / "profile.pb.gz").read_bytes())
    assert b"render" in profile and b"web-2" not in profile
    run(fleet, "download", "pprof", "--by", "host")
    assert b"web-2" in gzip.decompress((lab.directory / "profile.pb.gz").read_bytes())
    for name, route in (("a.SVG", "flamegraph.svg"), ("a.json", "firefox.json")):
        run(fleet, "download", "--inline", "-o", name)
        assert (lab.directory / name).read_bytes() == fleet.get(f"export/{route}", inline=1).body
    assert "no text" in on_terminal(lab, fleet, "download", "-o", "-").wait(2)
    assert "No space" in run(fleet, "download", "-o", "/dev/full", status=1).stderr
    assert "typo" in run(fleet, "download", "folded", "--event", "typo").stderr


@pytest.mark.parametrize("end", ["whole", "cut", "interrupted"])
def test_long_download(lab, end):
    file = lab.directory / "perf.data"
    file.write_text("earlier")
    start = (b"PERFILE2" + struct.pack("<Q24xQQ", 104, 1000, 3000)).ljust(1000, b"\0")
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(90)
        terminal = Terminal(lab, [CLIENT, "download", "-o", file, "--collector",
                                  f"127.0.0.1:{server.getsockname()[1]}"])
        with server.accept()[0] as connection:
            assert connection.recv(4096).startswith(b"GET /api/v1/export/perf.data ")
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: application/octet-stream\r\n"
                               b"Transfer-Encoding: chunked\r\n\r\n3e8\r\n" + start + b"\r\n")
            terminal.wait_for(r"perf.data: 1.0.kB of 4.0.kB \(25%\)")
            if end == "whole":
                connection.sendall(b"0\r\n\r\n")
            elif end == "interrupted":
                terminal.process.signal(signal.SIGINT)
                terminal.wait(-signal.SIGINT)
    if end == "whole":
        assert "wrote" in terminal.wait() and file.read_bytes() == start
    else:
        interrupted = end == "interrupted"
        assert ("cut short" in terminal.wait(-signal.SIGINT if interrupted else 1)) != interrupted
        assert saved(lab) == ["perf.data"] and file.read_text() == "earlier"


def test_top_follows_the_samples(lab, collector):
    send(lab, collector, "old", [1000], at="now-2h")
    terminal = on_terminal(lab, collector, "top", "--by", "host", "--delay", "100ms", "--last",
                           "1h")
    terminal.wait_for("Samples: 0")
    assert not terminal.echoes
    send(lab, collector, "newcomer", [30])
    terminal.wait_for(r"100.00% +30 +newcomer")
    collector.stop()
    terminal.wait_for(r"(?s)Not up to date.*newcomer")
    collector.start()
    terminal.wait_for("q quits")
    terminal.type(" ")
    terminal.wait_for("paused")

    terminal.resize(3, 13)
    terminal.wait_for(r"\x1b\[H[^\n]*\n[^\n]*# Samples: 3\x1b[^\n]*\n[^\n]*\x1b\[J")
    terminal.type("q")
    assert terminal.wait().endswith("\x1b[?25h\x1b[?1049l") and terminal.echoes


def test_top_gives_the_terminal_back_when_it_is_ended(lab):
    server = lab.proxy(None, lambda _: Stall())
    terminal = on_terminal(lab, server, "top")
    assert "from=now-1m" in wait_until(lambda: server.requests)[0].path
    os.kill(terminal.process.pid, signal.SIGTERM)
    assert terminal.wait(-signal.SIGTERM).endswith("\x1b[?1049l") and terminal.echoes


def test_top_into_a_pipe(run, fleet):
    text = run(fleet, "top", "--iterations", 2, "-d", "0.1", "--last", "1h").stdout
    assert text == 2 * (run(fleet, "report", "--last", "1h").stdout + "\n")
