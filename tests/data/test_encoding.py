"""Decoding gives the text that was encoded, for any chunk size."""

from itertools import batched

import pytest

from heedful.data.encoding import decode_chunks
from heedful.errors import UserError


def decode(content, encoding, chunk_size=1):
    chunks = map(bytes, batched(content, chunk_size, strict=False))
    return "".join(decode_chunks(chunks, encoding, "a.txt"))


@pytest.mark.parametrize("chunk_size", [1, 1000])
@pytest.mark.parametrize(
    ("text", "written_as", "read_as"),
    [("日本\r\n語", name, name) for name in ("utf-8-sig", "cp932", "GBK", "big5", "utf_32")]
    + [("日本\r\n語", name, "gbk") for name in ("utf-8-sig", "utf-16")]
    + [("é €", "cp1252", name) for name in ("latin1", "latin-1", "windows-1252")]
    + [("é", "utf-8-sig", None), ("", "utf-8", None)],
)
def test_text_round_trips(text, written_as, read_as, chunk_size):
    assert decode(text.encode(written_as), read_as, chunk_size) == text


@pytest.mark.parametrize("chunk_size", [1, 1000])
def test_error_names_the_line_and_other_encodings(chunk_size):
    with pytest.raises(UserError, match=r"Line 3 of a\.txt.*data\.encoding=gbk") as error:
        decode("a\nb\nMāra".encode(), "latin1", chunk_size)
    assert "=latin1" not in str(error.value)


@pytest.mark.parametrize("encoding", ["klingon", "base64", "a\0"])
def test_unknown_encoding_is_rejected(encoding):
    with pytest.raises(UserError, match="not a known encoding"):
        decode(b"a", encoding)
