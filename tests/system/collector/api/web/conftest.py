"""One browser for each file of the page's tests."""

import pytest

from harness.browser import Browser


@pytest.fixture(scope="module")
def browser(module_lab):
    return Browser(module_lab)


@pytest.fixture
def page(browser):
    """The console must stay clean."""
    yield browser
    assert browser.complaints() == []
