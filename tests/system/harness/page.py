"""Where things are in the web page's charts."""

from selenium.webdriver.remote.webelement import WebElement

from .browser import Browser

ROW = 20  # of a flame graph, in pixels


def heat_map(page: Browser, host: str) -> WebElement:
    return next(grid for grid in page.all(".grid")
                if grid.get_dom_attribute("aria-label").startswith(f"Heat map of {host}. ")
                ).find_element("tag name", "canvas")


def cell(canvas: WebElement, ms: float, seconds: int) -> tuple[float, float]:
    """The middle of the 20 ms that hold ms, in a heat map of so many seconds."""
    size = canvas.rect
    return ((ms // 1000 + 0.5) / seconds * size["width"],
            (1 - (ms % 1000 // 20 + 0.5) / 50) * size["height"])


def tooltip(page: Browser) -> str:
    return page.text(".tooltip")


def flame_name(page: Browser, across: float, row: int) -> str:
    """Points at the flame graph, so far across it from 0 to 1, and reads the name."""
    canvas = page.find(".flames canvas")
    page.mouse(canvas, (across * canvas.rect["width"], (row + 0.5) * ROW), press=False)
    return page.text(".tooltip .name")
