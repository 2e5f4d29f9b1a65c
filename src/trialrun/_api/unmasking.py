"""Restoring the masked secrets of a recorded run, so that it never executes with a mask.

Each is taken from the user's own file, or else asked for by name.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import accumulate, zip_longest
from typing import Any

from trialrun._api.arguments import RunConfig, secrets_among
from trialrun._capture.snapshot.source import Source, read_source
from trialrun._errors import UsageError
from trialrun._exec.targets.target import ScriptTarget
from trialrun._flags.flag import FlagValue, Given, canonical
from trialrun._log import logger
from trialrun._store.masking.rules import is_secret
from trialrun._store.masking.secrets import MASK, fits, has_mask, name_before
from trialrun._store.record import Record, stored
from trialrun._values.conversion import format_value

_MASK = MASK.encode()


def _likely_masks(data: bytes) -> list[int]:
    """Where the stars are, in the lines that have more than an ornament of stars."""
    masks = []
    for line in re.finditer(rb".*\*\*\*.*", data):
        if has_mask(re.split("[\"']", os.fsdecode(line[0]))):
            masks += [line.start() + each.start() for each in re.finditer(rb"\*\*\*", line[0])]
    return masks


class Unmasker:
    def __init__(self, record: Record, given: Given) -> None:
        self._record = record
        self._given = {canonical(name): each for name, each in given.items()}
        self.secrets = secrets_among(given)
        self.secrets.aliases = stored(record).get("options", {}).get("secret_options", {})
        self._in_arguments: set[str] = set()  # the names in `given` that an argument now carries
        self.used: set[str] = set()  # the names in `given` that filled a mask
        self._asked: Counter[str] = Counter()
        self._missing: dict[str, str] = {}  # each unfilled mask's location, by the name to give

    def fill_arguments(self, arguments: Iterable[str]) -> tuple[str, ...]:
        filled: list[str] = []
        for argument in arguments:
            text, *rest = argument.split(MASK)
            for part in rest:
                text += self._ask(self._name_of(text, filled), "its arguments") + part
            filled.append(text)
        self._in_arguments = set(self.used)
        return tuple(filled)

    def _name_of(self, start: str, earlier: list[str]) -> str:
        """The name of the secret that follows `start` in an argument."""
        name = name_before(os.fsencode(start)) or start or "".join(earlier[-1:])
        return self.secrets.aliases.get(name.lstrip("-"), name.lstrip("-"))

    def fill_source(self, script: ScriptTarget) -> Source:
        record = self._record
        files = {path: file.read_bytes() for path, file in record.source.items()}
        now = read_source(script.root, script.entry, self.secrets)
        source = Source(files, record.left_out.get("source", {}), {}, {})
        for path in stored(record).get("masked", ()):
            if path not in files:
                continue
            masks = stored(record).get("masks", {}).get(path)
            if masks is None:  # early format 1 records list only which files have masks
                masks = _likely_masks(files[path])
            current = now.masked.get(path, now.files.get(path, b""))
            source.masks[path] = masks
            source.masked[path] = self._fill(path, files[path], masks, current)
        return source

    def fill_flag(self, name: str, masked: Any, script: ScriptTarget) -> FlagValue:
        """The real value of a masked flag, read again from its flags file. Raises otherwise."""
        origin = stored(self._record).get("options", {}).get("flags_file") or {}
        was_searched = name in stored(self._record).get("fingerprints", ())
        if name in origin.get("names", ()) and not was_searched:
            with suppress(UsageError, KeyError):
                file = None
                if origin["file"]:
                    file = script.cwd / origin["file"]
                config = RunConfig(flags_file=file, profile=origin["profile"])
                given = config.given([script.cwd, script.path.parent])[name]
                is_real = not has_mask(given.value)
                if is_real and fits(format_value(masked), format_value(given.value)):
                    logger.info(f"the secret {name!r} is taken from {given.source}, as it is now.")
                    return given
        raise UsageError(f"the record does not hold the secret {name!r}. Give {name}=VALUE.")

    def other_flags(self) -> dict[str, FlagValue]:
        """The given values that are script flags. Raises if a secret is still missing."""
        if self._missing:
            places = ", ".join(f"{name!r} in {where}" for name, where in self._missing.items())
            words = " ".join(f"{name}=VALUE" for name in self._missing)
            raise UsageError(
                f"the record does not hold the secret {places}, and the project's files no longer "
                f"show it. Give {words}."
            )
        flags = set(map(canonical, self._record.flags)) - self._in_arguments
        return {n: each for n, each in self._given.items() if n not in self.used or n in flags}

    def _fill(self, path: str, recorded: bytes, masks: list[int], current: bytes) -> bytes:
        """The `recorded` file with a value in place of each mask. `current` is the user's file."""
        lines = recorded.splitlines(keepends=True)
        filled = []
        has_taken = False
        for number, start in enumerate(accumulate(map(len, lines[:-1]), initial=0)):
            line = lines[number]
            cuts = [at - start for at in masks if start <= at < start + len(line)]
            starts = [0, *(at + len(_MASK) for at in cuts)]
            pieces = [line[a:b] for a, b in zip(starts, [*cuts, len(line)], strict=True)]
            found = []
            if cuts:
                found = self._in_file(pieces, lines, number, current)
            for piece, in_file in zip_longest(pieces[:-1], found):
                value = self._ask(name_before(piece), f"{path} line {number + 1}", in_file)
                filled += [piece, os.fsencode(value)]
            filled.append(pieces[-1])
            if found:
                has_taken = True
        if has_taken and not self._missing:
            logger.info(f"the secrets in {path} are taken from the project's file, as it is now.")
        return b"".join(filled)

    def _in_file(
        self, pieces: list[bytes], lines: list[bytes], number: int, current: bytes
    ) -> list[str]:
        """The secrets on the matching line of the current file; empty if that is ambiguous."""
        around = [*pieces[:-1], pieces[-1].rstrip(b"\r\n")]
        pattern = re.compile(rb"([^\"']+?)".join(map(re.escape, around)))
        ours = [at for at, line in enumerate(lines) if pattern.fullmatch(line.rstrip(b"\r\n"))]
        theirs = [match.groups() for match in map(pattern.fullmatch, current.splitlines()) if match]
        if len(set(theirs)) == 1:
            values = theirs[0]
        elif len(theirs) == len(ours) and number in ours:
            values = theirs[ours.index(number)]
        else:
            return []
        texts = list(map(os.fsdecode, values))
        if not set(texts) <= {*self.secrets.known, *self.secrets.short}:
            return []
        return texts

    def _ask(self, name: str, where: str, found: str | None = None) -> str:
        """The value that the user gave for this secret, else the one `found`, else the mask."""
        name = canonical(name) if is_secret(name) else "secret"
        self._asked[name] += 1
        if self._asked[name] > 1:
            name += f"_{self._asked[name]}"
        if name in self._given:
            if has_mask(self._given[name].value):
                raise UsageError(
                    f"{MASK} only stands for the secret {name!r}. Give its real value."
                )
            self.used.add(name)
            found = format_value(self._given[name].value)
            self.secrets.add(found)
        elif found is None:
            self._missing[name] = where
        return found or MASK
