#!/usr/bin/python3
"""Times the web page's flame graph at 100,000 nodes, beside the same page at 1,000."""

import random
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from harness import shop  # noqa: E402
from harness.browser import Browser  # noqa: E402
from harness.lab import Lab  # noqa: E402

SIZES = [1_000, 100_000]
FUNCTIONS = 5000
RUNS = 3
FRAMES = 30

# One step of a gesture in each of so many frames, so that the driver's own work hardly counts.
GESTURE = """const [step, frames, done] = arguments;
const flames = document.querySelector(".flames"), canvas = flames.querySelector("canvas");
const box = canvas.getBoundingClientRect();
if (flames.scrollHeight < flames.clientHeight + 40) throw new Error("nothing to scroll");
const mouse = (kind, x, y) => canvas.dispatchEvent(
    new MouseEvent(kind, {bubbles: true, clientX: box.x + x * box.width, clientY: box.y + y}));
const steps = {
    hover: (frame) => mouse("mousemove", frame / frames, 300),
    scroll: (frame) => flames.scrollTop = 40 * (frame % 2),
    zoom: (frame) => mouse("click", frame / frames, frame % 2 ? 10 : 300),
};
(function next(frame) {
    if (frame === frames) return done();
    steps[step](frame);
    requestAnimationFrame(() => next(frame + 1));
})(0);"""


def stacks(nodes: int) -> list[shop.Sample]:
    """A tree of so many nodes. The large one fills the screen with the narrowest frames drawn."""
    rng = random.Random(1)

    def calls(count: int) -> tuple[str, ...]:
        return tuple(f"module::function_{rng.randrange(FUNCTIONS)}" for _ in range(count))

    trunks = [calls(40) for _ in range(nodes // 333)]
    known = {trunk[:depth + 1] for trunk in trunks for depth in range(40)}
    paths = list(trunks)
    while (room := nodes - 1 - len(known)) > 0:  # the command is one more
        path = rng.choice(trunks) + calls(min(rng.randint(1, 8), room))
        known.update(path[:depth + 1] for depth in range(40, len(path)))
        paths.append(path)
    return [shop.Sample(index, ";".join(path)) for index, path in enumerate(paths)]


def cpu_ms(page: Browser) -> float:
    """Of the page's main thread: scripts, layout and painting."""
    metrics = page.command("Performance.getMetrics")["metrics"]
    return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")


def measure(lab: Lab, page: Browser, nodes: int) -> dict[str, float]:
    collector = lab.collector()
    shop.send(lab, collector, "alpha", stacks(nodes))
    assert len(collector.get("tree", limit=10**6).json()["nodes"]) == nodes

    def cost(action: Callable[[int], object]) -> float:
        times = []
        for run in range(RUNS):
            before = cpu_ms(page)
            action(run)
            times.append(cpu_ms(page) - before)
        return statistics.median(times)

    def gesture(step: str) -> float:
        return cost(lambda _: page.driver.execute_async_script(GESTURE, step, FRAMES)) / FRAMES

    def search(run: int) -> None:
        page.paste("Search", f"function_{run + 1}")
        page.until(lambda: page.state().get("search") == f"function_{run + 1}")
        page.settle()

    page.open(collector)
    costs = {"a frame of hovering": gesture("hover"),
             "a frame of scrolling, which draws it all": gesture("scroll"),
             "a zoom, with its change of URL": gesture("zoom"),
             "a search, with the table": cost(search)}
    page.open(collector)
    costs["reading and drawing a new tree"] = cost(lambda _: page.press("Invert"))
    page.open(collector, view="compare", versus='host="alpha"')
    costs["the same for a comparison"] = cost(lambda _: page.press("Invert"))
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
