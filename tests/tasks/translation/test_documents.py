"""Subtitles and gettext catalogs."""

from itertools import product
from pathlib import Path

import pytest
from translate.storage import po

from heedful import UserError
from heedful.tasks.translation.documents import translate_document

SUBTITLES = """7
00:00:01,000 --> 00:00:03,500 X1:4
a man is riding a
bike

8
00:00:04,000 --> 00:00:06,000

9
00:00:07,000 --> 00:00:08,000
- who
- me"""
CATALOG = r"""msgid ""
msgstr ""
"Content-Type: text/plain; charset=ISO-8859-1\n"
"Plural-Forms: nplurals=3; plural=n%3;\n"

#: app.py:12
#, python-format
msgctxt "menu"
msgid " café\n\n\"two\"\n"
msgstr ""

msgid "done"
msgstr "déjà"

msgid "dog"
msgid_plural "dogs"
msgstr[0] ""
msgstr[1] ""

#~ msgid "obsolete"
#~ msgstr ""
"""


def convert_to_upper_case(texts):
    return [" ".join(text.upper().split()) for text in texts]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_subtitles_keep_their_cues_speakers_and_line_count(newline):
    Path("a.srt").write_text(SUBTITLES, encoding="utf-8-sig", newline=newline)
    expected = SUBTITLES.upper().replace("IS RIDING A\n", "IS\nRIDING A ").replace("\n", newline)
    assert translate_document("a.srt", convert_to_upper_case) == expected


def test_catalog_gains_only_the_missing_translations():
    Path("a.po").write_text(CATALOG, encoding="latin1")
    output = translate_document("a.po", convert_to_upper_case)
    _, message, translated, plural, obsolete = po.pofile.parsestring(output.encode()).units
    assert (message.source, message.target) == (' café\n\n"two"\n', ' CAFÉ\n\n"TWO"\n')
    assert '#: app.py:12\n#, python-format\nmsgctxt "menu"' in output
    assert (translated.target, obsolete.target) == ("déjà", "")
    assert plural.target.strings == ["DOG", "DOGS", "DOGS"]


@pytest.mark.parametrize(
    ("name", "text"), [("a.srt", SUBTITLES), ("a.po", CATALOG)], ids=["srt", "po"]
)
@pytest.mark.parametrize(("first", "later"), list(product(["\n", "\r\n", "\r"], repeat=2)))
def test_line_ends_do_not_change_the_content(name, text, first, later):
    Path(name).write_bytes(text.encode("latin1"))
    expected = translate_document(name, convert_to_upper_case)
    lines = text.split("\n")
    Path(name).write_bytes(
        f"{first.join(lines[:6])}{later}{later.join(lines[6:])}".encode("latin1")
    )
    newline = "\r\n" if "\r\n" in (first, later) else "\n"
    assert translate_document(name, convert_to_upper_case) == expected.replace("\n", newline)


@pytest.mark.parametrize("name", ["a.srt", "a.po"])
def test_plain_text_with_a_document_suffix_is_refused(name):
    Path(name).write_text("just a sentence\n")
    with pytest.raises(UserError, match=name):
        translate_document(name, convert_to_upper_case)
