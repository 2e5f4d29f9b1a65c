"""The manual's examples run, and its links lead somewhere.

A page's `python` and `sh` blocks run in order, in one empty folder, and the former in one process.
A block that starts with `# NAME.EXT` is written to that file instead.
"""

import os
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def steps(page):
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S):
        if file := re.match(r"# ([\w.-]+\.\w+)\n", code):
            yield f"open({file[1]!r}, 'w').write({code[file.end() :]!r})"
        elif language == "python":
            yield code
        elif language == "sh":
            yield f"__import__('subprocess').run(['sh', '-ec', {code!r}], check=True)"


@pytest.mark.parametrize("page", [p for p in PAGES if any(steps(p))], ids=lambda page: page.name)
@pytest.mark.full
def test_the_examples_run(project, page):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = project.python("-c", "\n".join(steps(page)), env={"PATH": path})
    assert "trialrun: warning" not in done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`(?!\])", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
