import http.client
import os
import shutil
from typing import NamedTuple

import pytest
from playwright.sync_api import expect, sync_playwright

from trialrun._api.viewing import serve

expect.set_options(timeout=60_000)


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


class Site:
    """A server on the project's runs, and a client that sends a path exactly as it is given."""

    def __init__(self, root, **options):
        self.server = serve(root, port=0, **options)
        self.url = f"http://127.0.0.1:{self.server.port}"

    def get(self, path, method="GET", body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.server.port, timeout=120)
        connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
        with connection.getresponse() as response:
            answer = Answer(response.status, response.headers, response.read().decode())
        connection.close()
        return answer


@pytest.fixture
def start_site(project):
    sites = []

    def start(**options):
        sites.append(Site(project.runs, **options))
        return sites[-1]

    yield start
    for site in sites:
        site.server.site.followed_at = 0
        site.server.stop()


@pytest.fixture
def site(start_site):
    return start_site()


# Each browser's program, and the options that keep it from every host but this one.
BROWSERS = {
    "chromium": (
        "chromium",
        {"args": ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]},
    ),
    "firefox": (
        "firefox-esr",
        {"channel": "moz-firefox", "firefox_user_prefs": {"network.dns.disabled": True}},
    ),
}


@pytest.fixture(scope="module", params=BROWSERS)  # Playwright's loop must not outlive these tests
def browser(request):
    name, options = BROWSERS[request.param]
    if (program := shutil.which(name)) is None:
        pytest.skip(f"needs a browser: apt install {name}")
    with sync_playwright() as playwright:
        kind = getattr(playwright, request.param)
        yield kind.launch(executable_path=program, env=os.environ | {"TZ": "UTC"}, **options)


@pytest.fixture
def page(browser, site, project):
    """A tab. The test fails if it logs an error that is not `expected`, or asks for anything
    from elsewhere."""
    context = browser.new_context(base_url=site.url, viewport={"width": 1400, "height": 1800})
    context.set_default_timeout(20_000)
    tab, errors, requests = context.new_page(), [], []
    tab.expected = []
    tab.on("console", lambda message: message.type == "error" and errors.append(message.text))
    tab.on("pageerror", lambda error: errors.append(str(error)))
    tab.on("request", lambda request: requests.append(request.url))
    yield tab
    context.close()
    assert [text for text in errors if not any(part in text for part in tab.expected)] == []
    own = ("http://127.0.0.1:", "data:", "blob:", (project.dir / "page.html").as_uri())
    assert [url for url in requests if not url.startswith(own)] == []


@pytest.fixture(params=["served", "saved"])
def show(request, page, project):
    """Opens a page both ways: at its path, and as the file that a command saves."""

    def open_page(path, *command):
        if request.param == "saved":
            project.cli(*command, "--save", "page.html")
            path = (project.dir / "page.html").as_uri()
        page.goto(path)
        return page

    open_page.saved = request.param == "saved"
    return open_page
