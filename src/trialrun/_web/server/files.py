"""Serving everything but pages: a run's files, its console, its sparkline, and tables."""

import re
from contextlib import suppress
from urllib.parse import unquote

from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response, StreamingResponse

from trialrun._store import layout
from trialrun._store.read import terminal_text
from trialrun._web.charts.spark import spark
from trialrun._web.data.catalog_cache import LiveCatalog, NotFound
from trialrun._web.data.confine import confined
from trialrun._web.data.console import raw_output
from trialrun._web.data.progress import progress_of
from trialrun._web.pages.attachments import IMAGES
from trialrun._web.pages.context import UNDECODABLE, PageContext, media_type
from trialrun._web.pages.document import ASSETS, asset
from trialrun._web.pages.listing import runs_csv

# A user's file is untrusted: it has no origin, runs no script, and fetches nothing.
SANDBOX = "sandbox; default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_SERVED = (layout.FILES, layout.MEDIA, layout.PLOTS, layout.SOURCE)


def query_of(request: Request) -> str:
    return str(request.scope["query_string"].decode(errors="replace"))


def download(text: str, kind: str, name: str) -> Response:
    name = re.sub(r"[^A-Za-z0-9.]+", "-", name)[-80:]
    disposition = f'attachment; filename="{name}"'
    headers = {"Content-Security-Policy": SANDBOX, "Content-Disposition": disposition}
    return Response(text.encode(errors="replace"), 200, headers, kind)


def table_of_runs(catalogs: LiveCatalog, request: Request) -> Response:
    return download(runs_csv(catalogs, PageContext(query_of(request))), "text/csv", "runs.csv")


def runs_that_remain(catalogs: LiveCatalog, request: Request) -> Response:
    """Those of the given runs that still exist, and are archived or not as the query asks."""
    context = PageContext(query_of(request))
    found = []
    for id in context.all("run"):
        with suppress(NotFound):
            if catalogs.record(catalogs.find(id)).archived == bool(context.get("archived")):
                found.append(id)
    return JSONResponse(found)


def run_file(catalogs: LiveCatalog, request: Request) -> Response:
    ref, path = request.path_params["run"], request.path_params["path"]
    exact = unquote(request.scope["raw_path"], errors=UNDECODABLE).split("/", 4)[4]
    file = confined(catalogs.find(ref), exact)
    if file is None or exact.split("/")[0] not in _SERVED:
        raise NotFound(f"run {ref} has no file {path!r}.")
    kind = media_type(path)
    disposition = "attachment"
    if kind in (*IMAGES, "text/html"):
        disposition = "inline"
    return FileResponse(
        file,
        media_type=kind,
        filename=path.rpartition("/")[2],
        content_disposition_type=disposition,
        headers={"Content-Security-Policy": SANDBOX, "Cache-Control": "private, no-cache"},
    )


def whole_console(catalogs: LiveCatalog, request: Request) -> Response:
    text = terminal_text.folded(raw_output(catalogs.find(request.path_params["run"])))
    headers = {"Content-Security-Policy": SANDBOX, "Content-Disposition": "attachment"}
    return StreamingResponse(text, media_type="text/plain", headers=headers)


def small_curve(catalogs: LiveCatalog, request: Request) -> Response:
    """A run's sparkline. Its URL includes the curve's length, so a browser may cache it."""
    folder = catalogs.find(request.path_params["run"])
    run = catalogs.run_cache.outline(catalogs.record(folder))
    folds = run.metrics.get(request.query_params.get("metric", ""), {})
    progress = progress_of(run)
    done = progress.done / progress.total if progress else 1
    image = spark([(0, series) for series in folds.values()], done=done)
    return Response(image, 200, {"Cache-Control": "private, max-age=3600"}, "image/svg+xml")


def static_asset(catalogs: LiveCatalog, request: Request) -> Response:
    name = request.path_params["name"]
    if name not in ASSETS:
        raise NotFound(f"there is no asset {name!r}.")
    return Response(
        asset(name), 200, {"Cache-Control": "max-age=31536000, immutable"}, ASSETS[name]
    )
