"""The words that mark a metric, a data split or a position."""

import re
from collections.abc import Container
from functools import cache, lru_cache

SPLITS = (
    *("train", "training", "test", "testing"),
    *("val", "vali", "valid", "validation", "eval", "dev"),
)
EPOCHS = ("epoch", "ep", "round", "episode")
# Of several on one line, the first in this order is the step.
STEPS = ("step", "global_step", "total_timesteps", "iter", "iteration", "num_updates")
NUMBER = r"[-+]?(?:(?:\d+\.\d*|\.\d+|\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?))"

_USUAL = (
    r"(?i)loss|acc|err|score|reward|return|precision|recall|perplex|entropy|(?<![a-z])"
    r"(?:r?m[sa]p?e|auc|auroc|f1|r2|ppl|bleu|rouge\w*|m?ap|m?iou|dice|[wc]er|nll|elbo|psnr|ssim"
    r"|fid|ndcg|mrr|mcc|xent|rew|bp[bc]|l[12]|cost|lr|top\d)(?![a-z])"
)
_NOT_METRICS = {
    *("pid", "port", "seed", "line", "rank", "version", "device", "gpu", "cpu", "cuda", "python"),
    *("date", "timestamp", "ts", "eta", "id", "code", "epochs", "steps", "v_num", "created"),
}


@cache
def regex(pattern: str) -> re.Pattern[str]:
    """Compiled at first use, so that a silent script pays for none."""
    return re.compile(pattern)


@lru_cache(maxsize=4096)
def is_usual(name: str) -> bool:
    """Whether the name holds a word that metrics are often called by."""
    return bool(regex(_USUAL).search(name))


def is_result(name: str) -> bool:
    """A usual name, other than the learning rate's, which settings have too."""
    if "lr" in name.lower():
        name = regex(r"(?i)(?<![a-z])lr(?![a-z])").sub("", name)
    return is_usual(name)


def is_measured(name: str, value: float, followed: Container[str] = ()) -> bool:
    name = name.lower()
    if name in followed:
        return True
    return name not in _NOT_METRICS and not ("time" in name and value > 1e9)


def read_number(text: str) -> float:
    if text.lstrip("+-").isdigit() and len(text) < 18:
        return int(text)
    return float(text)


def slug(text: str) -> str:
    """`Training Loss` is `training_loss`. A word such as `mAP` keeps its case."""
    words = regex(r"[\w@/.:-]*\w").findall(text)
    return "_".join(map(plain_case, words))


def plain_case(word: str) -> str:
    if word.istitle() and len(word) > 2:
        return word.lower()
    return word
