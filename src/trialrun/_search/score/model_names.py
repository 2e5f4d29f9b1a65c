"""Whether a file's name says that it holds a model."""

import re
from enum import IntEnum
from functools import lru_cache


class Likeness(IntEnum):
    NONE = 0
    POSSIBLE = 1  # it counts only if it is written as a best model is
    LIKELY = 2
    NAMED = 3


_FOR_MODELS = {
    *("pt", "pth", "ckpt", "safetensors", "keras", "h5", "hdf5", "onnx", "t7", "pdparams"),
    *("cbm", "ubj", "eqx", "msgpack", "model", "weights", "params", "gguf"),
    *("th", "torch", "pyt", "pt7", "mdl", "chkpt", "chk", "checkpoint", "best", "wts", "nemo"),
}
_FOR_OBJECTS = {
    *("pkl", "pickle", "p", "joblib", "dill", "sav", "npz", "npy", "bin", "tar", "zip", "gz"),
    *("rds", "rda", "rdata", "jld2", "jls", "bson", "mat", "dat", "pb", "index", ""),
}
_FOR_TEXT = {"json", "txt"}
_MODEL = r"model|weight|checkpoint|ckpt|chkpt|snapshot|policy|agent|(?<![a-z])(net|clf)(?![a-z])"
_OTHER = (
    r"pred(?!ictor)|logits|(?<![a-z])(optim(?!al|um|i[sz]ed)|init|rng|args|logs?(?![_-]?reg|ist)"
    r"|oof)|schedul|scaler|config|tokenizer|vocab|histor|metrics|results?(?![a-z])|summary|samples"
    r"|buffer|cache|trainer_state|pretrained"
)
_SETTINGS = r"pretrained|optim(?!i[sz]er)|results?"  # a model's name may have these too
_ARRAYS = r"output|embed|feature|activation|att(n|ention)|latent|recon"
_RESULTS = r"score|acc|loss|param|epoch|card|info|meta|index"


@lru_cache(maxsize=1024)
def likeness(path: str) -> Likeness:
    folder, name = f"/{path.lower()}".split("/")[-2:]
    stem, dot, suffix = name.rpartition(".")
    if not dot or re.search(r"^\d|[=_-]", suffix):  # as in `model-0.31`
        stem = name
        suffix = ""
    if suffix not in _FOR_MODELS | _FOR_OBJECTS | _FOR_TEXT:
        return Likeness.NONE
    if re.search(_OTHER, stem):  # `prediction_model` may be one, but `model_predictions` is not
        if suffix in _FOR_MODELS:
            stem = re.sub(_SETTINGS, "", stem)
        ending = re.split(_MODEL, stem)[-1]
        if re.search(_OTHER, ending) or suffix in _FOR_TEXT:
            return Likeness.NONE
        return Likeness.POSSIBLE
    if suffix in _FOR_TEXT:
        if re.search(_MODEL, stem) and not re.search(_RESULTS, stem.replace("epoch", "")):
            return Likeness.NAMED
        if "best" in stem and not re.search(_RESULTS, stem):
            return Likeness.POSSIBLE
        return Likeness.NONE
    if re.search(_MODEL, stem) or re.fullmatch(r"(best|last|latest|final)([\W_]*\d+)?", stem):
        return Likeness.NAMED
    if re.search(f"{_OTHER}|data|feature|processed", folder) and suffix not in _FOR_MODELS:
        return Likeness.POSSIBLE
    if re.search(_ARRAYS, stem):
        return Likeness.POSSIBLE
    is_numbered = re.fullmatch(r"(epoch|ep|step|iter)?[\W_]*\d+", stem) and suffix[:2] != "np"
    if suffix in _FOR_MODELS or (suffix and is_numbered) or re.search(_MODEL, folder):
        return Likeness.LIKELY
    return Likeness.POSSIBLE


def likeness_of(path: str, has_weights: bool | None) -> Likeness:
    """What was written, where that was seen, says more than the name."""
    by_name = likeness(path)
    if has_weights:
        return max(by_name, Likeness.LIKELY)
    if has_weights is None or by_name is Likeness.NAMED:
        return by_name
    if by_name is Likeness.LIKELY:
        return Likeness.POSSIBLE
    if re.search(_SETTINGS, path.lower().rpartition("/")[2]):
        return Likeness.NONE
    return by_name


def says_best(path: str) -> bool:
    return "best" in "/".join(path.lower().split("/")[-2:])
