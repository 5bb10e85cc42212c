"""The installed manual pages and completion, against what the programs really take."""

import re
import shlex

import pytest

from harness import BUILD, ROOT, machine
from harness.chunks import Stream
from harness.orders import order

# The tables from which the programs parse their flags.
SOURCES = {"perfleet": "client/flags.c", "perfleet-agent": "agent/cli/flags.c",
           "perfleet-collector": "collector/settings.c"}
COMMANDS = {"perfleet": ["hosts", "streams", "stats", "report", "top", "diff", "threads",
                         "histogram", "download", "burst", "bursts", "cancel", "delete"],
            "perfleet-agent": ["record", "import", "flush", "dump", "check"],
            "perfleet-collector": [""]}


@pytest.fixture(scope="module")
def prefix(module_lab):
    root = module_lab.new_directory("installed")
    module_lab.processes.run(["meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", root])
    return next(root.glob("**/bin/perfleet")).parents[1]


def real_flags(program):
    table = re.findall(r'\{ "([a-z0-9-]+)", (?:NULL|"(\w\w?)"), (?:NULL|")',
                       (ROOT / SOURCES[program]).read_text())
    assert len(table) > 20
    return ({f"--{name}" for name, _ in table}
            | {f"-{letter}" for _, letters in table for letter in letters})


@pytest.mark.parametrize("program", SOURCES)
def test_manual_page(processes, prefix, program):
    page = prefix / f"share/man/man1/{program}.1"
    shown = processes.run([machine.require_program("groff"), "-man", "-ww", "-Tutf8", "-P-cbou",
                           "-rLL=200n", page])
    assert not shown.stderr and not re.search("@[A-Z]+@", shown.stdout)
    described = {flag for entry in re.findall(r"^\.TP\n\\fB(.*?)\\fR", page.read_text(), re.M)
                 for flag in entry.replace("\\", "").split(", ")}
    assert described == real_flags(program)
    assert set(re.findall(r"(?<= )--[a-z][\w-]*", shown.stdout)) - described \
        <= {"--buildid-dir", "--trace-offcpu"}  # of perf, and of the agent

    # --help comes last, so every flag before it has been parsed.
    examples = [shlex.split(re.split(r" \| | -- ", line)[0])[1:]
                for block in re.findall(r"^\.EX\n(.*?)^\.EE", page.read_text(), re.M | re.S)
                for line in block.replace(r"\(aq", "'").replace("\\", "").splitlines()
                if line.startswith(program)]
    assert all(any(command in ("", words[0]) for words in examples)
               for command in COMMANDS[program])
    for words in examples:
        assert "Usage" in processes.run([prefix / "bin" / program, *words, "--help"]).stdout


@pytest.fixture
def complete(processes, prefix):
    """What bash would be offered at the end of a line."""
    def offers(line, **env):
        program = line.split()[0]
        script = ('compopt() { echo "[$2]" ; }; source "$1"; read -r _ _ function _ < <(complete -p'
                  ' "$2"); "$function" "$2" "$3"; printf "%s\\n" "${COMPREPLY[@]}"')
        result = processes.run(
            ["bash", "-c", script, "-", prefix / "share/bash-completion/completions" / program,
             program, re.split("[ =:]", line)[-1]], cwd=processes.directory,
            env={"PATH": f"{prefix}/bin:/usr/bin:/bin", "COMP_LINE": line,
                 "COMP_POINT": len(line), **env})
        assert not result.stderr
        return set(result.stdout.splitlines()) - {""}
    return offers


@pytest.mark.parametrize("program", SOURCES)
def test_completion_knows_every_command_and_flag(complete, program):
    if any(COMMANDS[program]):
        assert complete(f"{program} ") == {*COMMANDS[program], "--help", "--version"}
    offered = set().union(*(complete(f"{program} {command} -") for command in COMMANDS[program]))
    assert offered == real_flags(program)


@pytest.mark.parametrize("line, offered", [
    ("perfleet d", "diff download delete"),
    ("perfleet delete ", "host stream"),
    ("perfleet report --base", ""),
    ("perfleet diff --collector http://a:1 --base-f", "--base-from"),
    ("perfleet report --format ", "text json csv"),
    ("perfleet hosts --format=n", "names"),
    ("perfleet top --by comm,src", "comm,srcfile comm,srcline"),
    ("perfleet burst --by name", "namespace"),
    ("perfleet burst --st", "--standing"),
    ("perfleet report --from ", ""),
    ("perfleet download --inline f", "folded flamegraph.svg firefox.json"),
    ("perfleet download -o ", "[default]"),
    ("perfleet-agent record --call-graph d", "dwarf"),
    ("perfleet-agent record --allow-remote probes,t", "probes,tracepoints"),
    ("perfleet-agent record -e cycles,cpu", "cycles,cpu-clock"),
    ("perfleet-agent record -a -- perfleet-c", "perfleet-collector [default]"),
    ("perfleet-agent record -- make --", "[default]"),
    ("perfleet-agent import ", "[default]"),
    ("perfleet-collector --data ", "[dirnames]"),
    ("perfleet-collector --verify --tls-", "--tls-cert --tls-key")])
def test_completion(complete, line, offered):
    assert complete(line) == set(offered.split())


def test_completion_offers_hosts_as_text(complete, collector, processes):
    for host in ("web-1", "db", "w$(>ran)"):
        Stream(host).send(collector, 0)
    expected = {"web-1", r"w\$\(\>ran\)"}
    assert complete("perfleet top --host w", PERFLEET_COLLECTOR=collector.url) == expected
    assert complete(f"perfleet diff --collector {collector.url} --base-host w",
                    PERFLEET_COLLECTOR=f"{collector.url}/elsewhere") == expected
    assert complete("perfleet delete host db w", PERFLEET_COLLECTOR=collector.url) == expected
    assert complete("perfleet delete stream ", PERFLEET_COLLECTOR=collector.url) == \
        set(collector.streams())
    burst = order(collector, host=["db"], seconds=None)
    assert complete("perfleet cancel ", PERFLEET_COLLECTOR=collector.url) == {burst["id"]}
    assert not (processes.directory / "ran").exists()
