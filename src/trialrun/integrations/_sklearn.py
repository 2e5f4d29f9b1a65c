"""scikit-learn: its splitters mark the folds, and its searches' candidates are not recorded."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from trialrun._run.active import current
from trialrun._store.marks import BEFORE, FOLD, OVER, Mark
from trialrun.integrations import Patcher


def patch_results(module: Any, patcher: Patcher) -> None:
    owners: list[object] = []  # while there is one, no further splitter's folds are the run's

    @contextmanager
    def owning() -> Iterator[None]:
        owner = object()
        owners.append(owner)
        try:
            yield
        finally:
            owners.remove(owner)

    def marked(splits: Iterator[Any]) -> Iterator[Any]:
        run = current()
        if owners or run is None:
            yield from splits
            return
        try:
            with owning():
                for number, each in enumerate(splits, 1):
                    run.mark(Mark(0, FOLD, "splitter", number, BEFORE))
                    yield each
        finally:
            if current() is run:
                run.mark(Mark(0, OVER, "splitter"))

    def split(original: Any, splitter: Any, *args: Any, **kwargs: Any) -> Any:
        splits = original(splitter, *args, **kwargs)
        if getattr(splitter, "n_splits", 0) == 1:
            return splits
        return marked(splits)

    def search(original: Any, *args: Any, **kwargs: Any) -> Any:
        with owning():
            return original(*args, **kwargs)

    def dispatch(original: Any, parallel: Any, *args: Any, **kwargs: Any) -> Any:
        """Parallel work takes its splits before their time."""
        if parallel.n_jobs in (None, 1):
            return original(parallel, *args, **kwargs)
        return search(original, parallel, *args, **kwargs)

    def try_candidate(original: Any, *args: Any, **kwargs: Any) -> Any:
        run = current()
        if run is None:
            return original(*args, **kwargs)
        run.candidates.append(None)
        try:
            return original(*args, **kwargs)
        finally:
            run.candidates.pop()

    for kind in vars(module._split).values():
        if isinstance(kind, type) and "split" in vars(kind) and hasattr(kind, "get_n_splits"):
            patcher.wrap(kind, "split", split)
    patcher.wrap(module._search.BaseSearchCV, "fit", search)
    patcher.wrap(module._search, "_fit_and_score", try_candidate)
    patcher.wrap(module._validation.Parallel, "__call__", dispatch)
