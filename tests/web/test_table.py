import re
import shutil

from playwright.sync_api import expect

import trialrun as tr


def record(name, losses=(0.9, 0.5), **flags):
    with tr.start(name=name, flags=flags) as run:
        for loss in losses:
            run.log({"val_loss": loss})
    return run.id


def names(page):
    return page.locator('.runs tbody th[scope="row"] > a:first-of-type')


def column(page, label):
    at = page.locator(".runs thead th").all_inner_texts()[::-1].index(label)
    return page.locator(f".runs tbody tr > :nth-last-child({at + 1})").all_inner_texts()


def query(page, text):
    with page.expect_navigation():
        page.get_by_label("Query").fill(text)
        page.keyboard.press("Enter")


def test_query_sort_and_columns_are_kept_in_the_address(page):
    record("a", (0.1, 0.4), opt="adam")
    record("b", (0.3, 0.2), opt="adam")
    record("c", (0.5, 0.1), opt="sgd")
    page.goto("/")
    expect(names(page)).to_have_text(["c", "b", "a"])
    query(page, 'opt == "adam"')
    for order in (["b", "a"], ["a", "b"]):
        page.get_by_role("link", name="val_loss").click()
        expect(names(page)).to_have_text(order)
    page.get_by_text("Columns", exact=True).click()
    page.get_by_label("duration").uncheck()
    page.get_by_label("Add", exact=True).fill("min(val_loss)")
    with page.expect_navigation():
        page.get_by_role("button", name="Apply").click()
    page.goto(page.url)
    expect(names(page)).to_have_text(["a", "b"])
    assert column(page, "min(val_loss)") == ["0.1", "0.2"]
    assert "duration" not in page.locator("thead").inner_text()
    query(page, "val_los < 1")
    expect(page.locator("main").get_by_role("alert")).to_contain_text("Did you mean 'val_loss'?")
    expect(names(page)).to_have_count(0)


def test_a_new_run_appears_with_its_new_flag_and_its_curve_and_the_selection_stays(page):
    page.goto("/?panel=none")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    record("old", lr=0.1)
    page.get_by_label("Select old").check()
    page.get_by_label("Query").fill("half typed")
    record("new", lr=0.1, warmup=500)
    expect(names(page)).to_have_text(["new", "old"])
    expect(page.get_by_role("link", name="warmup")).to_be_visible()
    assert column(page, "warmup") == ["500", ""]
    expect(page.get_by_label("Select old")).to_be_checked()
    expect(page.get_by_label("Query")).to_be_focused()
    expect(page.get_by_label("Query")).to_have_value("half typed")
    expect(page.locator(".spark img").first).to_have_js_property("naturalWidth", 96)


def test_a_table_of_one_study_holds_its_trials_alone_and_a_wrong_name_is_explained(site):
    alone = record("alone")
    study = tr.tune(lambda run: run.flags.x, {"x": [1, 2]}, minimize="loss", study="sweep")
    text = site.get("/?study=sweep").text
    assert all(trial.id in text for trial in study.trials) and alone not in text
    answer = site.get("/?study=swep")
    assert answer.status == 400 and "Did you mean &#39;sweep&#39;" in answer.text


def test_runs_are_tagged_noted_archived_and_restored(page):
    first, second = record("a"), record("b")
    page.goto("/")
    page.get_by_label("Select all of these").check()
    for button, text in (("Tag", "keep"), ("Note", "worth a look")):
        page.get_by_role("button", name=button, exact=True).click()
        page.locator("dialog").get_by_role("textbox").fill(text)
        page.get_by_role("button", name="Save").click()
        expect(page.locator("tbody").get_by_text(text)).to_have_count(2)
    assert [(each.tags, each.note) for each in tr.runs()] == [(["keep"], "worth a look")] * 2
    page.get_by_label("Select b").uncheck()
    page.get_by_role("button", name="Archive").click()
    expect(names(page)).to_have_text(["b"])
    assert tr.get(first).archived and not tr.get(second).archived
    page.get_by_role("link", name="Archived").click()
    page.get_by_label("Select a", exact=True).check()
    page.get_by_role("button", name="Restore").click()
    expect(page.get_by_text("No run matches")).to_be_visible()
    assert not tr.get(first).archived


def test_a_running_run_is_not_archived_and_the_page_says_why(page):
    page.expected.append("status of 400")
    with tr.start(name="busy"):
        page.goto("/")
        page.get_by_label("Select busy").check()
        page.get_by_role("button", name="Archive").click()
        expect(page.locator("dialog")).to_contain_text("is running, so it cannot be archived")


def test_the_keyboard_alone_selects_compares_and_switches_the_theme(page):
    record("a"), record("b"), record("c")
    page.goto("/")
    background = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(background)
    for key in "tjxjjxc":
        page.keyboard.press(key)
    expect(page.get_by_role("heading", level=1)).to_have_text("a and c")
    assert page.evaluate(background) != light


def test_runs_are_grouped_by_study_and_studies_are_listed(page):
    record("alone")
    tr.tune(lambda run: run.hp.Int("n", 1, 10), minimize="loss", sampler="grid", study="a/b c")
    page.goto("/")
    page.get_by_role("link", name="Group by study").click()
    expect(page.locator(".group")).to_have_text([re.compile("8 of 10 runs"), re.compile("1 run")])
    page.get_by_role("link", name="8 of 10 runs").click()
    expect(names(page)).to_have_count(10)
    page.get_by_role("link", name="Studies").click()
    expect(page.locator(".runs thead")).to_contain_text("best score")
    assert column(page, "best score") == ["1"]
    page.get_by_role("link", name="a/b c", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("a/b c")


def test_many_runs_come_in_pages(site):
    for number in range(105):
        record(f"r{number}", n=number)
    rows = [site.get(f"/?sort=n&page={page}").text for page in (1, 2, 99)]
    assert [text.count("data-run=") for text in rows] == [100, 5, 5]
    assert ">r100<" in rows[1] and ">r100<" not in rows[0]
    grouped = [site.get(f"/?group=study&page={page}").text for page in (1, 2)]
    assert [text.count("data-run=") for text in grouped] == [100, 5]


def test_a_damaged_run_hides_no_other(site, project):
    record("sound")
    empty, torn, odd = record("empty"), record("torn"), record("odd")
    (project.runs / empty / "run.json").write_text("")
    (project.runs / torn / "events-1.jsonl").write_bytes(b"\0junk")
    with open(project.runs / odd / "events-1.jsonl", "a") as log:
        log.write('{"t":1,"set":{"status":"paused","git":3,"left_out":{"files":1},')
        log.write('"model":{"summary":7,"epochs_planned":"x"}}}\n')
    table = site.get("/").text
    assert ">sound<" in table and ">paused<" in table and table.count(">damaged<") == 2
    assert str(project.runs / empty) in site.get(f"/runs/{empty}").text
    for path in (f"/runs/{torn}", f"/runs/{odd}", f"/compare?run={empty}&run={torn}&run={odd}"):
        assert site.get(path).status == 200
    shutil.rmtree(project.runs / odd)
    assert site.get(f"/runs/{odd}").status == 404
