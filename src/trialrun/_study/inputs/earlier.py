"""The inputs of a study that has no ledger, as far as one trial's record tells them."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from trialrun._capture.snapshot.source import is_private
from trialrun._flags.scan.modules import project_modules
from trialrun._store import layout
from trialrun._store.read.reader import files_read
from trialrun._study.inputs.contents import text_digests
from trialrun._study.inputs.ledger import Input, key_in
from trialrun._study.inputs.meaning import code_text
from trialrun._study.inputs.program import TrialProgram
from trialrun._study.inputs.statements import parsed


def inputs_in_record(
    run: Path, project: str, began: float, program: TrialProgram
) -> dict[str, Input]:
    """Source has digests. Of other files a record has only the size and the time."""
    found: dict[str, Input] = {}
    with suppress(OSError, ValueError, TypeError):
        header = layout.read_document(run / layout.HEADER)
        source = run / layout.SOURCE
        then = os.path.realpath(header.get("project") or project)
        read = {path: each for path, each in files_read(run).items() if not path.endswith("/")}
        if header.get("entry"):
            modules = project_modules(source / header["entry"], [source])
            inside = (path.relative_to(source) for path in modules if path.is_relative_to(source))
            read = {f"{then}/{path}": [0, 0] for path in inside} | read
        if program.statements and "function" in header and header.get("script"):
            file = source / header["script"]
            if file.is_file() and not _holds(file.read_bytes(), program.statements):
                label, *_ = program.digests  # the first is of the function's code
                found[f"<{label}>"] = Input(digests=("unknown",))
        for path, stamp in read.items():
            key = key_in(then, path)
            holds_the_function = "function" in header and key == header.get("script")
            if holds_the_function or is_private(os.path.basename(path)):
                continue
            is_made = stamp[1] >= began * 1e9
            if not key.startswith("../") and (source / key).is_file():
                digests = tuple(text_digests(key, (source / key).read_bytes()))
                found[key] = Input(path, [0, 0], digests, made=is_made)
            elif stamp != [0, 0]:
                found[key] = Input(path, stamp, made=is_made)
    return found


def _holds(file: bytes, statements: Iterable[str]) -> bool:
    """Whether the recorded file has this code. Its imports may list more names."""
    text = file.decode(errors="replace")
    forms = [_unindented(code_text(parsed(text, prints)).decode()) for prints in (True, False)]
    code = [each for each in statements if not each.startswith(("import ", "from "))]
    return all(any(_unindented(each) in form for form in forms) for each in code)


def _unindented(code: str) -> str:
    return "\n".join(line.strip() for line in code.splitlines() if line.strip())
