"""A page as a whole HTML document, with the styles and scripts that it loads or holds."""

import base64
import hashlib
from datetime import UTC, datetime
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from markupsafe import Markup

from trialrun import __version__
from trialrun._web.pages.context import ExportContext, Page
from trialrun._web.pages.templating import render

# Plotly and coloured console text need inline styles. Arbitrary inline scripts are never allowed.
_POLICY = "default-src 'none'; base-uri 'none'; style-src 'self' 'unsafe-inline'; "
SERVED_POLICY = (
    f"{_POLICY}script-src 'self'; img-src 'self' data: blob:; connect-src 'self'; "
    "media-src 'self'; frame-src 'self'; form-action 'self'; frame-ancestors 'none'"
)
_SAVED_POLICY = f"{_POLICY}img-src data: blob:; media-src data:; form-action 'none'; "
ASSETS = {"page.css": "text/css", "page.js": "text/javascript", "plotly.js": "text/javascript"}


@cache
def asset(name: str) -> str:
    """An asset's text: the files of `styles/` or `scripts/` joined, or Plotly's own bundle."""
    if name == "plotly.js":
        spec = find_spec("plotly")
        assert spec and spec.origin
        files = [Path(spec.origin).with_name("package_data") / "plotly.min.js"]
    else:
        folder_name = "styles" if name == "page.css" else "scripts"
        folder = Path(__file__).parents[1] / folder_name
        files = sorted(folder.glob(f"*{Path(name).suffix}"))
    return "\n".join(file.read_text(encoding="utf-8") for file in files)


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=10).hexdigest()


@cache
def _address(name: str) -> str:
    """An asset's URL. It includes a content hash, so a browser may cache it indefinitely."""
    return f"/assets/{name}?v={digest(asset(name))}"


def served_document(page: Page) -> str:
    addresses = {name: _address(name) for name in ASSETS}
    return render("served.html", page=page, version=digest(page.body), assets=addresses)


def saved_document(page: Page, context: ExportContext) -> str:
    names = ["page.js"]
    if "data-chart" in page.body:
        names.append("plotly.js")
    scripts = [Markup(asset(name)) for name in names]
    hashes = (base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in scripts)
    allowed = " ".join(f"'sha256-{each}'" for each in hashes)
    return render(
        "saved.html",
        page=page,
        policy=f"{_SAVED_POLICY}script-src {allowed}",
        style=Markup(asset("page.css")),
        scripts=scripts,
        thinned=context.options.thinned,
        left_out=context.left_out,
        view=context.url(save=None),
        when=datetime.now(UTC),
        release=__version__,
    )
