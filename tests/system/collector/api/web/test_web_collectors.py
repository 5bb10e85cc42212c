"""The web page in Chromium, each test with a collector of its own."""

import random
import re
import shlex
import sqlite3
import statistics
from datetime import datetime

import pytest

from harness import AGENT, ROOT, shop, wait_until, workload
from harness.browser import Browser
from harness.page import cell, flame_name, heat_map, tooltip

pytestmark = pytest.mark.slow

FEW = [shop.Sample(ms, "main;work") for ms in range(0, 3000, 10)]


@pytest.fixture(scope="module")
def browser(module_lab):
    browser = Browser(module_lab)
    browser.command("Browser.grantPermissions",
                    permissions=["clipboardReadWrite", "clipboardSanitizedWrite"])
    return browser


@pytest.fixture
def page(browser):
    """Only requests may fail."""
    yield browser
    browser.driver.get("about:blank")
    assert [text for text in browser.complaints() if "Failed to load resource" not in text] == []


def copied_by(page, click):
    """The page itself watches for the confirmation, which shows for only two seconds."""
    page.script("window.copied = false; new MutationObserver(() => {"
                " window.copied ||= document.body.textContent.includes('Copied') })"
                ".observe(document.body, {subtree: true, childList: true, characterData: true})")
    click()
    page.until(lambda: page.script("return window.copied"))
    return page.driver.execute_async_script("navigator.clipboard.readText().then(arguments[0])")


def unix(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.usefixtures("root", "tracefs")
def test_from_a_real_stall_to_the_lock_and_to_who_held_it(page, lab, collector):
    recorder = lab.agent("web-1").start("record", "--trace-offcpu", to=collector,
                                        command=workload("slow_shop", lab.directory, "lock"))
    recorder.wait()
    _, began, ended = recorder.stdout.split()
    page.open(collector, pick_from=began, pick_to=ended)
    page.press("What was waiting?")
    row = [row[:2] for row in page.table("Waits")].index(["price_basket slow_shop", "lock"])
    page.find(f".waits tr:nth-child({row + 1}) td:last-child a").click()
    page.settle()
    assert re.fullmatch(r"worker-\d .* for a lock in price_basket\n(Behind .*\n)?"
                        r"Woken by refresher .* for the network in fetch_prices\n"
                        r"Woken by supplier .* for a timer in search_warehouse\n.*",
                        page.text(".chain > li"))


def test_from_slow_around_a_time_to_host_moment_function_and_link(page, lab, collector):
    recorders = {host: lab.agent(host).start("record", "-e", "cpu-clock", "-F", 999, to=collector,
                                             command=workload("stall", 3, at))
                 for host, at in {"steady": -1, "stalling": 1.5}.items()}
    for recorder in recorders.values():
        recorder.wait()
    began, ended = map(float, recorders["stalling"].stdout.split())

    page.open(collector)
    told = datetime.utcfromtimestamp(began).strftime("%H:%M")
    page.paste("Time range", told)
    timeline = page.find('[aria-label^="Timeline"] canvas')
    middle = (began - unix(page.state()["from"])) / 300
    page.mouse(timeline, *[((middle + side / 30) * timeline.rect["width"], 20) for side in (-1, 1)])
    start, end = unix(page.state()["from"]), unix(page.state()["to"])
    canvas = heat_map(page, "stalling")

    def place(time):
        return cell(canvas, (time - start) * 1000, round(end - start))

    def brightness(first, last):
        return [sum(page.pixel(canvas, *place(first + step / 50)))
                for step in range(round((last - first) * 50) + 1)]

    assert min(brightness(began, ended)) < statistics.median(brightness(began - 0.4, began)) - 50
    page.mouse(canvas, place(began), place(ended))
    assert page.state()["pick_host"] == "stalling"
    link = copied_by(page, lambda: page.press("Copy link"))

    page.driver.get("about:blank")
    page.visit(link)
    assert "stalling" in page.text(".chip")
    row = next(row for row in page.table("Functions") if row[0].startswith("rebuild_index"))
    assert float(row[2].rstrip("%")) > 60

    page.press("Inlined")
    page.press("rebuild_index", "table")
    assert page.table("callees")[0][0] == "spin_for stall"
    source = (ROOT / "tests/workloads/stall.c").read_text().splitlines()
    line = source.index("\tspin_for(STALL_SECONDS);") + 1
    assert page.table("Source lines")[0][0].split()[0] == f"stall.c:{line}"


def test_five_samples_at_99_hz_stand_out_on_an_idle_host(page, lab, collector):
    rng = random.Random(1)
    idle = [tick for tick in range(6000) if not tick or rng.random() < 0.04]
    stall = range(3000, 3005)
    shop.send(lab, collector, "alpha", [
        shop.Sample(tick * 10.1, "main;stall" if tick in stall else "main;work", 10_100_000)
        for tick in {*idle, *stall}])
    page.open(collector)
    assert len(page.all(".outliers button")) == 1
    page.press("alpha 14:04:30.", ".outliers")
    assert page.table("Functions")[0][0] == "stall shop"


def test_names_like_html_stay_text(page, lab, collector):
    samples = [shop.Sample(ms, f"main;{shop.HTML_SYMBOL}") for ms in range(0, 3000, 10)]
    samples += [shop.Sample(1500 + ms / 4, f"main;{shop.HTML_SYMBOL}") for ms in range(200)]
    shop.send(lab, collector, shop.HTML_HOST, samples, "--label", f"team={shop.HTML_LABEL}",
              command=shop.HTML_COMMAND)
    # The * in the first name would match this one, if it were taken for a wildcard.
    shop.send(lab, collector, shop.HTML_HOST + "other", FEW)

    def check(*texts):
        assert all(text in page.text() for text in texts), page.text()
        assert not page.all("main :is(img, script), .tooltip :is(img, script)")

    page.open(collector, view="hosts")
    check(shop.HTML_HOST, shop.HTML_LABEL)
    page.press(shop.HTML_HOST)
    check(shop.HTML_SYMBOL, "in 500 samples")
    assert [flame_name(page, 0.5, row) for row in (1, 2, 3)] == \
        [shop.HTML_COMMAND, "main", shop.HTML_SYMBOL]
    check()
    page.press(shop.HTML_HOST, ".outliers")
    assert shop.HTML_HOST in page.driver.title
    page.press(shop.HTML_SYMBOL)
    page.press("Filter by it")
    check("in 206 samples")
    assert page.table("callers")[0][0] == "main shop"

    for typed, name in [("comm=<", shop.HTML_COMMAND), ("team=", shop.HTML_LABEL),
                        ("<scr", shop.HTML_SYMBOL)]:
        page.open(collector)
        page.type("Filter", typed)
        check(name)
        page.press(name, "[role=listbox]")
        check("in 500 samples")
    page.open(collector, view="compare", versus='comm="shop"', search=shop.HTML_SYMBOL)
    assert [row[0] for row in page.table("Changes")] == [f"{shop.HTML_SYMBOL} shop"]
    assert page.complaints() == []


def test_the_policy_is_strict_and_in_force(page, collector):
    policy = collector.get("/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert set(re.findall(r"-src ([^;]+)", policy)) == {"'none'", "'self'"}
    page.open(collector)
    assert page.script("try { document.body.innerHTML = '<p>' } catch (error) { return error.name }"
                       ) == "TypeError"
    assert any("TrustedHTML" in complaint for complaint in page.complaints())
    fetched = page.script("return performance.getEntriesByType('resource').map(one => one.name)")
    assert fetched and all(url.startswith(collector.url + "/") for url in fetched)


def test_an_empty_collector_shows_a_command_that_works(page, lab, collector):
    page.open(collector)
    assert f"sudo perfleet-agent record --collector {collector.url} -a" in page.text()
    command = copied_by(page, page.all(".command button")[1].click)
    program, *arguments, placeholder = shlex.split(command)
    assert (program, placeholder) == ("perfleet-agent", "COMMAND")
    lab.processes.run([AGENT, arguments[0], "--spool", lab.new_directory("spool"), *arguments[1:],
                       *workload("split", 0.3)])
    page.until(lambda: "heavy_work" in page.text())


def test_live_brings_new_samples(page, lab, collector):
    shop.send(lab, collector, "alpha", FEW)
    page.open(collector)
    page.press("Live")
    shop.send(lab, collector, "beta", FEW)
    page.until(lambda: "in 600 samples" in page.text(".summary"))


def test_silent_and_lossy_hosts_stand_out(page, lab, collector):
    def running(host):
        recorder = lab.agent(host).start_recording(
            "-e", "cpu-clock", "--chunk-seconds", 1, to=collector, command=workload("stall", 600))
        wait_until(lambda: host in collector.hosts())
        return recorder

    shop.send(lab, collector, "a-fine", FEW, "--label", "env=test")
    shop.send(lab, collector, "b-lossy", FEW, lost=100)
    running("c-silent").kill()
    collector.stop()
    with sqlite3.connect(collector.data / "catalog.db") as catalog:
        catalog.execute("UPDATE hosts SET last_seen = last_seen - 600 * 1000000000")
    catalog.close()
    collector.start()
    running("d-live")

    page.open(collector, view="hosts", from_="2026-01-02T14:04:00Z", to="2026-01-02T14:04:03Z")
    silent, lossy, live, fine = page.table("Hosts")
    assert [row[:2] for row in (silent, lossy, live, fine)] == \
        [["c-silent", "silent"], ["b-lossy", "lossy"], ["d-live", "live"], ["a-fine", "ended"]]
    assert re.fullmatch(r"1\d min ago", silent[2]) and live[5].startswith("±")
    assert lossy[3:5] == ["0.5 CPUs", "25.00% lost"]
    assert fine[3:5] == ["0.5 CPUs", "none"] and fine[7] == "env=test"
    assert page.texts(".troubled td:first-child") == ["c-silent", "b-lossy"]
    assert "2 silent or lossy" in page.text("nav")


def test_tokens(page, lab, tmp_path):
    reader, writer = "r" * 32, "w" * 32
    collector = lab.collector()
    shop.send(lab, collector, "alpha", FEW)
    collector.stop()
    (tmp_path / "tokens").write_text(f"read {reader}\ningest {writer}\n")
    (tmp_path / "tokens").chmod(0o600)
    collector = lab.collector("--tokens", tmp_path / "tokens", data=collector.data)

    page.open(collector, search="work")
    assert "needs a token" in page.text() and not page.all("[role=alert]")
    for token, refusal in [("x" * 32, "does not know this token"), (writer, "lacks the role read"),
                           ("pässword", "printable ASCII")]:
        page.paste("Token", token)
        assert refusal in page.text("[role=alert]")
    page.paste("Token", f" Bearer {reader} ")
    page.visit(page.driver.current_url)
    assert page.state() == {"search": "work"} and page.table("Functions")[0][0] == "work shop"

    page.press("Download")
    page.press("stacks.folded")
    assert page.downloaded("stacks.folded") == b"shop;main;work 300\n"
    page.press("Forget token")
    assert "needs a token" in page.text()
    assert page.script("return sessionStorage.length + localStorage.length") == 0


def test_a_slow_collector_and_an_absent_one(page, lab, collector):
    shop.send(lab, collector, "alpha", FEW)
    page.open(collector)
    collector.process.freeze()
    page.find("button[title^=Start]").click()
    page.until(lambda: page.all("[role=progressbar]") and page.all("[aria-busy=true]"))
    assert "in 300 samples" in page.text()

    collector.kill()
    page.until(lambda: "cannot be reached" in page.text("[role=alert]"))
    collector.start()
    page.press("Try again")
    assert flame_name(page, 0.5, 1) == "work" and "300 samples" in tooltip(page)
