"""Whether a file's name says that it holds a model."""

import re
from enum import IntEnum
from functools import lru_cache


class Likeness(IntEnum):
    NONE = 0
    POSSIBLE = 1  # it counts only if it is written at just the reports that improve
    LIKELY = 2
    NAMED = 3


_FOR_MODELS = {
    *("pt", "pth", "ckpt", "safetensors", "keras", "h5", "hdf5", "onnx", "t7", "pdparams"),
    *("cbm", "ubj", "eqx", "msgpack", "model", "weights", "params", "gguf"),
}
_FOR_OBJECTS = {
    *("pkl", "pickle", "p", "joblib", "dill", "sav", "npz", "npy", "bin", "tar", "zip", "gz"),
    *("rds", "rda", "rdata", "jld2", "jls", "bson", "mat", "dat", "pb", "index", ""),
}
_FOR_TEXT = {"json", "txt"}
_MODEL = r"model|weight|checkpoint|ckpt|chkpt|snapshot|policy|agent|(?<![a-z])(net|clf)(?![a-z])"
_OTHER = (
    r"pred|logits|(?<![a-z])(optim|init|rng|args|logs?|oof)|schedul|scaler|config|tokenizer|vocab"
    r"|histor|metrics|results?(?![a-z])|summary|samples|buffer|cache|trainer_state|pretrained"
)
_RESULTS = r"score|acc|loss|param|epoch|card|info|meta|index"


@lru_cache(maxsize=1024)
def likeness(path: str) -> Likeness:
    folder, name = f"/{path.lower()}".split("/")[-2:]
    stem, dot, suffix = name.rpartition(".")
    if not dot or re.search(r"^\d|[=_-]", suffix):  # as in `model-0.31`
        stem, suffix = name, ""
    if suffix not in _FOR_MODELS | _FOR_OBJECTS | _FOR_TEXT or re.search(_OTHER, stem):
        return Likeness.NONE
    if suffix in _FOR_TEXT:
        if re.search(_MODEL, stem) and not re.search(_RESULTS, stem.replace("epoch", "")):
            return Likeness.NAMED
        is_best = "best" in stem and not re.search(_RESULTS, stem)
        return Likeness.POSSIBLE if is_best else Likeness.NONE
    if re.search(_MODEL, stem) or re.fullmatch(r"(best|last|latest|final)([\W_]*\d+)?", stem):
        return Likeness.NAMED
    if re.search(f"{_OTHER}|data|feature|processed", folder) and suffix not in _FOR_MODELS:
        return Likeness.POSSIBLE
    is_numbered = re.fullmatch(r"(epoch|ep|step|iter)?[\W_]*\d+", stem) and suffix[:2] != "np"
    if suffix in _FOR_MODELS or (suffix and is_numbered) or re.search(_MODEL, folder):
        return Likeness.LIKELY
    return Likeness.POSSIBLE


def says_best(path: str) -> bool:
    return "best" in "/".join(path.lower().split("/")[-2:])
