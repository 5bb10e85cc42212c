"""Bursts on the web page, and the page of a team on Kubernetes, in Chromium."""

import time
from datetime import datetime

import pytest

from harness.chunks import SECOND, Stream, anchor
from harness.crafted import Event, Recording
from harness.orders import FakeAgent, bearer, order
from harness.page import flame_name
from harness.pods import cgroup_of, pod, samples_in

pytestmark = pytest.mark.slow

ODD = "<b>web</b>*"
HTML = "<img src=x onerror=alert(1)>"
TABLE = "Hosts of the burst"
TOKENS = """oncall: read,ingest,control all
read reader
read,control shop {namespace="shop"}
"""


@pytest.fixture(scope="module")
def fleet(module_lab):
    directory = module_lab.new_directory("tokens")
    (directory / "tokens").write_text(TOKENS)
    (directory / "token").write_text("all")
    collector = module_lab.collector("--tokens", directory / "tokens")
    collector.headers = bearer("all")
    for host, env, command in (("web-1", "prod", "shop"), (ODD, "prod", "cron"),
                               (f"{ODD}2", "test", "shop")):
        recording = Recording(Event("cpu-clock"))
        recording.comm(7, command)
        for _ in range(20):
            recording.sample(7, [0x1000])
        module_lab.agent(host).import_file(
            recording.write(directory / "perf.data"), "--at", "now-10s", "--label", f"env={env}",
            "--token-file", directory / "token", to=collector)
        FakeAgent(collector, host, env=env).upload()
    return collector


@pytest.fixture
def page(browser):
    """Only an order may be refused."""
    yield browser
    browser.driver.get("about:blank")
    assert [text for text in browser.complaints() if "status of 403" not in text] == []


def enter(page, collector, token, **query):
    """The timeline goes on into the future, so that it holds the bursts to come."""
    page.driver.get(f"{collector.url}/icon.svg")
    page.script("sessionStorage.setItem('perfleet.token', arguments[0])", token)
    page.open(collector, from_=int(time.time()) - 300, to=int(time.time()) + 1800, **query)


def insert(page, label, text):
    """It is far cheaper than typing."""
    page.labelled(label).click()
    page.command("Input.insertText", text=text)
    page.settle()


def start(page, collector):
    page.press("Start on")
    return collector.get(f"bursts/{page.until(lambda: page.state().get('burst'))}").json()


def milliseconds(text):
    return int(datetime.fromisoformat(text).timestamp() * 1000)


def test_from_the_button_to_the_samples(page, fleet):
    enter(page, fleet, "all", match='env="prod"')
    page.press("Burst…")
    page.press("499 Hz")
    page.press("15 min")
    insert(page, "Note", HTML)
    assert "Start on 2 hosts" in page.text("form")
    burst = start(page, fleet)
    assert (burst["groups"], burst["seconds"], burst["note"]) == \
        ([{"frequency": 499}, {"events": ["offcpu-time"]}], 900, HTML)

    runner = FakeAgent(fleet, "web-1")
    runner.report(burst, "running", started_ns=1, groups=[{"events": ["cpu-clock"], "period": 9}])
    FakeAgent(fleet, ODD).report(burst, "refused", reason=HTML)
    page.until(lambda: page.table(TABLE) == [[ODD, "refused", "", HTML],
                                             ["web-1", "running", "cpu-clock at period 9", ""]])
    assert "ordered by oncall" in page.text(".burst") and not page.all("main img, main b > b")

    page.until(lambda: fleet.get("span").json()["now"][:19] > burst["start"][:19])
    page.press("Cancel", ".burst")
    page.until(lambda: "cancelled by oncall" in page.text(".burst"))
    runner.report(burst, "done", started_ns=1)
    page.until(lambda: "1 done" in page.text(".burst"))
    page.press("Close", ".burst")
    assert not page.all(".bursts")

    page.until(lambda: page.find(".burst-marks button").click() or True)
    state = page.until(lambda: "pick_from" in page.state() and page.state())
    ended = fleet.get(f"bursts/{burst['id']}").json()
    assert (state["match"], state["burst"]) == ('host=~"web-1"', burst["id"])
    for bound, field in (("pick_from", "start"), ("pick_to", "end")):
        assert milliseconds(state[bound]) == pytest.approx(milliseconds(ended[field]), abs=1)


def test_a_filter_on_samples_chooses_the_hosts_that_have_them(page, fleet):
    enter(page, fleet, "all", match='comm="cron"')
    page.press("Burst…")
    burst = start(page, fleet)
    assert [host["host"] for host in burst["hosts"]] == [ODD]
    fleet.delete(f"bursts/{burst['id']}")


def test_a_reader_sees_a_standing_rule_and_learns_what_it_lacks(page, fleet):
    rule = order(fleet, host=["web-*"], seconds=None, note="canary")
    enter(page, fleet, "reader")
    page.until(lambda: "Standing rule" in page.text(".bursts") and page.all(".standing"))
    page.press("Burst…")
    for button, within in (("Start on", "form"), ("Cancel", ".bursts")):
        page.press(button, within)
        page.until(lambda: "role control" in page.text(f"{within} [role=alert]"))
    assert fleet.delete(f"bursts/{rule['id']}").json()["cancelled_by"] == "oncall"


def test_without_tokens_the_page_on_the_collectors_machine_orders(page, collector):
    FakeAgent(collector, "db").upload()
    page.open(collector)
    page.press("Burst…")
    page.press("Start on")
    burst, = page.until(lambda: collector.get("bursts").json()["bursts"])
    assert (burst["host"], burst["seconds"]) == (["*"], 30)


def test_a_team_filters_groups_and_orders_by_its_pods(page, fleet):
    pods = [pod("shop", "cart-1", workload="cart", labels={"track": "stable"}),
            pod("shop", "till-1", workload="till"), pod("bank", "vault", labels={"secret": "x"})]
    FakeAgent(fleet, "node").upload()
    Stream("node", origin=anchor(time.time_ns() - 5 * SECOND)).send(
        fleet, 0, pods=pods, **samples_in(0, {cgroup_of(one): 10 for one in pods}))
    order(fleet, host=["node"], note="vault")
    enter(page, fleet, "shop")

    insert(page, "Filter", "pod_name=")
    assert page.texts("[role=option] .name") == ["cart-1", "till-1"]
    page.press("cart-1", ".filter-box")
    offered = page.script("return [...arguments[0].options].map(option => option.value)",
                          page.labelled("Group by"))
    assert {"namespace", "pod_name", "container_name", "workload", "service"} <= set(offered)
    assert [key for key in offered if key.startswith("pod_label_")] == ["pod_label_track"]
    page.press("pod_label_track")
    assert flame_name(page, 0.5, 1) == "stable"

    page.press("Burst…")
    assert [host["host"] for host in start(page, fleet)["hosts"]] == ["node"]
    for view in ("Threads", "Compare", "Hosts"):
        page.press(view, "nav")
        assert not page.all("[role=alert]") and "vault" not in page.text(), view
    assert page.complaints() == []
