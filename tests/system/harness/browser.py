"""Chromium's headless shell, driven as a user would drive it."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qs, urlencode, urlsplit

from selenium import webdriver
from selenium.common.exceptions import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver.chromium.remote_connection import ChromiumRemoteConnection
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webelement import WebElement

from .collector import Collector
from .lab import Lab
from .processes import wait_until

T = TypeVar("T")

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update",
         "--disable-dev-shm-usage", "--no-proxy-server",
         "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]

# Two frames, so that what an answer has set off has begun.
SETTLED = """const done = arguments[0];
requestAnimationFrame(() => requestAnimationFrame(() => done(
    !!document.querySelector("main") && !document.querySelector("[aria-busy=true], .progress"))));
"""


class Browser:
    """Elements are named by CSS selectors. Each action waits for the answers that it asks for."""

    def __init__(self, lab: Lab, zone: str = "UTC") -> None:
        home = lab.new_directory("browser")
        self.downloads = lab.new_directory("downloads")
        server = lab.processes.start(["chromedriver", "--port=0"], env={"TZ": zone, "HOME": home})
        port = server.wait_for(r"successfully on port (\d+)", "stdout")[1]
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium-headless-shell") or ""
        for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
        connection = ChromiumRemoteConnection(f"http://127.0.0.1:{port}", "goog", "chrome",
                                              ignore_proxy=True)
        self.driver = webdriver.Remote(connection, options=options)
        lab.callback(self.driver.quit)
        self.command("Browser.setDownloadBehavior", behavior="allow",
                     downloadPath=str(self.downloads))
        self.resize(1280, 1100)
        self.prefer()

    def command(self, name: str, **parameters: object) -> Any:
        """Of the DevTools protocol."""
        answer = self.driver.execute("executeCdpCommand", {"cmd": name, "params": parameters})
        return answer["value"]

    def resize(self, width: int, height: int, scale: float = 1) -> None:
        self.command("Emulation.setDeviceMetricsOverride", width=width, height=height,
                     deviceScaleFactor=scale, mobile=False)

    def prefer(self, theme: str = "light", motion: str = "reduce") -> None:
        """Without a GPU, animation takes most of a test's time."""
        self.command("Emulation.setEmulatedMedia", features=[
            {"name": "prefers-color-scheme", "value": theme},
            {"name": "prefers-reduced-motion", "value": motion}])

    def open(self, collector: Collector, **query: object) -> None:
        names = {name.rstrip("_"): value for name, value in query.items()}
        self.visit(f"{collector.url}/?{urlencode(names, doseq=True)}")

    def visit(self, url: str) -> None:
        self.driver.get(url)
        self.settle()

    def back(self) -> None:
        self.driver.back()
        self.settle()

    def settle(self) -> None:
        wait_until(lambda: self.driver.execute_async_script(SETTLED), "the page to load")

    def until(self, condition: Callable[[], T], what: str = "the page to change") -> T:
        def attempt() -> Any:
            try:
                return condition()
            except (NoSuchElementException, StaleElementReferenceException):
                return None

        return wait_until(attempt, what)

    def script(self, source: str, *arguments: object) -> Any:
        return self.driver.execute_script(source, *arguments)

    def state(self) -> dict[str, Any]:
        """The URL's parameters. Only one that is repeated is a list."""
        query = parse_qs(urlsplit(self.driver.current_url).query)
        return {name: values if values[1:] else values[0] for name, values in query.items()}

    def find(self, selector: str) -> WebElement:
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def labelled(self, label: str) -> WebElement:
        return self.find(f'[aria-label^="{label}"]')

    def all(self, selector: str) -> list[WebElement]:
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector: str) -> list[str]:
        return self.script("return [...document.querySelectorAll(arguments[0])]"
                           ".map(element => element.innerText.trim())", selector)

    def text(self, selector: str = "body") -> str:
        return "\n".join(self.texts(selector))

    def table(self, label: str) -> list[list[str]]:
        """The cells of each row, with single spaces."""
        return self.script(
            "return [...document.querySelectorAll(arguments[0])].map(row => [...row.cells]"
            r".map(cell => cell.innerText.replace(/\s+/g, ' ').trim()))",
            f'table[aria-label="{label}"] tbody tr')

    def press(self, text: str, within: str = "body") -> None:
        """Clicks the first link, button, menu or option whose text starts so."""
        selector = f"{within} :is(a, button, summary, option, [role=option])"
        found = self.script("return [...document.querySelectorAll(arguments[0])].find(element =>"
                            " element.textContent.trim().startsWith(arguments[1]))", selector, text)
        assert found, f"nothing to press reads {text!r} in:\n{self.text()}"
        found.click()
        self.settle()

    def type(self, label: str | None, *keys: str) -> None:
        """Into the element whose label starts so, or else wherever the focus is."""
        element = self.labelled(label) if label else self.driver.switch_to.active_element
        element.send_keys(*keys)
        self.settle()

    def paste(self, label: str, text: str) -> None:
        """Replaces an input's text and presses Enter. It is far cheaper than typing."""
        self.script("arguments[0].focus(); arguments[0].select()", self.labelled(label))
        self.command("Input.insertText", text=text)
        self.command("Input.dispatchKeyEvent", type="keyDown", key="Enter", text="\r",
                     windowsVirtualKeyCode=13)
        self.settle()

    def mouse(self, element: WebElement, *places: tuple[float, float], press: bool = True) -> None:
        """Drags through places, which are pixels from the element's top left corner."""
        box = self.script("arguments[0].scrollIntoView({block: 'nearest'});"
                          "return arguments[0].getBoundingClientRect().toJSON()", element)

        def send(kind: str, place: tuple[float, float], **more: object) -> None:
            self.command("Input.dispatchMouseEvent", type=kind, x=box["x"] + place[0],
                         y=box["y"] + place[1], **more)

        send("mouseMoved", places[0])
        if press:
            send("mousePressed", places[0], button="left", clickCount=1)
            for place in places[1:]:
                send("mouseMoved", place, button="left")
            send("mouseReleased", places[-1], button="left", clickCount=1)
        self.settle()

    def pixel(self, canvas: WebElement, x: float, y: float) -> list[int]:
        """Red, green and blue."""
        return self.script("const [canvas, x, y] = arguments; return [...canvas.getContext('2d')"
                           ".getImageData(x, y, 1, 1).data].slice(0, 3)", canvas, int(x), int(y))

    def downloaded(self, name: str) -> bytes:
        """Chromium may reserve the name with an empty file."""
        file = self.downloads / name
        return wait_until(lambda: file.exists() and file.read_bytes(), name) or b""

    def complaints(self) -> list[str]:
        """The console's errors since the last call, breaches of the page's policy among them."""
        return [entry["message"] for entry in self.driver.get_log("browser")
                if entry["level"] == "SEVERE"]

    def screenshot(self, path: Path) -> None:
        self.driver.save_screenshot(str(path))
