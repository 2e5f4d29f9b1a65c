import json
import os
import sys

import namespaces
import pytest
from playwright.sync_api import expect
from web_charts import Chart

import trialrun as tr

MARKUP = '</script><img src=x onerror="top.ran=1"><a href="/x">%{x}</a>'
SCRIPTED = "<script>top.ran = document.documentElement.dataset.ran = 1</script>"


def test_markup_shows_as_text_and_captured_files_run_no_script(show):
    with tr.start(name=MARKUP, flags={MARKUP: MARKUP}, tags=MARKUP, note=MARKUP) as run:
        for value in (1, 2):
            run.log({MARKUP: value, f"val_{MARKUP}": value})
        (run.run_dir() / "report.html").write_text(f"<p>the report</p>{SCRIPTED}")
        image = f'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9">{SCRIPTED}</svg>'
        (run.run_dir() / "image.svg").write_text(image)
        (run.run_dir() / '<b>"#?.txt').write_text(MARKUP)
        (run.run_dir() / os.fsdecode(b"caf\xe9.txt")).write_text("undecodable name")
    (run.dir / "console-1.log").write_text(f"{MARKUP}\n\x1b[31m{MARKUP}\n")
    page = show("/runs/latest", "view")
    page.expected += ["sandboxed", "favicon.ico"]  # which the sandbox refuses Firefox

    for part in ("h1", ".tag", "#note", "#flags dt", "#flags dd", "#lines > div >> nth=1"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    chart = Chart(page, MARKUP)
    page.mouse.move(*chart.pixel(1.2, 1.5), steps=2)
    expect(chart.plot.locator(".hoverlayer")).to_contain_text("<img src=x")
    for summary in page.locator("#files summary").all():
        summary.click()
    expect(page.frame_locator("iframe").get_by_text("the report")).to_be_visible()
    expect(page.locator("#files img")).to_have_js_property("naturalWidth", 9)
    expect(page.locator('[src="x"], [href="/x"], [data-ran]')).to_have_count(0)
    assert page.evaluate("window.ran") is None
    for name, text in (("caf", "undecodable name"), ("<b>", MARKUP)):
        with page.expect_download() as download:
            page.get_by_label(f"Download {name}").click()
        assert download.value.path().read_text() == text
    for name in () if show.saved else ("report.html", "image.svg"):
        page.goto(f"/runs/{run.id}/raw/files/{name}")
        assert "dataset.ran" in page.content() and "data-ran=" not in page.content()


def test_markup_is_text_in_tables_comparisons_and_studies(site):
    def objective(run):
        run.log({MARKUP: len(run.hp.Choice(MARKUP, [MARKUP, "b"]))})

    study = tr.tune(objective, minimize=MARKUP, trials=2, sampler="random", study="<img src=x>")
    pair = "&".join(f"run={trial.id}" for trial in study.trials)
    pages = ("/?group=1", "/?q=%22%3E%3Cimg%20src=x", "/studies", "/studies/%3Cimg%20src=x%3E")
    texts = [site.get(path).text for path in (*pages, f"/compare?{pair}", "/%3Cimg%20src=x")]
    for text in (*texts, study._repr_html_(), study.best._repr_html_()):
        assert "&lt;img src=x" in text and "<img src=x" not in text


def test_nothing_outside_the_runs_folder_is_given_out(site, project):
    secret = project.write("private/secret.txt", "the secret")
    with tr.start(name="the secret", dir="elsewhere") as foreign:
        pass
    with tr.start() as run, tr.start() as other:
        (run.run_dir() / "own.txt").write_text("our own")
    (run.dir / "files/link.txt").symlink_to(secret)
    (run.dir / "files/folder").symlink_to(secret.parent)
    (run.dir / "plots").symlink_to(secret.parent)
    (run.dir / "source").mkdir(exist_ok=True)
    (run.dir / "source/link.py").symlink_to(secret)
    (run.dir / "console-9.log").symlink_to(secret)
    (project.runs / foreign.id).symlink_to(foreign.dir)
    raw = f"/runs/{run.id}/raw"
    assert site.get(f"{raw}/files/own.txt").text == "our own"
    for path in (
        *(f"{raw}/files/{name}" for name in ("link.txt", "folder/secret.txt", "%00")),
        *(f"{raw}/files/{up * 3}private/secret.txt" for up in ("../", "%2e%2e%2f")),
        f"{raw}/plots/secret.txt",
        f"{raw}/{secret}",
        f"/runs/{foreign.id}",
        f"/compare?run={run.id}&run={foreign.dir}",
        "/runs/../raw/private/secret.txt",
        "/assets/..%2f__init__.py",
    ):
        answer = site.get(path)
        assert answer.status == 404 and "the secret" not in answer.text, path
    pages = ("/", f"/runs/{run.id}", f"/runs/{run.id}/console.txt")
    for path in (*pages, f"/compare?run={run.id}&run={other.id}"):
        answer = site.get(path)
        assert answer.status == 200 and "the secret" not in answer.text, path


def test_a_foreign_host_or_origin_is_refused_but_a_forwarded_port_is_not(site):
    tr.start().finish()
    body = json.dumps({"action": "tag", "runs": ["latest"], "text": "seen"})
    for host in ("example.test", "localhost.example.test", "example.test@localhost", "[", ""):
        assert site.get("/", Host=host).status == 403
    for origin in ({}, {"Origin": "http://example.test"}, {"Origin": "http://127.0.0.1:1"}):
        assert site.get("/labels", "POST", body, **origin).status == 403
    assert site.get("/", Origin="null").status == 403
    assert tr.get().tags == []
    forwarded = {"Host": "localhost:9999", "Origin": "http://localhost:9999"}
    assert site.get("/labels", "POST", body, **forwarded).status == 204
    assert tr.get().tags == ["seen"]
    assert "script-src 'self';" in site.get("/").headers["Content-Security-Policy"]
    for bad in ("", "[]", body.replace("tag", "purge"), body.replace("seen", " ")):
        assert site.get("/labels", "POST", bad, **forwarded).status == 400


@pytest.mark.parametrize("options", [{"token": True}, {"allow_host": ["proxy.test"]}])
def test_a_token_is_needed_once_and_leaves_the_address(page, start_site, options):
    tr.start(name="mine").finish()
    site = start_site(**options)
    for path in ("/", "/?token=wrong", "/?token=%C3%A9", "/runs/latest/console.txt"):
        assert site.get(path).status == 403
    named = site.get(f"//example.test/?token={site.server.token}", Host="proxy.test")
    assert named.headers["Location"] == ("/example.test/" if "allow_host" in options else None)
    page.goto(site.server.url("/?sort=name"))
    assert page.url == f"{site.url}/?sort=name"
    page.get_by_role("link", name="mine").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("mine")


def test_any_address_but_loopback_needs_a_token(project):
    namespaces.require("--net")
    project.write(
        "check.py",
        """
        import http.client, urllib.parse
        import trialrun as tr

        url = urllib.parse.urlsplit(tr.ui(host="0.0.0.0"))
        for path in ("/", f"/?{url.query}"):
            connection = http.client.HTTPConnection("127.0.0.1", url.port)
            connection.request("GET", path, headers={"Host": url.netloc})
            print(connection.getresponse().status)
        """,
    )
    inside = ["sh", "-c", 'ip link set lo up && exec "$0" check.py', sys.executable]
    assert project.call([*namespaces.UNSHARE, "--net", *inside]).stdout.split() == ["403", "303"]
