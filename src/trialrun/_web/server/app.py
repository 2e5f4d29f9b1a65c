"""The server's routes."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import orjson
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from trialrun._errors import TrialrunError, UsageError
from trialrun._store import layout
from trialrun._web.data.catalog_cache import LiveCatalog, NotFound
from trialrun._web.data.study import StudyData
from trialrun._web.pages.compare import compare_page
from trialrun._web.pages.context import ExportContext, Page, PageContext
from trialrun._web.pages.document import digest, saved_document, served_document
from trialrun._web.pages.listing import runs_page, studies_page
from trialrun._web.pages.run import run_page
from trialrun._web.pages.study import study_page
from trialrun._web.pages.templating import render
from trialrun._web.server import files
from trialrun._web.server.delta import Versions

# Applies an action, such as "tag", with its text, to the runs in some folders.
Editor = Callable[[str, list[Path], str], object]


def _run(catalogs: LiveCatalog, context: PageContext, run: str) -> Page:
    return run_page(catalogs.read(run), context)


def _compare(catalogs: LiveCatalog, context: PageContext) -> Page:
    return compare_page([catalogs.read(ref) for ref in context.all("run")], context)


def _study(catalogs: LiveCatalog, context: PageContext, name: str) -> Page:
    return study_page(StudyData(catalogs, name, context.get("chart")), context)


def _nowhere(catalogs: LiveCatalog, context: PageContext, path: str) -> Page:
    raise NotFound(f"there is no page /{path}.")


_FILES = {
    "/assets/{name}": files.static_asset,
    "/runs.csv": files.table_of_runs,
    "/runs.json": files.runs_that_remain,
    "/runs/{run}/raw/{path:path}": files.run_file,
    "/runs/{run}/console.txt": files.whole_console,
    "/runs/{run}/curve.svg": files.small_curve,
}
_PAGES: dict[str, Callable[..., Page]] = {
    "/": runs_page,
    "/runs/{run}": _run,
    "/compare": _compare,
    "/studies": studies_page,
    "/studies/{name:path}": _study,
    "/{path:path}": _nowhere,
}


class Site:
    def __init__(self, catalogs: LiveCatalog, edit: Editor) -> None:
        self._catalogs = catalogs
        self._edit = edit
        self._versions = Versions()
        self.followed_at = 0.0  # when a live page last polled
        routes = [
            Route("/labels", self._labels, methods=["POST"]),
            Route("/favicon.ico", Response(status_code=204)),  # asked for beside a user's file
            *(Route(path, partial(give, catalogs)) for path, give in _FILES.items()),
            *(Route(path, partial(self._page, build)) for path, build in _PAGES.items()),
        ]
        self.app = Starlette(routes=routes, exception_handlers={TrialrunError: _complaint})

    def _page(self, build: Callable[..., Page], request: Request) -> Response:
        """The whole document; or only the changes, if the request names the version it shows."""
        query = files.query_of(request)
        context = PageContext(query)
        if context.get("save"):
            saved = ExportContext(query)
            page = build(self._catalogs, saved, **request.path_params)
            return files.download(saved_document(page, saved), "text/html", f"{page.title}.html")
        status = 200
        try:
            page = build(self._catalogs, context, **request.path_params)
        except TrialrunError as error:
            page = Page("Cannot show this", render("error.html", error=error))
            status = _status(error)
        self.followed_at = time.monotonic() if page.live else 0.0
        shown = request.headers.get("trialrun-shown")
        version = digest(page.body)
        if shown is None:
            return HTMLResponse(served_document(page), status)
        update: dict[str, Any] = {"version": version, "title": page.title, "live": page.live}
        if shown != version:
            base = request.headers.get("trialrun-held", "")
            update["steps"] = self._versions.steps(base, version, str(page.body))
        return Response(orjson.dumps(update), media_type="application/json")

    async def _labels(self, request: Request) -> Response:
        try:
            match await request.json():
                case {"action": str(action), "runs": [*refs], "text": str(text)}:
                    pass
                case _:
                    raise ValueError
        except ValueError:
            raise UsageError(
                "an edit is JSON with an action, a list of runs, and a text."
            ) from None
        await run_in_threadpool(self._apply, action, [str(ref) for ref in refs], text)
        return Response(status_code=204)

    def _apply(self, action: str, refs: list[str], text: str) -> None:
        folders = []
        for ref in refs:  # one that has just been deleted does not hold up the others
            try:
                folders.append(self._catalogs.find(ref))
            except NotFound:
                if not layout.RUN_ID.fullmatch(ref) or len(refs) == 1:
                    raise
        try:
            self._edit(action, folders, text)
        finally:
            for folder in folders:
                self._catalogs.edited(folder)


def _status(error: Exception) -> int:
    if isinstance(error, NotFound):
        return 404
    if isinstance(error, UsageError):
        return 400
    return 500


def _complaint(request: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), _status(error))
