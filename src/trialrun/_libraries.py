"""The registry of the libraries that have a built-in integration.

It is plain data in the lowest layer, so that a script's source can be scanned with no integration
loaded. The patterns match the names of calls in that source, with their imports resolved.
"""

from collections.abc import Mapping
from typing import NamedTuple


class Library(NamedTuple):
    name: str
    # By the module to patch: the file in `integrations` with its `patch_flags` or `patch_results`.
    flags: Mapping[str, str] = {}
    results: Mapping[str, str] = {}
    parser_calls: str = ""  # those that read the command line
    config_calls: str = ""  # those that declare flags anywhere in a script, even after its parser
    replaces: tuple[str, ...] = ()  # where its parser is called, their `config_calls` do not count
    has_live_config: bool = False  # its flags are in `NAME.config`, and count only if that is read
    uses_argparse: bool = False  # for options of its own, which are no flags
    metric_calls: str = ""  # those that show that the script's metrics come from it
    metrics: str = ""  # how `trialrun flags` describes those metrics
    kind: str = "framework"  # what its results come from: that, a "tracker", or "figures"
    connects_in: str = ""  # the prefix of a tracker's modules that start a run or log in


# A script's sources of metrics are listed in this order.
LIBRARIES = (
    Library("absl", {"absl.flags": "_absl"}, parser_calls=r"^absl\.(app\.run|flags\.FLAGS)$"),
    Library(
        "argparse",
        {"argparse": "_argparse"},
        parser_calls=r"\.parse_(known_)?(intermixed_)?args\w*$",
    ),
    Library(
        "click",
        {"click.core": "_click", "typer._click.core": "_click"},
        parser_calls=r"^(click\.)?(command|group|option)$|^(typer\.)?Typer$|^typer\.run$",
    ),
    Library("fire", {"fire.core": "_fire"}, parser_calls=r"^fire\.Fire$", uses_argparse=True),
    Library(
        "hydra",
        {"hydra": "_hydra"},
        parser_calls=r"^hydra\.main$",
        config_calls=r"^hydra\.(experimental\.)?compose$",
        replaces=("hydra", "omegaconf"),
        uses_argparse=True,
    ),
    Library(
        "jsonargparse",
        {"jsonargparse": "_jsonargparse"},
        parser_calls=r"^jsonargparse\.(CLI|auto_cli)$|(^|\.)LightningCLI$",
    ),
    Library(
        "omegaconf",
        {"omegaconf": "_omegaconf"},
        config_calls=r"OmegaConf\.(load|create|structured|from_cli)$",
    ),
    Library("tyro", {"tyro": "_tyro"}, parser_calls=r"^tyro\.(extras\.\w+_)?cli\w*$"),
    Library(
        "keras",
        results={"keras": "_keras", "tf_keras": "_keras"},
        metric_calls=r"(tensorflow\.|tf_)?keras\..*",
        metrics="Keras's `fit`: loss, val_loss, and its other metrics",
    ),
    Library(
        "lightning",
        results={"lightning.pytorch": "_lightning", "pytorch_lightning": "_lightning"},
        metric_calls=r"(pytorch_)?lightning\..*",
        metrics="Lightning's trainer: what the module logs",
    ),
    Library(
        "transformers",
        results={"transformers.trainer": "_transformers"},
        metric_calls=r"(transformers|trl|sentence_transformers)\..*Trainer",
        metrics="the Trainer: loss, eval_loss, ...",
    ),
    Library(
        "xgboost",
        results={"xgboost.callback": "_xgboost"},
        metric_calls=r"xgboost\..*",
        metrics="XGBoost, for each evaluation set, as in valid-rmse",
    ),
    Library(
        "lightgbm",
        results={"lightgbm": "_lightgbm"},
        metric_calls=r"lightgbm\..*",
        metrics="LightGBM, for each validation set, as in valid_0_l2",
    ),
    Library(
        "catboost",
        results={"catboost": "_catboost"},
        metric_calls=r"catboost\..*",
        metrics="CatBoost, as in learn_RMSE and validation_RMSE",
    ),
    Library(
        "stable_baselines3",
        results={"sb3_contrib": "_sb3", "stable_baselines3": "_sb3"},
        metric_calls=r"(stable_baselines3|sb3_contrib)\..*",
        metrics="Stable-Baselines3, as in rollout/ep_rew_mean",
    ),
    Library("sklearn", results={"sklearn.model_selection": "_sklearn"}),
    Library(
        "accelerate",
        results={"accelerate.accelerator": "_accelerate"},
        metric_calls=r"accelerat(or|e)\.log",
        metrics="Accelerate's `log`",
        kind="tracker",
    ),
    Library(
        "wandb",
        {"wandb": "_wandb_config"},
        {"wandb": "_wandb"},
        config_calls=r"^wandb\.init$",
        has_live_config=True,
        metric_calls=r"wandb\.(init|log)",
        metrics="its calls of wandb.log",
        kind="tracker",
        connects_in="wandb.sdk.wandb_",
    ),
    Library(
        "mlflow",
        results={"mlflow.tracking.client": "_mlflow"},
        metric_calls=r"mlflow\.(.*log_metrics?|.*autolog)",
        metrics="the metrics that it sends to MLflow",
        kind="tracker",
        connects_in="mlflow.tracking",
    ),
    Library(
        "matplotlib",
        results={
            "matplotlib.figure": "_matplotlib",
            "matplotlib.pyplot": "_matplotlib",
            "matplotlib_inline.backend_inline": "_matplotlib",
        },
        kind="figures",
    ),
)
