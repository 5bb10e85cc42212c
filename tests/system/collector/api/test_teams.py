"""A token that is tied to a selector sees nothing else, through any route.

Each scope asks two collectors the same: one has the whole fleet, and one only the scope's part.
"""

import gzip
import json
import re
import signal
import struct
import time
from collections import Counter
from dataclasses import dataclass, field

import pytest

from harness import sums, teams
from harness.browser import Browser
from harness.chunks import Stream, anchor
from harness.downloads import Download
from harness.machine import require_program
from harness.orders import FakeAgent, bearer, order
from harness.pods import cgroup_of, samples_in
from harness.processes import wait_until
from harness.programs import CLIENT
from harness.pyroscope import HEADERS, PREFIX, compile_messages
from harness.teams import CART, FAR, HUSH, NUMBERS, OTHER, stream_id
from harness.waits import MS, SECOND, START, at

# Each scope's token is its name. It has these parts of the fleet.
SCOPES = {
    "namespace": ('{namespace = "shop"}', ("own",)),
    "pod-label": ("pod_label_team='shop'", ("own",)),
    "cgroup": (f'{{cgroup=~".*{teams.SHOP_POD["uid"][:8]}.*"}}', ("own",)),
    "label": ('{team="shop"}', ("own", "neighbour")),
    "hosts": ("web-* db-1", ("own", "neighbour", "lodger")),
}
TOKENS = "ingest,read,control,admin all\n" + "".join(
    f"{name}: read,control {name} {selector}\n" for name, (selector, _) in SCOPES.items())
WINDOW = {"from": at(-20 * SECOND), "to": at(20 * SECOND)}
STORAGES = {"packs": (False, {}), "segments": (True, WINDOW), "rollups": (True, {})}

WAITS, SWITCH = {"event": "offcpu-time"}, {"event": "sched:sched_switch"}
# Guesses at the others' names, both exact and near.
GUESSES = [{"host": "hushhost"}, {"host": "web-hushnode"}, {"match": 'zone="hushzonx"'},
           {"match": 'hushkex="1"'}, {"match": 'hushnodekex!="1"'}, {"event": "hushevenx"},
           {"event": teams.PROBE.name}, {"match": 'namespace="hushspace"'},
           {"match": 'comm="hushcomm"'}, {"match": 'waker="hushcomm"'}, {"focus": "hushfunction"}]
KEYS = ["host", "comm", "pid", "cgroup", "container", "pod", "namespace", "pod_name", "workload",
        "container_name", "service", "pod_label_team", "pod_label_hushpodlabel", "stream_id",
        "zone", "hushkey", "waker", "field_next_comm"]
CPU = "process_cpu:cpu:nanoseconds:cpu:nanoseconds"

# The parameters to try, for each GET that applies a scope. Those in braces fill in its path.
QUERIES = {
    "hosts": [{}, *GUESSES],
    "streams": [{}, {"limit": 1}, {"limit": 1, "cursor": stream_id("web-2")},
                {"cursor": stream_id("far")}, {"event": teams.PROBE.name}],
    "span": [{}, {"host": "hushhost"}],
    "stats": [{}, SWITCH],
    "labels": [{}, SWITCH],
    "labels/{label}/values": [{"{label}": key} for key in KEYS],
    "report": [{}, {"format": "text"}, {"format": "csv", "by": "host,comm,dso,symbol"},
               {"by": "hushkex"}, {"by": "hushnodekex"}, {"by": "hushkey"},
               {"by": "field_hushfielx"},
               {**WAITS, "by": "comm,waker"}, {**SWITCH, "weight": "field_next_pid"},
               {**SWITCH, "by": "field_prev_comm,field_next_comm,field_next_pid"},
               {**SWITCH, "match": 'field_next_comm="hushcomm"'}, *GUESSES],
    "diff": [{"host": "web-1", "base_host": "*"},
             {"base_match": 'namespace!="shop"', "by": "comm"}],
    "tree": [{}, {**WAITS, "by": "waker"}],
    "timeline": [{"step": "1h"}, {"step": "10s", **WAITS}],
    "timeline/hosts": [{"step": "1h"}],
    "threads": [{}, {"match": f'tid="{OTHER.pid}"'}],
    "histogram": [{"by": "comm"}, {**SWITCH, "weight": "field_next_pid"}],
    "export/folded": [{}],
    "export/pprof": [{"by": "host,comm"}],
    "export/flamegraph.svg": [{}],
    "export/firefox.json": [{}],
    "export/perf.data": [{"cgroups": 1}, {"mode": "pipe", "tag": "host"}],
    "export/symbols.tar": [{}],
    "/metrics": [{"part": "agents"}],
    "/buildid/{module}/{kind}": [{"{module}": process.module.hex(), "{kind}": "debuginfo"}
                                 for process in (CART, OTHER, FAR)],
}
CALLS = {
    "ProfileTypes": [{}],
    "LabelNames": [{}],
    "LabelValues": [{"name": name} for name in ("host", "service_name", "zone")],
    "SelectSeries": [{"profile_typeID": CPU, "step": 3600, "group_by": ["host", "comm"]}],
    "SelectMergeStacktraces": [{"profile_typeID": CPU}],
    "Series": [{}],
    "GetProfileStats": [{}],
    "Diff": [{"left": {"profile_typeID": CPU, "label_selector": '{host="web-1"}'},
              "right": {"profile_typeID": CPU}}],
}
# They need hosts that are live, and have tests of their own below.
BURST_ROUTES = {("get", "bursts"), ("get", "bursts/{burst}"), ("post", "bursts"),
                ("delete", "bursts/{burst}"), ("post", "alertmanager")}

# What only the whole fleet has, with the first of the parts that has it.
MARKERS = {
    "neighbour": ["hushcomm", "hushfunction", "py_hushfunction", "hushspace", "hushpod", "hushload",
                  "hushpodlabel", "hushpodvalue", "hushprobed", "hushfield", "hushfilter",
                  "hushruntime", "hushnameless", "hushformer", "hushbefore", "web-hushnode",
                  "hushnodekey", OTHER.module, teams.OTHER_POD["uid"], stream_id("twin"),
                  NUMBERS["pid"], NUMBERS["samples' period"], NUMBERS["loss"]],
    "lodger": ["hushlodgerkey", "hushfarcomm", "hushfarfunction", FAR.module, stream_id("lodger")],
    "far": ["hushhost", "hushkey", "hushvalue", "hushzone", "hushevent", stream_id("far"),
            NUMBERS["dropped"]],
}
VOLATILE = re.compile(rb'"(now|last_seen)": ?"[^"]*"|_last_seen_timestamp_seconds\{.*')
# Rollup files do not tell a host's streams apart: see "What a team can still learn".
STREAM_COUNTS = re.compile(rb'"(chunks|streams)": ?\d+')


def spellings(marker):
    if isinstance(marker, int):
        return [str(marker).encode(), struct.pack("<I", marker)]
    return [marker, marker.hex().encode()] if isinstance(marker, bytes) else [marker.encode()]


def has(content, marker):
    return any(spelling in content for spelling in spellings(marker))


@dataclass
class World:
    collector: object
    messages: dict
    answers: dict = field(default_factory=dict)

    def send(self, token, route, case, window):
        headers = {**bearer(token), "Accept-Encoding": "gzip"}
        if route in CALLS:
            times = {"start": (START - 20 * SECOND) // MS, "end": (START + 20 * SECOND) // MS}
            message = self.messages[f"{route}Request"]
            body = message(**case, **times if window and hasattr(message, "start") else {})
            return self.collector.post(PREFIX + route, body.SerializeToString(),
                                       headers={**HEADERS, **headers})
        path = re.sub(r"\{\w+\}", lambda part: case[part[0]], route)
        query = {name: value for name, value in case.items() if name[0] != "{"}
        return self.collector.get(path, status=None, headers=headers, **query,
                                  **{} if route[0] == "/" else window)

    def ask(self, token, route, case, window):
        """All of the answer, unpacked. Protobuf, tar and perf.data hold their texts as they are."""
        key = repr((token, route, case, window))
        if key not in self.answers:
            answer = self.send(token, route, case, window)
            assert answer.status < 500, (route, case, answer.body)
            body = answer.body
            while body[:2] == b"\x1f\x8b":
                body = gzip.decompress(body)
            headers = [item for item in answer.headers.items()
                       if item[0] not in ("Date", "Content-Length")]
            self.answers[key] = f"{answer.status} {headers}\n".encode() + VOLATILE.sub(b"", body)
        return self.answers[key]


@pytest.fixture(scope="module")
def tokens(module_lab):
    file = module_lab.directory / "tokens"
    file.write_text(TOKENS)
    return file


def start(lab, tokens):
    collector = lab.collector("--tokens", tokens)
    collector.headers = bearer("all")
    return collector


@pytest.fixture(scope="module")
def worlds(module_lab, tokens):
    """By their parts."""
    messages = compile_messages(module_lab)
    made = {parts: World(start(module_lab, tokens), messages)
            for parts in {teams.PARTS, *(parts for _, parts in SCOPES.values())}}
    for parts, world in made.items():
        teams.fill(world.collector, parts)
    return made


@pytest.fixture(scope="module", params=STORAGES)
def storage(request):
    return request.param


@pytest.fixture(scope="module")
def window(storage, worlds):
    """Once the chunks are compacted, rollup files answer for whole hours, and segments for less."""
    compacted, times = STORAGES[storage]
    for world in worlds.values():
        world.answers.clear()
        if compacted and not world.collector.objects("rollups"):
            teams.roll_up(world.collector)
    return times


@pytest.fixture(scope="module")
def fleet(worlds):
    return worlds[teams.PARTS].collector


def cases():
    return [(route, case) for route, listed in {**QUERIES, **CALLS}.items() for case in listed]


@pytest.mark.parametrize("scope", SCOPES)
def test_answers_are_the_same_without_the_others(worlds, storage, window, scope):
    parts = SCOPES[scope][1]
    markers = [one for part, listed in MARKERS.items() if part not in parts for one in listed]
    markers.append("hushfiller")
    # Keys of one kind take the same way through the routes, and whole streams through storage.
    takes_all = scope == "namespace" or ("neighbour" in parts and storage == "packs")
    for route, case in cases()[::1 if takes_all else 5]:
        seen, alone = (worlds[key].ask(scope, route, case, window) for key in (teams.PARTS, parts))
        asked = repr(case).encode()
        assert not [one for one in markers if has(seen, one) and not has(asked, one)], (route, case)
        if parts == ("own",) and HUSH not in repr(case):
            assert HUSH.encode() not in seen, (route, case)
        if route == "hosts" and parts == ("own",) and not window:
            seen, alone = (STREAM_COUNTS.sub(b"", answer) for answer in (seen, alone))
        if scope == "label" and route in ("hosts", "stats", "/metrics"):
            continue  # they leave out the status of web-1 only if it has a lodger
        assert seen == alone, (route, case)


def test_a_token_without_a_scope_sees_every_marker(worlds, window):
    whole = worlds[teams.PARTS]
    seen = [whole.ask("all", route, case, window) for route, case in cases()
            if HUSH not in repr(case) or case.get("{label}") == "pod_label_hushpodlabel"]
    assert not [marker for listed in MARKERS.values() for marker in listed
                if not any(has(answer, marker) for answer in seen)]
    assert {route for route, case in cases() if whole.ask("all", route, case, window)
            != whole.ask("namespace", route, case, window)} == {*QUERIES, *CALLS}


def test_a_team_sees_all_of_its_own(fleet, window):
    for scope in ("namespace", "pod-label", "cgroup"):
        own = {"headers": bearer(scope), **window}
        assert fleet.samples_by("host", **own) == {"web-1": 10, "web-2": 8}
        assert fleet.samples_by("waker", **own) == {"flusher": 2, "[other]": 4}
        assert fleet.samples_by("field_next_comm", **SWITCH, **own) == {"flusher": 2, "": 4}
        assert set(fleet.streams(**own)) == {stream_id("web-1"), stream_id("web-2")}
        assert set(fleet.hosts(**own)) == {"web-1", "web-2"}
        assert any("have lost samples" in text for text in fleet.report(**own)["warnings"])
    for scope, match in [("label", 'team="shop"'), ("hosts", 'host=~"web-.*"')]:
        assert fleet.report(by="host,comm,symbol", headers=bearer(scope), **window) == fleet.report(
            by="host,comm,symbol", match=match, **window)


def test_every_route_has_a_case_or_refuses(fleet):
    applied = set()
    for path, item in fleet.get("openapi.json").json()["paths"].items():
        for method, operation in item.items():
            if operation.get("x-scope") == "applied":
                applied.add((method, path.removeprefix("/api/v1/")))
            elif operation["security"]:
                refusal = fleet.request(method.upper(), re.sub(r"\{\w+\}", "0", path), status=403,
                                        headers=bearer("hosts")).error
                assert ("whole fleet" if operation["x-role"] in ("read", "control")
                        else "lacks the role") in refusal
    assert applied == {*(("get", route) for route in QUERIES), ("post", PREFIX + "{method}"),
                       *BURST_ROUTES}
    served = fleet.post(PREFIX + "Nothing", status=501).json()["message"].partition("serves")[2]
    assert set(re.findall(r"[A-Z]\w+", served)) == set(CALLS)


def test_metrics_are_of_whole_hosts(fleet):
    def hosts(scope):
        text = fleet.get("/metrics", headers=bearer(scope)).text
        assert "perfleet_collector" not in text
        return set(re.findall(r'host="([^"]*)"', text))

    assert hosts("hosts") == {"web-1", "web-2", "web-hushnode"}
    assert hosts("label") == {"web-2", "web-hushnode"}
    assert "some hosts" in fleet.get("/metrics", 403, part="collector",
                                     headers=bearer("hosts")).error
    assert "some tasks" in fleet.get("/metrics", 403, headers=bearer("namespace")).error
    statuses = {name: bool(host["status"])
                for name, host in fleet.hosts(headers=bearer("label")).items()}
    assert statuses == {"web-1": False, "web-2": True, "web-hushnode": True}


def test_streams_are_listed_page_by_page(fleet):
    listed, query = [], {"limit": 2, "headers": bearer("hosts")}
    while (page := fleet.get("streams", **query).json())["next_cursor"]:
        listed += page["streams"]
        query["cursor"] = page["next_cursor"]
    assert [one["id"] for one in listed + page["streams"]] == list(fleet.streams(host="web-*"))
    assert len(listed) == 4


def test_stock_tools_read_a_teams_downloads(lab, fleet):
    download = Download(lab, fleet, event="cpu-clock", headers=bearer("namespace"))
    assert download.perf.samples_by(download.file, "sym") == Counter(
        {"checkout": 8, "flush": 2, "py_checkout (app.py)": 6, "py_flush (app.py)": 2})

    headers = lab.directory / "headers"
    headers.write_text("Authorization: Bearer namespace\n")
    for process, status in [(CART, 0), (OTHER, 1), (CART, 0)]:
        lab.processes.run([require_program("debuginfod-find"), "debuginfo", process.module.hex()],
                          status=status, env={"DEBUGINFOD_URLS": fleet.url,
                                              "DEBUGINFOD_HEADERS_FILE": headers,
                                              "DEBUGINFOD_CACHE_PATH": lab.new_directory("cache")})
    # What one scope has been given is not kept for another.
    fleet.get(f"/buildid/{OTHER.module.hex()}/debuginfo", headers=bearer("hosts"))
    fleet.get(f"/buildid/{OTHER.module.hex()}/debuginfo", 404, headers=bearer("namespace"))


def test_the_client_and_the_page_work(lab, fleet):
    token = lab.directory / "token"
    token.write_text("namespace\n")
    for command, shown in [("hosts", "web-2"), ("streams", "web-2"), ("stats", "cpu-clock"),
                           ("report", "checkout"), ("threads", "[other]")]:
        ran = lab.processes.run([CLIENT, command, "--collector", fleet.url, "--token-file", token])
        assert shown in ran.stdout and HUSH not in ran.stdout + ran.stderr

    page = Browser(lab)
    page.open(fleet)
    page.paste("Token", "namespace")
    page.complaints()
    for view, shown in [("", "checkout"), ("threads", "flusher"), ("hosts", "web-2")]:
        page.open(fleet, view=view)
        assert shown in page.text() and HUSH not in page.text() and not page.all("[role=alert]")
    assert page.complaints() == []


def start_node(collector, host, *pods, **labels):
    now = anchor(time.time_ns() - 10 * SECOND)
    Stream(host, imported=False, boot_id=host, labels=labels, origin=now, anchor=now,
           cut_ns=3600 * SECOND).send(collector, 0, pods=list(pods),
                                      **samples_in(0, {cgroup_of(one): 1 for one in pods}))


def test_bursts_stay_within_a_scope(lab, tokens):
    collector = start(lab, tokens)
    start_node(collector, "web-1", teams.SHOP_POD, teams.OTHER_POD, team="shop")
    start_node(collector, "web-2", team="shop")
    start_node(collector, "web-2", team="hushlodger")
    start_node(collector, "hushhost", teams.OTHER_POD, namespace="shop", wait="1")
    probe = [{"events": ["uprobe:/opt/hushprobed:run"]}]
    everywhere = order(collector, host=["*", "hushhost"], note="hushnote")
    hidden = [order(collector, host=["hushhost"], groups=probe),
              order(collector, match='team="hushlodger"', groups=probe)]
    assert collector.get("bursts").text.count("hushprobed") == 2

    def ask(scope, path, status=200):
        answer = collector.get(path, status, headers=bearer(scope))
        assert HUSH not in answer.text
        return answer.json()

    def hosts_of(scope, burst):
        return [host["host"] for host in ask(scope, f"bursts/{burst['id']}")["hosts"]]

    def alert(scope, **labels):
        body = {"version": "4", "alerts": [{"status": "firing", "startsAt": "2020-01-01T00:00:00Z",
                                            "labels": {"alertname": "Busy", **labels}}]}
        return collector.post("alertmanager", json.dumps(body).encode(), status=200,
                              headers=bearer(scope)).json()["unmatched"]

    assert ask("namespace", "bursts") == {"bursts": []}
    assert [one["id"] for one in ask("label", "bursts")["bursts"]] == [everywhere["id"]]
    assert hosts_of("label", everywhere) == ["web-1"]
    collector.delete(f"bursts/{everywhere['id']}", 403, headers=bearer("label"))
    for scope, hosts in [("label", ["web-1", "web-2"]), ("namespace", ["web-1"])]:
        own = order(collector, token=scope, host=["*"])
        assert own["ordered_by"] == scope and hosts_of(scope, own) == hosts
        assert ask(scope, "bursts")["bursts"][0]["id"] == own["id"]
        collector.delete(f"bursts/{own['id']}", headers=bearer(scope))
        for burst in hidden:
            ask(scope, f"bursts/{burst['id']}", 404)
            collector.delete(f"bursts/{burst['id']}", 404, headers=bearer(scope))
        assert order(collector, 404, scope, host=["hushhost"]) == order(
            collector, 404, scope, host=["nowhere"])
        assert (alert(scope, instance="hushhost"), alert(scope, instance="web-1")) == (1, 0)
    assert alert("namespace", namespace="hushspace", pod="hushpod") == 1
    assert "no host" in order(collector, 404, "namespace", match='workload="hushload"')
    assert "key of samples" in order(collector, 400, "label", match='wait="1"')
    assert "whole hosts" in order(collector, 403, "cgroup", host=["*"])


def test_a_pod_belongs_to_a_scope_while_it_has_the_label(lab, tokens):
    collector, stream = start(lab, tokens), Stream("node")
    for number, team in enumerate(["bank", "shop", "bank"]):
        moved = {**teams.SHOP_POD, "labels": {"team": team}, "since_ns": number * SECOND}
        stream.send(collector, number, pods=[moved], last=number == 2,
                    **samples_in(number, {cgroup_of(moved): number + 1}, f"of-{team}"))
    for _ in ("packs", "segments"):
        assert collector.samples_by("comm", headers=bearer("pod-label")) == {"of-shop": 2}
        collector.compact()


def test_a_cohorts_sums_give_a_team_its_own_and_no_more(lab, tokens):
    """The hosts are of two cohorts. The team is not on "bare", which alone loses samples."""
    collector, agents = start(lab, tokens), {}
    for host in ("bare", "one", "two", "traced-1", "traced-2"):
        events = [teams.CLOCK, *[teams.SWITCH] * ("traced" in host)]
        agent = agents[host] = teams.Agent(host, host, {}, events)
        agent.run(100, OTHER)
        agent.run(200, teams.UNNAMED)
        agent.run(300, CART, 0 if host == "bare" else len(host))
    agents["bare"].lost = 1
    agents["traced-2"].switch(400, CART, CART)
    for agent in agents.values():
        agent.send_chunk(collector, 0)
    teams.roll_up(collector)

    def check(has_loss):
        for window in ({}, {"from": at(-7200 * SECOND), "to": at(7200 * SECOND)}):
            for scope in ("namespace", "cgroup"):
                for query in ({"by": "service,dso"}, {"by": "dso"}, {"by": "host,dso"},
                              {"by": "dso", **SWITCH}):
                    own = collector.report(headers=bearer(scope), **query, **window)
                    same = collector.report(match=SCOPES[scope][0], **query, **window)
                    assert own["samples"] and own["rows"] == same["rows"], (scope, query)
                    assert ("have lost samples" in str(own.get("warnings"))) == has_loss
                assert set(collector.hosts(headers=bearer(scope), **window)) == {*agents} - {"bare"}

    check(has_loss=False)
    # The team has left, and all that it has on this host is rolled up.
    agents["two"].samples.clear()
    agents["two"].run(100, OTHER)
    agents["two"].lost = 1
    agents["two"].send_chunk(collector, 1)
    check(has_loss=True)
    collector.compact()
    check(has_loss=True)


def test_a_miss_keeps_no_module_from_a_team(lab, tokens):
    collector = start(lab, tokens)

    def send(name, start_ns, process):
        agent = teams.Agent(name, name, {}, [teams.CLOCK], start_ns)
        agent.run(100, process)
        agent.send(collector)

    def ask(process, status):
        collector.get(f"/buildid/{process.module.hex()}/debuginfo", status,
                      headers=bearer("namespace"))

    now = time.time_ns() - START
    send("other", 0, OTHER)
    send("yesterday", now - 86000 * SECOND, CART)
    ask(OTHER, 404)
    ask(CART, 200)
    send("now", now - 10 * SECOND, teams.FLUSHER)
    for process, status in [(teams.FLUSHER, 200), (CART, 200), (OTHER, 404)]:
        ask(process, status)


def test_faults_and_retention_name_nobody_else(lab, tokens):
    collector = lab.collector("--tokens", tokens, fleet=None)
    collector.headers = bearer("all")
    teams.fill(collector)
    collector.compact()
    collector.stop()
    [damaged] = [file for file in collector.objects("symbols") if FAR.module in file.read_bytes()]
    damaged.write_bytes(damaged.read_bytes().replace(b"hushfar", b"hushfur"))
    assert damaged.name in collector.start().get("report", focus="checkout", host="web-2").text
    for scope in ("namespace", "label"):
        assert damaged.name not in collector.get("report", focus="checkout",
                                                 headers=bearer(scope)).text

    collector.args += sums.ONLY_SUMS
    collector.restart()
    sums.wait_for_sums(collector)
    assert "hushhost" in collector.report()["only_sums"]["hosts"]
    answer = collector.report(by="host,comm", headers=bearer("namespace"))
    assert answer["samples"] == 18 and "only sums" in answer["warnings"][0]
    assert HUSH not in json.dumps(answer)
    assert "hushhost" not in collector.get("report", headers=bearer("label")).text


def test_a_reload_changes_a_scope_and_a_bad_one_changes_nothing(lab):
    file = lab.directory / "tokens"
    file.write_bytes(b"\xef\xbb\xbfingest,read all\r\nread team { team = 'a # b' } # it's a\r\n")
    collector = start(lab, file)
    for host, team in [("one", "a # b"), ("two", "c")]:
        FakeAgent(collector, host, team=team).upload()

    def hosts():
        return list(collector.hosts(headers=bearer("team")))

    assert hosts() == ["one"]
    file.write_text('ingest,read all\nread team {team="c"\n')
    collector.process.signal(signal.SIGHUP)
    collector.process.wait_for("line 2: expected a comma or } in the selector")
    assert hosts() == ["one"]
    file.write_text('ingest,read all\nread team {team="c"}\n')
    collector.process.signal(signal.SIGHUP)
    wait_until(lambda: hosts() == ["two"], "the new scope")
