"""An answer says what its selection names in vain, and what its event leaves out."""

import pytest

from harness.chunks import ORIGIN_WALL_NS, Stream, anchor
from harness.crafted import Event, Recording
from harness.programs import CLIENT

IN_BODY = ["stats", "report", "timeline", "timeline/hosts", "tree"]
IN_HEADERS = ["hosts", "span", "labels", "labels/env/values", "labels/comm/values",
              *(f"export/{name}" for name in ("folded", "pprof", "flamegraph.svg", "firefox.json",
                                              "perf.data", "symbols.tar"))]


def warnings(collector, route="report", **query):
    answer = collector.get(route, **query)
    if route in IN_BODY:
        return answer.json().get("warnings", [])
    return answer.headers.get_all("Perfleet-Warning", [])


@pytest.fixture(scope="module")
def fleet(module_lab):
    collector = module_lab.collector()
    Stream("web-1", labels={"env": "prod", "region": "north"}).send(collector, 0, samples=3)
    Stream("web-2", labels={"env": "test"}).send(collector, 0, samples=5)
    return collector


@pytest.mark.parametrize("route", IN_BODY + IN_HEADERS)
def test_every_route_names_a_mistyped_label(fleet, route):
    assert warnings(fleet, route, match='env="prod"') == []
    assert warnings(fleet, route, match='evn="prod"', host="web-1", event="cpu-clock") == [
        "no host has the label 'evn' in this time: did you mean 'env'?"]


@pytest.mark.parametrize("route", IN_BODY + IN_HEADERS)
def test_every_route_names_a_label_that_leaves_nothing_out(fleet, route):
    [warning] = warnings(fleet, route, match='tier!="gold"')
    assert "no host has the label 'tier'" in warning


def test_each_side_of_a_diff_names_its_own(fleet):
    query = {"match": 'tier!="gold"', "base_match": 'zone!~"a.*"'}
    diff = fleet.get("diff", **query).json()
    [own], [base] = diff["warnings"], diff["base"]["warnings"]
    assert "'tier'" in own and "'zone'" in base
    assert warnings(fleet, "diff", format="csv", **query) == [own, base]
    assert base in fleet.get("diff", format="text", **query).text


@pytest.mark.parametrize("match, samples, words", [
    ('regoin="north"', 0, "did you mean 'region'"),
    ('Region=~"no.*"', 0, "did you mean 'region'"),
    ('regoin!="north"', 8, "did you mean 'region'"),
    ('regoin=""', 8, "did you mean 'region'"),
    ('command="nginx"', 0, "did you mean 'comm'"),
    ('hostname="web-1"', 0, "did you mean 'host'"),
    ('tier="gold"', 0, "hosts lists their labels"),
    ('symbol="main"', 0, "focus"),
    ('dso!="libc.so.6"', 8, "focus"),
    ('env="Prod"', 0, "did you mean 'prod'"),
    ('env="prod "', 0, "did you mean 'prod'"),
    ('env="prod|test"', 0, "=~"),
    ('host="web-*"', 0, "=~"),
    ('env="staging"', 0, 'env="staging"'),
    ('canary!="yes"', 8, "label 'canary' in this time, so canary!=\"yes\" leaves nothing out"),
    ('canary!~"y.*"', 8, 'canary!~"y.*" leaves nothing out'),
    ('canary=~".*"', 8, "leaves nothing out"),
    ('canary=~"yes|"', 8, "leaves nothing out"),
    ('canary=""', 8, "leaves nothing out"),
    ('canary!=""', 0, "label 'canary' in this time: hosts"),
    ('env!="Prod"', 8, "leaves nothing out: did you mean 'prod'"),
    ('env!~"prdo"', 8, "leaves nothing out: did you mean 'prod'"),
    ('env!="prod|test"', 8, "takes !~"),
    ('host!="web-*"', 8, "takes !~"),
    ('host!~"web-*"', 8, "the whole value"),
    ('host=~"web"', 0, "the whole value"),
    ('env=~"stag.*"', 0, 'no host has env=~"stag.*"'),
    ('comm!="kube-controller-manager"', 8, "at 15 bytes"),
    ('pid!="7,8"', 8, "one number"),
    ('cgroup!="system.slice"', 8, "starts with /"),
    ('container!="nginx"', 8, "64 hex digits"),
    ('unit!="nginx"', 8, "nginx.service"),
    ('pod!="web-0"', 8, "uid")])
def test_a_slip_keeps_its_meaning_and_is_named(fleet, match, samples, words):
    report = fleet.report(match=match)
    [warning] = report["warnings"]
    assert report["samples"] == samples and words in warning


@pytest.mark.parametrize("query, samples", [
    ({"match": 'region=""'}, 5),
    ({"match": 'region!=""'}, 3),
    ({"match": 'region=~"south|"'}, 5),
    ({"match": 'env!~"staging|dev"'}, 8),
    ({"match": 'comm!="cron",pid!="-1",unit!="cron.service",cgroup!="/x",container=""'}, 8),
    ({"match": 'env!="staging"'}, 8),
    ({"match": 'region!="north"', "host": "web-2"}, 5),
    ({"match": 'env="test",region="north"'}, 0)])
def test_a_sound_selector_gets_no_warning(fleet, query, samples):
    report = fleet.report(**query)
    assert report["samples"] == samples and "warnings" not in report


@pytest.mark.parametrize("query, words", [
    ({"to": 20260131}, "no host has data before 1970-08-23T11:48:51.000000000Z"),
    ({"from_": "2030-01-01 14:05+02", "host": "web-1", "match": 'env="prod"'},
     "no host has data since 2030-01-01T12:05:00.000000000Z"),
    ({"from_": 0, "to": 1}, "from 1970-01-01T00:00:00.000000000Z to 1970-01-01T00:00:01."),
    ({"event": "off-cpu"}, "no event 'off-cpu': it has cpu-clock"),
    ({"match": 'pid="8"'}, "none of the 8 samples of these hosts and this time: labels/NAME"),
    ({"match": 'comm="kube-controller-manager"'}, "at 15 bytes"),
    ({"focus": "unknown "}, "spaces and letter case count")])
def test_an_empty_answer_says_why(fleet, query, words):
    report = fleet.report(**query)
    [warning] = report["warnings"]
    assert report["samples"] == 0 and words in warning


def test_spaces_around_an_event_do_not_count(fleet):
    assert fleet.report(event=" cpu-clock\r\n") == fleet.report()


@pytest.mark.parametrize("args, words", [
    (["download", "perf.data", "--host", "web1"], "no host 'web1'"),
    (["download", "flamegraph.svg", "--event", "cpu-clok"], "did you mean 'cpu-clock'"),
    (["download", "pprof", "--match", 'tier!="gold"'], "leaves nothing out"),
    (["hosts", "--match", 'env="Prod"'], "no host has env=\"Prod\" in this time")])
def test_the_client_passes_warnings_on(lab, fleet, args, words):
    result = lab.processes.run([CLIENT, *args, "--collector", fleet.url], cwd=lab.directory)
    assert words in result.stderr


@pytest.mark.parametrize("live, imported", [
    ("cpu-clock", "cpu-clock:pppu"), ("cycles:u", "cycles"), ("cycles", "cpu_core/cycles:Pu/"),
    ("sched:sched_switch", "sched:sched_switch:k")])
def test_modifiers_make_another_event_and_the_answer_says_so(collector, live, imported):
    Stream("a", live).send(collector, 0, samples=3)
    Stream("b", imported).send(collector, 0, samples=5)
    Stream("c", live).send(collector, 0, samples=7)
    Stream("c", imported).send(collector, 0, samples=11)
    Stream("d", "sched:sched_wakeup").send(collector, 0)

    assert collector.samples_by("host", event=live) == {"a": 3, "c": 7}
    for route in ("report", "export/perf.data"):
        assert warnings(collector, route, event=live) == [
            f"this is '{live}' alone, which leaves out recordings of 2 hosts: "
            f"'b' has '{imported}', and different events are never summed"]
    assert warnings(collector, event=live, host=["a", "d"]) == warnings(collector, "stats") == []

    diff = collector.get("diff", host="a", base_host="b", base_event=imported).json()
    assert [(side["event"], side["samples"]) for side in (diff, diff["base"])] == [
        (live, 3), (imported, 5)]


def test_a_host_without_the_default_event_is_named(collector):
    Stream("metal", "cycles").send(collector, 0)
    Stream("metal", "page-faults", origin=anchor(ORIGIN_WALL_NS + 1)).send(collector, 0)
    Stream("virtual", "cpu-clock").send(collector, 0)
    [warning] = warnings(collector)
    assert "'cycles' alone" in warning and "1 host: 'virtual' has 'cpu-clock'" in warning
    assert warnings(collector, event="cycles") == warnings(collector, host="metal") == []


def test_every_route_takes_the_second_event_of_a_name(lab, collector, perf):
    recording = Recording(Event(id=1), Event(id=2, period=500))
    recording.comm(7, "twice")
    for event in (0, 1, 1):
        recording.sample(7, [0x10010], event=event)
    lab.agent("two").import_file(recording.write(lab.directory / "in.data"), to=collector)
    Stream("one").send(collector, 0)

    assert list(collector.hosts(event="cpu-clock#2")) == ["two"]
    for name, periods in (("cpu-clock", ["1000"]), ("cpu-clock#2", ["500", "500"])):
        assert collector.report(host="two", event=name)["samples"] == len(periods)
        data = collector.download(lab.directory / "out.data", host="two", event=name)
        assert perf.run("script", "-F", "period", "-i", data).stdout.split() == periods
        assert perf.run("evlist", "-i", data).stdout.split() == ["cpu-clock"]
