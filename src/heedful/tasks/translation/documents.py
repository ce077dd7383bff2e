"""Translate the text of subtitles and gettext catalogs, and keep the rest of the file."""

import re
from collections.abc import Callable
from pathlib import Path

lazy from translate.storage import po

from heedful.data.encoding import decode_chunks
from heedful.data.text.lines import open_bytes, wrap_gzip_errors
from heedful.errors import UserError
from heedful.tasks.translation.spans.detection import find_markup

type Translate = Callable[[list[str]], list[str]]

# A timing line, and the lines up to the next blank line or the next cue's number.
_CUE = re.compile(
    r"^([ \t]*[\d:.,]+ *--> *[\d:.,]+.*\n)((?:(?!\d+\s*\n[\d:.,]+ *-->).*\S.*(?:\n|\Z))*)", re.M
)
_SPEAKER_CHANGE = re.compile(r"\n(?=(?:<[^<>]*>)*[-–—])")
_SPEAKER_DASH = re.compile(r"[-–—] *")
_MESSAGE_LINE = re.compile(r"\S(?:[^\n\t]*\S)?")


def is_document(path: str | Path) -> bool:
    """Return whether the suffix of `path` is that of a format that `translate_document` reads."""
    return _get_suffix(path) in (".srt", ".vtt", ".po", ".pot")


def translate_document(path: str | Path, translate: Translate, encoding: str = "utf-8") -> str:
    """Return the contents of the file `path`, in which `translate` has replaced the text."""
    with open_bytes(path) as stream, wrap_gzip_errors(str(path)):
        content = stream.read()
    if _get_suffix(path) in (".po", ".pot"):
        # The parser takes the first line end for all, and silently stops at another kind.
        has_crlf = b"\r\n" in content
        result = _translate_catalog(re.sub(rb"\r\n?", b"\n", content), str(path), translate)
    else:
        text = "".join(decode_chunks([content], encoding, str(path), "--encoding "))
        has_crlf, text = "\r\n" in text, re.sub(r"\r\n?", "\n", text)
        if text.strip() and not _CUE.search(text + "\n"):
            raise UserError(
                f"{path} has no subtitle timing, such as 00:00:01,000 --> 00:00:03,500."
            )
        result = _translate_subtitles(text, translate)
    return result.replace("\n", "\r\n") if has_crlf else result


def _get_suffix(path: str | Path) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


def _translate_distinct(texts: list[str], translate: Translate) -> dict[str, str]:
    texts = list(dict.fromkeys(texts))
    return dict(zip(texts, translate(texts), strict=True))


def _translate_subtitles(text: str, translate: Translate) -> str:
    def split_speakers(cue: re.Match[str]) -> list[tuple[str, str]]:
        """Return the leading dash, if any, and the text of each speaker."""
        parts = _SPEAKER_CHANGE.split(cue[2].removesuffix("\n"))
        dashes = [match[0] if (match := _SPEAKER_DASH.match(x)) else "" for x in parts]
        return [(dash, part.removeprefix(dash)) for dash, part in zip(dashes, parts, strict=True)]

    sources = [source for cue in _CUE.finditer(text) for _, source in split_speakers(cue)]
    translations = _translate_distinct(sources, translate)

    def replace_cue(cue: re.Match[str]) -> str:
        lines = [
            dash + _wrap_text(translations[source], source.count("\n") + 1)
            for dash, source in split_speakers(cue)
        ]
        return cue[1] + "\n".join(lines) + "\n" * cue[2].endswith("\n")

    return _CUE.sub(replace_cue, text)


def _wrap_text(text: str, line_count: int) -> str:
    """Break `text` into at most `line_count` lines of similar length, at spaces outside markup."""
    markup_offsets = {x for start, end, _ in find_markup(text) for x in range(start, end)}
    spaces = [x for x, value in enumerate(text) if value == " " and x not in markup_offsets]
    characters = list(text)
    for line in range(1, line_count if spaces else 0):
        ideal_offset = len(text) * line / line_count
        characters[min((abs(x - ideal_offset), x) for x in spaces)[1]] = "\n"
    return "".join(characters)


def _translate_catalog(content: bytes, name: str, translate: Translate) -> str:
    """Fill in the messages that have no translation. Each line of a message is translated alone."""
    try:
        catalog = po.pofile.parsestring(content)
    except (ValueError, LookupError) as error:
        raise UserError(f"{name} is not a valid PO file: {error}") from error
    units = [
        unit for unit in catalog.units if unit.istranslatable() and not any(_get_forms(unit.target))
    ]
    lines = [
        x for unit in units for form in _get_forms(unit.source) for x in _MESSAGE_LINE.findall(form)
    ]
    translations = _translate_distinct(lines, translate)
    declared_count = str(catalog.getheaderplural()[0])
    for unit in units:
        forms = [
            _MESSAGE_LINE.sub(lambda x: translations[x[0]], y) for y in _get_forms(unit.source)
        ]
        if unit.hasplural():
            count = int(declared_count) if declared_count.isdecimal() else max(len(unit.msgstr), 1)
            unit.target = [forms[0], *[forms[1]] * (count - 1)] if count > 1 else [forms[1]]
        else:
            unit.target = forms[0]
    if catalog.header() and "utf-8" not in catalog.parseheader().get("Content-Type", "").lower():
        catalog.updateheader(add=True, Content_Type="text/plain; charset=UTF-8")
    catalog.encoding = "utf-8"
    return bytes(catalog).decode()


def _get_forms(message: str) -> list[str]:
    """Return the singular and the plural of a translate-toolkit string, or its only form."""
    return [str(form) for form in getattr(message, "strings", [message])]
