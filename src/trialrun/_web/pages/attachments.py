"""A run's plots, source and files, as much of each as the page has room for."""

import base64
import codecs
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import TextLexer, get_lexer_for_filename
from pygments.util import ClassNotFound

from trialrun._capture.snapshot.source import is_private
from trialrun._status import Status
from trialrun._store import layout
from trialrun._store.masking.secrets import Secrets
from trialrun._store.record import Record, stored
from trialrun._web.data.confine import listing
from trialrun._web.pages.context import PageContext, media_type

MOST_LISTED = 300
SOURCE_BYTES, PREVIEW_BYTES = 100_000, 6_000
LARGEST_HELD = 300_000  # a saved page holds no larger file, so that many can be in it
IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml")


class Attachment(NamedTuple):
    path: str
    size: int
    link: str | None
    kind: str = ""  # its preview: "image", "frame", "text", "more" (on request), or "" for none
    content: str = ""
    clipped: bool = False
    remark: str = ""


class Attachments(NamedTuple):
    shown: list[Attachment]
    unlisted: int


def plots(record: Record, context: PageContext) -> list[Attachment]:
    found = []
    for path, stat in listing(record.dir, layout.PLOTS, MOST_LISTED).items():
        if media_type(path) in IMAGES:
            found.append(Attachment(path, stat.st_size, _link(record, context, layout.PLOTS, path)))
    return found


def attachments(record: Record, context: PageContext, part: str) -> Attachments:
    """The attachments in `source/`, with the script first, or in `files/`."""
    first = None
    if part == layout.SOURCE:
        first = stored(record).get("entry") or record.script
    stats = listing(record.dir, part)
    paths = sorted(stats, key=lambda path: path != first)[:MOST_LISTED]
    shown = [_attachment(record, context, part, path, stats[path]) for path in paths]
    if part == layout.FILES:
        shown = [it._replace(remark=it.remark or record.uncertain.get(it.path, "")) for it in shown]
    return Attachments(shown, len(stats) - len(paths))


def _attachment(
    record: Record, context: PageContext, part: str, path: str, stat: os.stat_result
) -> Attachment:
    size = stat.st_size
    kind = media_type(path)
    is_source = part == layout.SOURCE
    if not is_source:
        secret = _may_hold_a_secret(record, context, path, stat)
        if secret:
            download = None if context.saved else _link(record, context, part, path)
            return Attachment(path, size, download, remark=f"not shown: it {secret} a secret")
    link = None
    if not context.saved or (size <= LARGEST_HELD and not is_source):
        link = _link(record, context, part, path)
    elif not is_source:
        context.left_out.append(f"{part}/{path}")
    if link and not is_source and kind in IMAGES:
        if context.saved and not context.afford(len(link)):  # it would be in the page twice
            return Attachment(path, size, link)
        return Attachment(path, size, link, "image")
    if link and not is_source and kind == "text/html":
        text = ""
        if context.saved:
            text = base64.b64decode(link.rpartition(",")[2]).decode(errors="replace")
        if not context.afford(len(escape(text))):
            return Attachment(path, size, link, content=text)
        return Attachment(path, size, link, "frame", text)
    asked = context.get("open") == f"{part}/{path}"
    if asked:
        most = 5 * SOURCE_BYTES
    elif is_source:
        most = SOURCE_BYTES
    else:
        most = PREVIEW_BYTES
    if not asked and context.room < 5 * min(size, most):  # highlighting makes it about 5x larger
        if is_source:
            context.left_out.append(f"{part}/{path}")
        if context.saved:
            return Attachment(path, size, link)
        return Attachment(path, size, link, "more")
    content = _highlighted(record.dir / part / path, most, size, stat.st_mtime_ns)
    if content is None or not (asked or context.afford(len(content))):
        return Attachment(path, size, link)
    return Attachment(path, size, link, "text", content, size > most)


def _may_hold_a_secret(
    record: Record, context: PageContext, path: str, stat: os.stat_result
) -> str:
    """Returns "holds", "may hold" or "". A run lists its files with secrets only when it ends."""
    if path in (stored(record).get("files_with_secrets") or ()) or is_private(Path(path).name):
        return "holds"
    if _shows_a_secret(record.dir / layout.FILES / path, stat.st_size, stat.st_mtime_ns):
        return "holds"
    is_unchecked = record.status in (Status.RUNNING, Status.LOST)
    if context.saved and is_unchecked and stored(record).get("knew_secrets"):
        return "may hold"
    return ""


@lru_cache(maxsize=1024)
def _shows_a_secret(file: Path, *stamp: int) -> bool:
    with suppress(OSError), open(file, "rb") as opened:
        data, secrets = opened.read(5 * SOURCE_BYTES), Secrets.from_environment()
        if b"\0" not in data:
            secrets.learn(data.decode(errors="replace"), code=file.suffix == ".py")
        return bool(secrets.find(data))
    return False


def _link(record: Record, context: PageContext, part: str, path: str) -> str | None:
    return context.file_link(record, f"{part}/{path}", record.dir / part / path)


@lru_cache(maxsize=1024)
def _highlighted(file: Path, most: int, *stamp: int) -> Markup | None:
    """The first `most` bytes as highlighted HTML, an element per line; `None` if not text."""
    with suppress(OSError, UnicodeError), open(file, "rb") as opened:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(opened.read(most))
        if text and "\0" not in text:
            try:
                lexer = get_lexer_for_filename(file.name, stripnl=False)
            except ClassNotFound:
                lexer = TextLexer(stripnl=False)
            longest = max(len(line) for line in text.split("\n"))
            if longest > 2000:  # a lexer can take minutes over such a line
                html = str(escape(text))
            else:
                html = highlight(text, lexer, HtmlFormatter(nowrap=True))
            lines = str(html).removesuffix("\n").split("\n")
            return Markup("".join(f"<div>{line}\n</div>" for line in lines))
    return None
