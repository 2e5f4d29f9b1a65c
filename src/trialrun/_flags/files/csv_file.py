"""Reading a CSV table, with the title rows and decimal commas that `csv.Sniffer` cannot handle."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from trialrun._errors import UsageError
from trialrun._flags.files.textfile import read_text
from trialrun._values.conversion import NUMBER

_SEPARATORS = ",;\t|"
_DECIMAL_COMMA = re.compile(r"[-+]?(\d+|\d{1,3}(\.\d{3})+)?,\d+([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_POINT_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(\.\d{3})+")

Line = tuple[int, list[str]]  # its number in the file, and its cells


def read_table(path: Path, what: str, megabytes: int) -> tuple[list[str], list[Line]]:
    """The header and the rows, as text, with every number written with a decimal point."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UsageError(f"{path.name} is a spreadsheet. Save it as CSV, and give that.")
    text = read_text(path, what, megabytes).replace("\xa0", " ").replace("\u2212", "-")
    separators = _SEPARATORS
    hint = re.match(r'"?sep=(.)"?[ \t]*(?=\n)', text)
    if hint:
        separators = hint[1]
        text = text[hint.end() :]
    separator = max(separators, key=lambda each: _fit(_lines(text[:200_000], each, path)))
    lines = _without_margins(list(_lines(text, separator, path)))
    start = _header_place(lines)
    if len(lines) < start + 2:
        raise UsageError(f"{path.name} has no rows. Write the names on one line, and values below.")
    number, header = lines[start]
    rows = lines[start + 1 :]
    _check_header(header, f"{path.name} line {number}")
    rows = [row for row in rows if row[1] != header]  # repeated where two tables were joined
    for number, cells in rows:
        if len(cells) > len(header):
            raise UsageError(
                f"{path.name} line {number} has {len(cells)} cells under {len(header)} names. "
                "Put quotes around a value that holds a separator, such as a decimal comma."
            )
        cells += [""] * (len(header) - len(cells))
    commas = any(_is_decimal_comma(cell) for _, cells in rows for cell in cells)
    for number, cells in rows:
        if commas or re.search(r"[, '\u202f\u2019]", "".join(cells)):  # else there is nothing to do
            where = f"{path.name} line {number}"
            cells[:] = [_with_point(cell, commas, separator, where) for cell in cells]
    return header, rows


def _lines(text: str, separator: str, path: Path) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=separator != "\t")
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if not cells:
                continue
            is_comment = cells[0].startswith("# ") or (len(cells) == 1 and cells[0].startswith("#"))
            if not is_comment:
                yield reader.line_num, cells
    except csv.Error as error:
        raise UsageError(
            f"{path.name} line {reader.line_num}: {error}. Check its quotes."
        ) from None


def _fit(lines: Iterator[Line]) -> tuple[bool, int]:
    """How well a separator splits the table: whether it gives several names, and how many."""
    found = _without_margins(list(lines))
    if not found:
        return False, 0
    _, header = found[_header_place(found)]
    return len(header) > 1 and not any(map(_is_number, header)), len(header)


def _without_margins(lines: list[Line]) -> list[Line]:
    """Drop the columns that are wholly empty."""
    used = sorted({at for _, cells in lines for at, cell in enumerate(cells) if cell})
    return [(number, [cells[at] for at in used if at < len(cells)]) for number, cells in lines]


def _header_place(lines: list[Line]) -> int:
    """The header's index, after any title: the first full-width line that holds only names."""
    widths = Counter(len(cells) for _, cells in lines)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    for at, (_, cells) in enumerate(lines[:20]):
        if any(map(_is_number, cells)):
            return max(at - 1, 0)  # the line before the first numbers
        if len(cells) >= width and not (width == 1 and " " in cells[0]):
            return at
    return 0


def _check_header(header: list[str], where: str) -> None:
    for at, name in enumerate(header):
        if _is_number(name):
            raise UsageError(f"{where} should name the columns, but holds {name}. Add a header.")
        if not name and at > 0:
            problem = f"leaves column {at + 1} unnamed"
        elif name in header[:at]:
            problem = f"names {name!r} twice"
        else:
            continue
        raise UsageError(f"{where} {problem}. Give each column a name of its own.")


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER, cell) or _DECIMAL_COMMA.fullmatch(cell))


def _is_decimal_comma(cell: str) -> bool:
    return "," in cell and bool(_DECIMAL_COMMA.fullmatch(cell)) and not _GROUPED.fullmatch(cell)


def _with_point(cell: str, commas: bool, separator: str, where: str) -> str:
    """A number rewritten with a decimal point. `commas`: the table surely has decimal commas."""
    if re.fullmatch(r"[-+]?\d{1,3}([ '\u202f\u2019]\d{3})+([.,]\d+)?", cell):
        cell = re.sub(r"[ '\u202f\u2019]", "", cell)
    if _GROUPED.fullmatch(cell) and ("." in cell or cell.count(",") > 1):
        return cell.replace(",", "")
    if commas:
        is_ambiguous = bool(_POINT_GROUPED.fullmatch(cell))
    else:
        has_quoted_comma = separator == "," and re.fullmatch(r"[1-9]\d*,\d+", cell)
        is_ambiguous = bool(_GROUPED.fullmatch(cell) or has_quoted_comma)
    if is_ambiguous:
        raise UsageError(
            f"{where}: {cell} could have a decimal mark or a thousands separator. "
            "Save the table without thousands separators, and with decimal points."
        )
    if _DECIMAL_COMMA.fullmatch(cell):
        return cell.replace(".", "").replace(",", ".")
    return cell
