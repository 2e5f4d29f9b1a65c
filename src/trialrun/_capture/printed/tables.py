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
            if self._block or self._rows:
                return self.flush(), True
            return [], True
        is_piped = bool(regex(rf"\s*{_PIPES}").match(line))
        if not is_piped:
            self._lists_settings = False
        elif not self._lists_settings:
            self._lists_settings = bool(regex(_SETTINGS).match(line))
        if is_piped and (self._lists_settings or self._read_named_value(line)):
            return [], True
        row = self._row(self._summary, line) if self._summary else None
        if row:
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
        header = self._header(line)
        if header is None:
            return done, False
        if header.has_position:
            self._curves = header
            self._is_unbroken = True
        else:
            self._summary = header
        return done, True

    def flush(self) -> list[ParsedLine]:
        """Several rows with no position or label are a table of data, and are not read."""
        done = self._rows if len(self._rows) == 1 else []
        if any(self._is_wanted(pair.name) for pair in self._block):
            done.append(with_places(ParsedLine({}, self._block)))
        self._rows = []
        self._block = []
        self._section = ""
        self._summary = None
        return done

    def _is_wanted(self, name: str) -> bool:
        return is_result(name) or name.lower() in self._spelling

    def _spelt(self, name: str) -> str:
        spelling = self._spelling
        return spelling.get(name.lower(), spelling.get(name.lower().rpartition("/")[2], name))

    def _read_named_value(self, line: str) -> bool:
        """Whether the line is a row such as `| loss | 0.25 |`, or a heading of such rows."""
        if self._summary or len(line) > 200:
            return False
        cell = rf"({NUMBER}|{BLANK_WORD})?%?"
        row = rf"\s*{_PIPES}\s*([^\W\d][\w@/. -]*?)\s*{_PIPES}\s*{cell}\s*{_PIPES}\s*"
        match = regex(row).fullmatch(line)
        if match is None:
            return False
        title, value = match.groups()
        if value is None:
            self._section = title if title.endswith("/") else ""
        elif is_measured(title, value_of(value), self._spelling):
            full_name = self._section + slug(title)
            spelt = self._spelt(full_name)
            is_taken = any(pair.name == spelt for pair in self._block)
            if len(self._block) < _MOST_ROWS or (spelt.lower() in self._spelling and not is_taken):
                name = full_name if is_taken else spelt
                self._block.append(Pair(name, value_of(value)))
        return True

    def _header(self, line: str) -> _Header | None:
        if regex(r"=|:\s*\S|(?<![\w@/.-])\d+\.\d").search(line) or not self._mentions_metric(line):
            return None
        cells = _cells(line)
        is_prose = len(cells) == 1
        if is_prose:
            cells = _cells(line, by_word=True)
        names = [_ABBREVIATIONS.get(cell.text) or self._spelt(slug(cell.text)) for cell in cells]
        if any(regex(rf"{NUMBER}|(?:\S+ ){{4}}.*").fullmatch(cell.text) for cell in cells):
            return None
        header = _Header(cells, names, bool(regex(_PIPES).search(line)))
        wanted = [name for name in names if self._is_wanted(name)]
        if header.has_position and wanted:
            return header
        if len(wanted) > 1 and not is_prose:
            return header
        return None

    def _mentions_metric(self, line: str) -> bool:
        return is_result(line) or any(name in line.lower() for name in self._spelling)

    def _row(self, header: _Header, line: str) -> ParsedLine | None:
        if header.is_piped != bool(regex(_PIPES).search(line)):
            return None
        if regex(r"[^\W\d]\s*[:=]").search(line):
            return None
        texts = _under(header, line)
        if not texts:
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
