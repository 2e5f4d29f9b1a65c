"""Printed tables: rows under a header, and blocks of names and values."""

from collections.abc import Mapping
from typing import NamedTuple

from trialrun._capture.printed.numbers import value_of
from trialrun._capture.printed.pairs import Pair, ParsedLine, with_places
from trialrun._capture.printed.words import (
    EPOCHS,
    NUMBER,
    STEPS,
    is_measured,
    is_result,
    read_number,
    regex,
    slug,
)
from trialrun._store.write.blanks import BLANK, BLANK_WORD

_PIPES = r"[|│┃║]"
_RULE = r"[\s|:+=_─-╿-]*"
_SETTINGS = rf"(?i)\W*\w*(?:parameter|setting|option|argument|config)s?\s*{_PIPES}\s*values?\b"
_ABBREVIATIONS = {"E": "epoch", "#": "step"}
_MOST_ROWS = 200  # in one block


class _Cell(NamedTuple):
    text: str
    start: int
    end: int


class _Header(NamedTuple):
    cells: list[_Cell]
    names: list[str]
    is_piped: bool

    @property
    def has_position(self) -> bool:
        return any(name.lower() in (*EPOCHS, *STEPS, "fold") for name in self.names)


class TableReader:
    def __init__(self, spelling: Mapping[str, str]) -> None:
        self._spelling = spelling
        self._curves: _Header | None = None  # with a position column, so other lines may interrupt
        self._summary: _Header | None = None  # without one; its rows follow it directly
        self._rows: list[ParsedLine] = []  # of the summary, which have no label
        self._block: list[Pair] = []
        self._section = ""
        self._lists_settings = False
        self._is_unbroken = False  # no other line has come since the header or its last row

    def read(self, line: str) -> tuple[list[ParsedLine], bool]:
        """What is complete now, and whether `line` was part of a table."""
        if regex(_RULE).fullmatch(line):
            return self.flush() if self._block or self._rows else [], True
        is_piped = bool(regex(rf"\s*{_PIPES}").match(line))
        self._lists_settings = is_piped and (
            self._lists_settings or bool(regex(_SETTINGS).match(line))
        )
        if is_piped and (self._lists_settings or self._read_named_value(line)):
            return [], True
        if row := self._summary and self._row(self._summary, line):
            if row.lead:
                return [row], True
            self._rows = [*self._rows[:1], row]
            return [], True
        done = self.flush()
        row = self._row(self._curves, line) if self._curves else None
        if row and (self._is_unbroken or any(isinstance(each.value, float) for each in row.pairs)):
            self._is_unbroken = True
            return [*done, row], True
        self._is_unbroken = False
        if header := self._header(line):
            if header.has_position:
                self._curves, self._is_unbroken = header, True
            else:
                self._summary = header
        return done, header is not None

    def flush(self) -> list[ParsedLine]:
        """Several rows with no position or label are a table of data, and are not read."""
        done = self._rows if len(self._rows) == 1 else []
        if any(self._is_wanted(pair.name) for pair in self._block):
            done.append(with_places(ParsedLine({}, self._block)))
        self._rows, self._block, self._section, self._summary = [], [], "", None
        return done

    def _is_wanted(self, name: str) -> bool:
        return is_result(name) or name.lower() in self._spelling

    def _spelt(self, name: str) -> str:
        spelling = self._spelling
        return spelling.get(name.lower(), spelling.get(name.lower().rpartition("/")[2], name))

    def _read_named_value(self, line: str) -> bool:
        cell = rf"({NUMBER}|{BLANK_WORD})?%?"
        row = rf"\s*{_PIPES}\s*([^\W\d][\w@/. -]*?)\s*{_PIPES}\s*{cell}\s*{_PIPES}\s*"
        match = None if self._summary or len(line) > 200 else regex(row).fullmatch(line)
        if match and match[2] is None:
            self._section = ""
            if match[1].endswith("/"):
                self._section = match[1]
        elif match and is_measured(match[1], value_of(match[2]), self._spelling):
            name = self._section + slug(match[1])
            wanted = self._spelt(name)
            taken = any(pair.name == wanted for pair in self._block)
            if len(self._block) < _MOST_ROWS or (wanted.lower() in self._spelling and not taken):
                self._block.append(Pair(name if taken else wanted, value_of(match[2])))
        return bool(match)

    def _header(self, line: str) -> _Header | None:
        if regex(r"=|:\s*\S|(?<![\w@/.-])\d+\.\d").search(line) or not self._mentions_metric(line):
            return None
        cells = _cells(line)
        if is_prose := len(cells) == 1:
            cells = _cells(line, by_word=True)
        names = [_ABBREVIATIONS.get(cell.text) or self._spelt(slug(cell.text)) for cell in cells]
        if any(regex(rf"{NUMBER}|(?:\S+ ){{4}}.*").fullmatch(cell.text) for cell in cells):
            return None
        header = _Header(cells, names, bool(regex(_PIPES).search(line)))
        wanted = sum(map(self._is_wanted, names))
        if header.has_position:
            return header if wanted else None
        return header if wanted > 1 and not is_prose else None

    def _mentions_metric(self, line: str) -> bool:
        return is_result(line) or any(name in line.lower() for name in self._spelling)

    def _row(self, header: _Header, line: str) -> ParsedLine | None:
        if header.is_piped != bool(regex(_PIPES).search(line)):
            return None
        if regex(r"[^\W\d]\s*[:=]").search(line) or not (texts := _under(header, line)):
            return None
        values = [
            regex(rf"({NUMBER})(?:%|/\d+|\s*(?:±|\+/?-).*)?").fullmatch(each) for each in texts
        ]
        named = [(name, each) for name, each in zip(header.names, values, strict=True) if each]
        pairs = [Pair(name, read_number(each[1])) for name, each in named if name]
        if header.has_position:
            blanks = [regex(BLANK_WORD).fullmatch(text) for text in texts]
            cells = list(zip(header.names, texts, blanks, strict=True))
            pairs += [Pair(name, BLANK) for name, _, is_blank in cells if is_blank]
            texts = [text for _, text, is_blank in cells if not is_blank]
        measured = [each for each in pairs if is_measured(each.name, each.value, self._spelling)]
        row = with_places(ParsedLine({}, measured))
        if not any(self._is_wanted(pair.name) for pair in row.pairs):
            return None
        label = tuple(slug(text) for text in texts if regex(r"[^\W\d][\w -]*").fullmatch(text))
        label = tuple(word for word in label if not regex(NUMBER).fullmatch(word))
        if header.has_position and (not row.places or len(label) > len(row.pairs)):
            return None
        if label and label[0] != "all" and not header.has_position:  # such as a class
            pairs = [pair._replace(name=f"{label[0]}_{pair.name}") for pair in row.pairs]
        else:
            pairs = [pair._replace(label=label[:1]) for pair in row.pairs]
        return row._replace(pairs=pairs, lead=" ".join(label[:1]))


def _cells(line: str, by_word: bool = False) -> list[_Cell]:
    if by_word:
        cell = r"[^\s,]+"
    elif regex(_PIPES).search(line):
        cell = r"[^\s|│┃║](?:[^|│┃║]*[^\s|│┃║])?"
    else:
        cell = r"(?!,\s)\S+(?: \S+)*"  # a log prefix has left a comma
    return [_Cell(match[0], *match.span()) for match in regex(cell).finditer(line)]


def _under(header: _Header, line: str) -> list[str] | None:
    """A text for each column. In a row with empty cells, the alignment tells which is where."""
    for cells in (_cells(line), _cells(line, by_word=True)):
        if len(cells) == len(header.cells):
            return [cell.text for cell in cells]
    texts = [""] * len(header.cells)
    for cell in _cells(line):
        over = [
            at
            for at, top in enumerate(header.cells)
            if top.start < cell.end and cell.start < top.end
        ]
        if len(over) != 1 or texts[over[0]]:
            return None
        texts[over[0]] = cell.text
    return texts
