"""The environment variables by which a project's source names folders, such as `SCRATCH`."""

import os
import re
from collections.abc import Mapping

# These belong to the system or to a tool, whatever the project does with them.
_GENERAL = re.compile(
    r"(?i)(.*_)?(home|prefix)|(old)?pwd|path|te?mp(dir)?|virtual_env"
    r"|(xdg_|ld_|python|cuda|conda|wandb_|mlflow_|ray_|trialrun_).*"
)
_A_FOLDER = re.compile(r"(?i)dir|root|folder")


def folder_variables(source: Mapping[str, bytes], words: bytes) -> dict[str, str]:
    """Each with its value. A shell script counts only if the job's `words` name it."""
    texts = [words]
    for path, data in source.items():
        is_run = path.endswith(".sh") and os.fsencode(os.path.basename(path)) in words
        if is_run or path.endswith((".py", ".ipynb", ".yaml", ".yml")):
            texts.append(data)
    return {
        name: value
        for name, value in os.environ.items()
        if _is_a_folder(name, value) and _is_mentioned(os.fsencode(name), texts)
    }


def _is_a_folder(name: str, value: str) -> bool:
    if not value.startswith("/") or ":" in value or _GENERAL.fullmatch(name):
        return False
    return os.path.isdir(value) or bool(_A_FOLDER.search(name) and not os.path.lexists(value))


def _is_mentioned(name: bytes, texts: list[bytes]) -> bool:
    mention = re.compile(rb"""["']%s\\?["']|(\$\{?|env:)%s\b""" % ((re.escape(name),) * 2))
    return any(name in text and mention.search(text) for text in texts)
