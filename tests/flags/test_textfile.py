"""Text files are read as people save them, and written back in the same way."""

import pytest

from trialrun._errors import UsageError
from trialrun._flags.files.textfile import encode_like, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text", ["unit: °C\n", "a: ±1\n", "±", "coding: latin-1\na: é\n", "Größe;Preis €\n1;2\n"]
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_an_ordinary_file(tmp_path, encoding, text, line_end):
    path, data = tmp_path / "file", text.replace("\n", line_end).encode(encoding)
    path.write_bytes(data)
    assert read_text(path, "table", 1) == text
    assert encode_like(path, text) == data


@pytest.mark.parametrize("data", [b"a: \x81", b"\xff\xfea\x00b"])
def test_a_file_in_no_known_encoding_is_refused(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        read_text(tmp_path / "file", "table", 1)
