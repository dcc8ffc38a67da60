import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.pod import pod_in_thread
from tests.support.text_model import TextModel

PATIENCE_MS = 120_000
FLAGS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --no-proxy-server"
)
WATCH_POLICY = """addEventListener("securitypolicyviolation", (event) => {
    throw new Error(`${event.violatedDirective}: ${event.blockedURI}`);
})"""


# Not for the session: Playwright keeps an event loop running in the tests' thread.
@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "Install Debian's chromium"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=FLAGS.split())
        yield launched
        launched.close()


@pytest.fixture
def model():
    with TextModel() as server:
        yield server


@pytest.fixture
def pod(tmp_path, model, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))  # away from this user's own venvs
    with pod_in_thread(tmp_path / "data", {"extract.url": model.url, "lang": "it"}) as client:
        yield client


@pytest.fixture
def visit(browser):
    """visit(pod, view) -> a tab. A script error or a request to another host fails the test."""
    context = browser.new_context(viewport={"width": 1280, "height": 900})
    context.set_default_timeout(PATIENCE_MS)
    context.add_init_script(WATCH_POLICY)
    faults = []

    def open_tab(pod, view="read"):
        tab = context.new_page()
        own = (pod.url, f"blob:{pod.url}")
        tab.on("pageerror", faults.append)
        tab.on("request", lambda request: request.url.startswith(own) or faults.append(request))
        tab.goto(f"{pod.url}/#{view}")
        return tab

    yield open_tab
    context.close()
    assert faults == []
