"""From searches' results to the table."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

CAP = 3.0  # so that one bad start does not swamp a mean

# For each task and seed: the best score after each full training's worth of steps, and then the
# share of the budget that was used.
Results = dict[str, list[list[float]]]


def regrets(results: Results, peers: dict[str, Results]) -> np.ndarray:
    """A row for each search: 0 at the best that any peer found, 1 where random search ends."""
    rows = []
    for task, searches in results.items():
        top = max(np.nanmax(np.array(peer[task])[:, :-1]) for peer in peers.values())
        chance = np.mean(peers["random_search"][task], axis=0)[-2]
        rows.append((top - np.array(searches)[:, :-1]) / (top - chance))
    return np.nan_to_num(np.concatenate(rows), nan=CAP).clip(-1, CAP)


def table(ours: dict[str, Results], peers: dict[str, Results]) -> Iterator[str]:
    goal = regrets(peers["optuna_default"], peers).mean(axis=0)[-1]
    yield "| Tuner | Regret at 10% | 25% | 50% | 100% | Matches Optuna's default at | Budget used |"
    yield "|---" * 7 + "|"
    for name, results in (ours | peers).items():
        each = regrets(results, peers)
        means, count = each.mean(axis=0), each.shape[1]
        error = each[:, -1].std() / np.sqrt(len(each))
        needed = next((f"{(i + 1) / count:.0%}" for i in range(count) if means[i] <= goal), "never")
        early = " | ".join(f"{means[count // part - 1]:.2f}" for part in (10, 4, 2))
        used = np.mean([search[-1] for searches in results.values() for search in searches])
        yield f"| {name} | {early} | {means[-1]:.2f} ± {error:.2f} | {needed} | {used:.0%} |"
