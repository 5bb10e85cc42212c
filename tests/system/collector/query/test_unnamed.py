"""What stats says of frames without a name."""

from harness.crafted import Recording, build_id, symbol_file
from harness.elf import build_c, split_debug
from harness.elf import build_id as id_of_file

APP, LIBRARY, OLD, NOWHERE = 0x100000, 0x200000, 0x300000, 0x900000
MAIN, WORK, GAP = APP + 0x1010, APP + 0x1110, APP + 0x3010


def send(lab, collector, host, recording):
    path = recording.write(lab.new_directory("recording") / "perf.data")
    lab.agent(host).import_file(path, to=collector)


def file(dso, frames, cause):
    identity = build_id(dso).hex() if "symbol" in cause else None
    return {"dso": dso, "build_id": identity, "frames": frames, "cause": cause}


def unnamed(collector, **query):
    hosts = {host.pop("name"): host for host in collector.stats(**query)["hosts"]}
    assert all(file.pop("advice") for host in hosts.values() for file in host["unnamed_files"])
    return hosts


def test_frames_are_counted_by_host_file_and_cause(lab, collector):
    collector.put(f"symbols/{build_id('app').hex()}",
                  symbol_file(build_id("app"), {0x1000: "main", 0x1100: "work"}), status=200)
    stacks = {
        "good": [(3, [WORK, MAIN])],
        "bad": [(7, [GAP, GAP + 8, WORK, MAIN]), (5, [LIBRARY + 0x10, GAP + 8, WORK, MAIN]),
                (2, [WORK, OLD + 0x10]), (1, [MAIN, NOWHERE])]}
    for host, samples in stacks.items():
        recording = Recording()
        recording.mmap(7, APP, "/bin/app", build_id("app"))
        recording.mmap(7, LIBRARY, "/lib/library", build_id("library"))
        recording.mmap(7, OLD, "/lib/old")
        for count, stack in samples:
            for _ in range(count):
                recording.sample(7, stack)
        send(lab, collector, host, recording)

    expected = {
        "bad": {"frames": 54, "unnamed_frames": 27, "unnamed_share": 0.5, "unnamed_file_count": 4,
                "unnamed_files": [file("app", 19, "no_symbol"),
                                  file("library", 5, "no_symbol_file"), file("old", 2, "no_id"),
                                  file("[unknown]", 1, "no_mapping")]},
        "good": {"frames": 6, "unnamed_frames": 0, "unnamed_share": 0, "unnamed_file_count": 0,
                 "unnamed_files": []}}
    assert list(unnamed(collector).items()) == list(expected.items())
    collector.compact()
    assert unnamed(collector) == expected
    assert unnamed(collector, host="good") == {"good": expected["good"]}
    focused = unnamed(collector, focus=r"^library\+")["bad"]
    assert (focused["frames"], focused["unnamed_frames"]) == (20, 10)
    whole = collector.stats()
    del whole["hosts"]
    assert collector.stats(names=0) == whole


def test_only_the_worst_files_are_listed(lab, collector):
    recording = Recording()
    for n in range(1, 13):
        recording.mmap(7, n * APP, f"/lib/l{n}", build_id(f"l{n}"))
        recording.sample(7, [n * APP + 0x10] * n)
    send(lab, collector, "alpha", recording)
    host = unnamed(collector)["alpha"]
    assert (host["unnamed_frames"], host["unnamed_file_count"]) == (78, 12)
    assert host["unnamed_files"] == [file(f"l{n}", n, "no_symbol_file") for n in range(12, 2, -1)]


def test_the_id_in_stats_takes_the_debug_file(lab, collector, agent):
    binary = build_c(lab.directory / "program", "#include <time.h>\nint main(void) {"
                     "while (clock() < 100000) for (volatile int i = 0; i < 99999; i++); }")
    debug = split_debug(binary).rename(lab.new_directory("ci") / "debug")
    agent.record("-e", "cpu-clock:u", "-F", 999, "--call-graph", "none", to=collector,
                 command=[binary])
    before = unnamed(collector)["alpha"]
    worst = before["unnamed_files"][0]
    assert before["unnamed_share"] > 0.8
    assert (worst["dso"], worst["build_id"], worst["cause"]) == (
        "program", id_of_file(binary), "no_symbol")
    collector.put(f"symbols/{worst['build_id']}", debug.read_bytes(), status=200)
    assert unnamed(collector)["alpha"]["unnamed_share"] < 0.2
