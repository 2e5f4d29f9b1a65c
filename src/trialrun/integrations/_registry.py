"""Finding the integrations, and loading each when its library is imported."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

from trialrun._capture.environment import distributions, package_folders
from trialrun._capture.patches import Patches

GROUP = "trialrun.integrations"
# For each function of the protocol: the library's module, and the integration's.
BUILT_IN = {
    "patch_flags": {
        "absl.flags": "_absl",
        "argparse": "_argparse",
        "click.core": "_click",
        "fire.core": "_fire",
        "hydra": "_hydra",
        "jsonargparse": "_jsonargparse",
        "omegaconf": "_omegaconf",
        "typer._click.core": "_click",
        "tyro": "_tyro",
        "wandb": "_wandb_config",
    },
    "patch_results": {
        "accelerate.accelerator": "_accelerate",
        "catboost": "_catboost",
        "keras": "_keras",
        "lightgbm": "_lightgbm",
        "lightning.pytorch": "_lightning",
        "matplotlib.figure": "_matplotlib",
        "matplotlib.pyplot": "_matplotlib",
        "matplotlib_inline.backend_inline": "_matplotlib",
        "mlflow.tracking.client": "_mlflow",
        "pytorch_lightning": "_lightning",
        "sb3_contrib": "_sb3",
        "sklearn.model_selection": "_sklearn",
        "stable_baselines3": "_sb3",
        "tf_keras": "_keras",
        "transformers.trainer": "_transformers",
        "wandb": "_wandb",
        "xgboost.callback": "_xgboost",
    },
}
# The calls in a script's source that show where its metrics come from, in order of precedence.
_METRIC_CALLS = {
    r"trialrun\.(log|start|Loop|learn)": "its own calls of trialrun",
    r"(tensorflow\.|tf_)?keras\..*": "Keras's `fit`: loss, val_loss, and its other metrics",
    r"(pytorch_)?lightning\..*": "Lightning's trainer: what the module logs",
    r"(transformers|trl|sentence_transformers)\..*Trainer": "the Trainer: loss, eval_loss, ...",
    r"xgboost\..*": "XGBoost, for each evaluation set, as in valid-rmse",
    r"lightgbm\..*": "LightGBM, for each validation set, as in valid_0_l2",
    r"catboost\..*": "CatBoost, as in learn_RMSE and validation_RMSE",
    r"(stable_baselines3|sb3_contrib)\..*": "Stable-Baselines3, as in rollout/ep_rew_mean",
    r"accelerat(or|e)\.log": "Accelerate's `log`",
    r"wandb\.(init|log)": "its calls of wandb.log",
    r"mlflow\.(.*log_metrics?|.*autolog)": "the metrics that it sends to MLflow",
    r".*(SummaryWriter|create_file_writer)": "its TensorBoard event files",
}


@cache
def installed() -> list[tuple[str, Callable[[], Any]]]:
    """Other packages' integrations: each one's library, and what loads it."""
    # With 150 packages, `importlib.metadata` takes 30 ms to find none, and this loop 1 ms.
    for folder in distributions(package_folders()):
        with suppress(OSError), open(f"{folder}/entry_points.txt", "rb", buffering=0) as file:
            if GROUP.encode() in file.read():
                from importlib.metadata import entry_points

                return [(each.name, each.load) for each in entry_points(group=GROUP)]
    return []


def activate(patches: Patches, function: str, *extra: object) -> None:
    """Have each integration's `function` called when its library is imported."""

    def patch(load: Callable[[], Any], library: ModuleType) -> None:
        if apply := getattr(load(), function, None):
            from trialrun.integrations._guard import GuardedPatcher

            # After a fault in setting flags, the script would train with other values than given.
            is_guarded = function == "patch_results"
            patcher = GuardedPatcher(patches, library.__name__) if is_guarded else patches
            apply(library, patcher, *extra)

    for library, module in BUILT_IN[function].items():
        patches.when_imported(library, partial(patch, partial(import_module, f"{GROUP}.{module}")))
    for library, load in installed():
        patches.when_imported(library, partial(patch, load))


def may_add_flags(imports: Collection[str]) -> bool:
    """Whether another package's integration declares flags for one of these libraries."""
    for library, load in installed():
        with suppress(Exception):  # the script's own process warns of it
            if library.partition(".")[0] in imports and hasattr(load(), "patch_flags"):
                return True
    return False


def metric_sources(calls: Collection[str]) -> list[str]:
    """Where the metrics of a script with these calls come from, other than what it prints."""
    own = [
        about for rule, about in _METRIC_CALLS.items() if any(re.fullmatch(rule, c) for c in calls)
    ]
    libraries = {call.partition(".")[0] for call in calls}
    others = (name for name, _ in installed() if name.partition(".")[0] in libraries)
    return [*own, *(f"the installed integration for {name}" for name in others)]
