"""Keeping apart the series that a script prints under one name, as `G loss` and `D loss` are."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from trialrun._capture.fold_order import OVER_FOLDS
from trialrun._capture.printed.numbers import is_number
from trialrun._capture.printed.pairs import Pair, ending
from trialrun._capture.printed.repeats import Context, Repeats
from trialrun._capture.printed.words import SPLITS, regex
from trialrun._store.write.blanks import BLANK

MAX_SERIES = 500
_MOST_CHOICES = 10

_NUMBERED = r"(?i)\b(rank|client|worker|seed|run|trial|model|class|agent|task|env)[ _#:]*(\d+)\b"
_TAG = r"\[([^\W\d][\w -]*)\]|^[\s,-]*([^\W\d][\w ()-]{0,30}):\s"

OnDoubt = Callable[[str, list[str]], None]


class _Presentation(NamedTuple):
    """How a line presents a value."""

    label: tuple[str, ...]  # the words just before its name
    words: tuple[str, ...]  # those that begin the line
    context: Context


class SeriesNames:
    """The first series with a name keeps it. Each later one gets the words that set it apart.

    A name that a search follows goes to the series that is surely meant, even if that comes later.
    """

    def __init__(self, followed: Sequence[str], on_doubt: OnDoubt) -> None:
        """`on_doubt` is told a followed name that fits several series, and a name for each."""
        self._followed, self._on_doubt = followed, on_doubt
        self._owners: dict[str, _Presentation] = {}  # the series that has each plain name
        self._aliases: dict[str, str] = {}  # the fuller name by which an owner is followed
        self._names: dict[tuple[Any, ...], str] = {}  # of the other series, by `_key`
        self._wordings: dict[tuple[Any, ...], str] = {}  # the name that each has led to
        self._choices: dict[str, list[str]] = {}  # what each doubtful name may mean
        self.repeats = Repeats()
        self.endings = {ending(name) for name in followed}
        self.taken_over: set[str] = set()  # the followed names that a later series has got

    def named(self, pairs: list[Pair], context: Context) -> dict[str, float]:
        values: dict[str, float] = {}
        words = _words(context.lead)
        counts: dict[tuple[str, tuple[str, ...]], int] = {}
        for pair in sorted(pairs, key=lambda pair: bool(pair.label)):
            count = counts.get((pair.name, pair.label), 0) + 1
            counts[pair.name, pair.label] = count
            label = pair.label
            if count > 1:
                label = (*label, str(count))
            wording = pair.name, label, words, context.section
            if not is_number(pair.value):
                name = self._wordings.get(wording) or self._blank_name(pair, label)
            else:
                name = self._name(pair, _Presentation(label, words, context))
                if name:
                    self._remember(wording, name)
            if name:
                values[name] = pair.value
        self.repeats.note(values, context)
        return values

    def _remember(self, wording: tuple[Any, ...], name: str) -> None:
        if len(self._wordings) >= 10 * MAX_SERIES and wording not in self._wordings:
            del self._wordings[next(iter(self._wordings))]
        self._wordings[wording] = name
        self.endings.add(ending(wording[0]))

    def _blank_name(self, pair: Pair, label: tuple[str, ...]) -> str | None:
        """A word such as `None` counts in a new wording too, if only one series can be meant."""
        owner = self._owners.get(pair.name)
        if pair.value is not BLANK or any(key[0] == pair.name for key in self._names):
            return None
        if owner is None:
            if pair.name in self._followed and not label:
                return pair.name
        elif label == owner.label:
            return self._aliases.get(pair.name, pair.name)
        return None

    def _name(self, pair: Pair, new: _Presentation) -> str | None:
        """The name of the pair's series. `None` if the value is not to be recorded."""
        name = pair.name
        owner = self._owners.get(name)
        if owner is None:
            return self._begin(name, new)
        known = self._names.get(_key(name, new, owner))
        if known:
            return known
        apart = _difference(owner, new)
        plain = self._aliases.get(name, name)
        own = plain if apart is None else _full_name(name, apart)
        is_asked_for = own != plain and own in self._followed
        if not is_asked_for and self.repeats.is_repeat(plain, pair.value, new.context):
            return None
        if apart is None:
            self._owners[name] = new
            return plain
        if name in self._followed and name not in self.taken_over and _is_meant(new, owner):
            self._take_over(name, owner, new)
            return name
        is_summary = regex(OVER_FOLDS).search(" ".join(apart))
        if name in self._followed and not (_is_meant(owner, new) or is_summary):
            self._doubt(name, _own_words(owner, new), own)
        if len(self._names) >= MAX_SERIES and not is_asked_for:
            return None
        self._names[_key(name, new, owner)] = own
        return own

    def _take_over(self, name: str, owner: _Presentation, new: _Presentation) -> None:
        """Give the plain name to the new series, and a fuller one to its former owner."""
        former = _full_name(name, _own_words(owner, new))
        self._names[_key(name, owner, new)] = former
        for wording, given in self._wordings.items():
            if given == name:
                self._wordings[wording] = former
        self._owners[name] = new
        self._choices.pop(name, None)
        self.taken_over.add(name)
        self._on_doubt(name, [])

    def _begin(self, name: str, series: _Presentation) -> str | None:
        is_needed = any(name in each for each in self._followed)
        if len(self._owners) >= MAX_SERIES and not is_needed:
            return None
        self._owners[name] = series
        if name in self._followed:
            return name
        words = {*series.label, *series.words, series.context.section}
        for each in self._followed:
            prefix = each.removesuffix(f"_{name}")
            if each == f"{name}_1" or (prefix != each and words.issuperset(prefix.split("_"))):
                self._aliases[name] = each
        return self._aliases.get(name, name)

    def _doubt(self, name: str, words: list[str], other: str) -> None:
        is_usable = words and not any("_" in word or word.isdigit() for word in words)
        if is_usable:
            first = _full_name(name, words)
        else:
            first = f"{name}_1"
        choices = self._choices.setdefault(name, [first])
        if other not in choices and len(choices) < _MOST_CHOICES:
            choices.append(other)
            self._on_doubt(name, choices)


def _full_name(name: str, apart: list[str]) -> str:
    if not apart:
        return f"{name}_2"
    words = [word for word in apart if not word.isdigit()]
    numbers = [word for word in apart if word.isdigit()]
    return "_".join([*words, name, *numbers])


def _own_words(series: _Presentation, other: _Presentation) -> list[str]:
    """What sets `series` apart from `other`."""
    if series.label != other.label:
        return list(series.label)
    words = [word for word in series.words if word not in other.words and word not in SPLITS][-3:]
    section = series.context.section
    if section and section != other.context.section:
        return [section, *words]
    return words


def _is_meant(series: _Presentation, other: _Presentation) -> bool:
    """Whether their common name surely means `series`: only it has no further words, or it is an
    evaluation's and the other a training's.
    """
    section, other_section = series.context.section, other.context.section
    if series.label == other.label and section != other_section:
        return bool(section) and not _is_training(series) and _is_training(other)
    if _own_words(series, other):
        return False
    return any(not word.isdigit() for word in _own_words(other, series))


def _key(name: str, series: _Presentation, owner: _Presentation | None) -> tuple[Any, ...]:
    if owner and series.label != owner.label:
        return name, series.label
    return name, series.label, series.words, series.context.section


def _is_training(series: _Presentation) -> bool:
    return series.context.section.startswith("train")


def _words(lead: str) -> tuple[str, ...]:
    lead = regex(_NUMBERED).sub(r"\1\2", lead)
    return tuple(regex(r"(?<![\w/.])[^\W\d]\w*(?![\w/]|\.\w)").findall(lead.lower()))[:12]


def _difference(owner: _Presentation, new: _Presentation) -> list[str] | None:
    """The words that make `new` another series, which may be none; `None` if it is the same."""
    was, now = owner.context, new.context
    # Other words at a later position only describe progress, as `improved` or `warmup` do.
    is_later = was.position and now.position and now.position > was.position
    if new.label != owner.label and not is_later:
        return list(new.label)
    words = [word for word in new.words if word not in owner.words and word not in SPLITS][-3:]
    if now.section and now.section != was.section and (was.section or was.is_placed):
        return [now.section, *words]
    if was.position and now.position:
        if is_later or not words:
            return None
        return words
    tags = (word for match in regex(_TAG).findall(now.lead) for word in _words("".join(match)))
    tagged = [word for word in tags if word in words]
    if tagged and regex(_TAG).search(was.lead):
        return tagged
    return None
