#!/usr/bin/python3
"""Times the web page's flame graph at 100,000 nodes, beside the same page at 1,000."""

import random
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from selenium.webdriver.common.keys import Keys  # noqa: E402

from harness import shop  # noqa: E402
from harness.browser import Browser  # noqa: E402
from harness.lab import Lab  # noqa: E402
from harness.page import ROW  # noqa: E402

SIZES = [1_000, 100_000]
FUNCTIONS = 5000
RUNS = 7

SCROLL = """const done = arguments[0], flames = document.querySelector(".flames");
flames.scrollTop = flames.scrollTop ? 0 : 40;
requestAnimationFrame(() => requestAnimationFrame(done));"""


def stacks(nodes: int) -> list[shop.Sample]:
    """A tree of so many nodes. Each stack leaves an earlier one, so a few calls are very wide."""
    rng = random.Random(1)
    paths = [("main", *(f"layer_{depth}" for depth in range(36)))]
    known = {paths[0][:depth + 1] for depth in range(len(paths[0]))}
    while len(known) < nodes - 1:  # the command is one more
        path = rng.choice(paths)
        path = path[:rng.randint(max(1, len(path) - 30), len(path))][:56]
        for _ in range(min(rng.randint(1, 8), nodes - 1 - len(known))):
            path += (f"module::function_{rng.randrange(FUNCTIONS)}",)
            known.add(path)
        paths.append(path)
    return [shop.Sample(index, ";".join(path), round(shop.MS * rng.paretovariate(1.2)))
            for index, path in enumerate(paths)]


def cpu_ms(page: Browser) -> float:
    """Of the page's main thread: scripts, layout and painting."""
    metrics = page.command("Performance.getMetrics")["metrics"]
    return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")


def measure(lab: Lab, page: Browser, nodes: int) -> dict[str, float]:
    collector = lab.collector()
    shop.send(lab, collector, "alpha", stacks(nodes))
    assert len(collector.get("tree", limit=10**6).json()["nodes"]) == nodes

    def point(row: int, press: bool = False) -> None:
        page.mouse(page.find(".flames canvas"), (400, (row + 0.5) * ROW), press=press)

    def search(run: int) -> None:
        page.type("Search", Keys.BACKSPACE if run % 2 else "7")
        page.until(lambda: ("search" in page.state()) != run % 2)
        page.settle()

    actions = {
        "hover": lambda run: point(10 + run),
        "scroll, one frame": lambda run: page.driver.execute_async_script(SCROLL),
        "zoom, one frame": lambda run: point(0 if run % 2 else 20, press=True),
        "search, with the table": search,
        "invert: read, lay out and draw a new tree": lambda run: page.press("Invert"),
    }
    actions["the same in a comparison of two such trees"] = lambda run: page.press("Invert")
    costs = {}
    for name, action in actions.items():
        page.open(collector, **{"view": "compare", "versus": 'host="alpha"'} if "compar" in name
                  else {})
        times = []
        for run in range(RUNS):
            before = cpu_ms(page)
            action(run)
            times.append(cpu_ms(page) - before)
        costs[name] = statistics.median(times)
    return costs


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
        page = Browser(lab)
        page.command("Performance.enable", timeDomain="threadTicks")
        small, large = (measure(lab, page, nodes) for nodes in SIZES)
    print(f"| main thread's CPU time, median of {RUNS} | 1,000 nodes | 100,000 nodes | ratio |")
    print("|---|---|---|---|")
    for name, cost in large.items():
        print(f"| {name} | {small[name]:.1f} ms | {cost:.1f} ms | {cost / small[name]:.1f} |")


if __name__ == "__main__":
    main()
