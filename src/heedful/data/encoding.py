"""Decode the bytes of corpora and tables into text."""

import codecs
from collections.abc import Iterable, Iterator
from itertools import chain

import webencodings

from heedful.errors import UserError

EXAMPLE_ENCODINGS = ("utf-8", "gbk", "big5", "cp932", "latin1")


def decode_chunks(
    chunks: Iterable[bytes],
    encoding: str | None,
    source_name: str,
    option: str = "data.encoding=",
) -> Iterator[str]:
    """Decode `chunks` incrementally, and yield the text of each as soon as it is read.

    `encoding` is a Python codec name, or None for UTF-8. A byte-order mark overrides it and is
    removed. Line endings are unchanged. Errors name `source_name`, the line and `option`.
    """
    encoding = str(encoding or "utf-8")
    decoder = _create_decoder(encoding, option)
    line_number = 1
    try:
        for chunk in chain(filter(None, chunks), [b""]):
            text = decoder.decode(chunk, final=not chunk)
            line_number += text.count("\n")
            yield text
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line_number += error.object[: error.start].count(b"\n")
        examples = [option + name for name in EXAMPLE_ENCODINGS if name != encoding.lower()]
        raise UserError(
            f"Line {line_number} of {source_name} is not {encoding} text. Set the file's "
            f"encoding, such as {' or '.join(examples)}. If its lines have different encodings, "
            "save them all as UTF-8."
        ) from error


def _create_decoder(
    encoding: str, option: str
) -> codecs.IncrementalDecoder | webencodings.IncrementalDecoder:
    # The WHATWG labels select the supersets that Windows writes: cp1252 for latin1, GBK for gb2312.
    codec = webencodings.lookup(encoding)
    if codec is None:
        try:
            "".encode(encoding)  # unlike codecs.lookup, this rejects binary codecs such as base64
        except LookupError, ValueError:
            raise UserError(
                f"{option}{encoding} is not a known encoding. Use a Python codec name, such as "
                f"{', '.join(EXAMPLE_ENCODINGS)}."
            ) from None
        info = codecs.lookup(encoding)
        if info.name.startswith("utf-32"):  # its byte-order mark starts with that of UTF-16
            return info.incrementaldecoder()
        codec = webencodings.lookup(info.name) or webencodings.Encoding(info.name, info)
    return webencodings.IncrementalDecoder(codec, errors="strict")
