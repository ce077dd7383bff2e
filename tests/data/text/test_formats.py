"""Corpora in structured formats: Excel, Parquet, JSON, PO and XML."""

import gzip
import json
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from heedful.data.text.pairs import read_pairs
from heedful.errors import UserError

PAIRS = [
    ("Save & close.", "保存并关闭。"),
    ("NA", "不适用"),
    ("Open it.", "打开。"),
    ("007", "零零七"),
]
ESCAPED = [(source.replace("&", "&amp;"), target) for source, target in PAIRS]


def read(*files, **options):
    dropped = Counter()
    return list(read_pairs(files, dropped, **options)), dropped.total()


def write(name, content):
    content = content if isinstance(content, bytes) else content.encode()
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return name


def render(template, pairs=ESCAPED):
    return "".join(template.format(*pair, index=index) for index, pair in enumerate(pairs))


TMX = '<tmx><header srclang="en"/><body>{}</body></tmx>'.format(
    render(
        '<tu><tuv xml:lang="zh-CN"><seg>{1}</seg></tuv><tuv xml:lang="EN-US"><seg>'
        '<bpt i="1">&lt;b&gt;</bpt><hi>{0}</hi><ept i="1">&lt;/b&gt;</ept></seg></tuv></tu>'
    )
)
DOCUMENTS = {
    "a.tmx": TMX,
    "a.tmx.gz": TMX,
    "utf16.xml": ('<?xml version="1.0" encoding="UTF-16"?>' + TMX).encode("utf-16"),
    "dtd.tmx": '<!DOCTYPE tmx SYSTEM "tmx14.dtd">' + TMX,
    "v1.xlf": '<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2"><file><body>'
    + render(
        "<trans-unit><source><g>{0}</g></source><target>{1}</target>"
        "<alt-trans><target>其他</target></alt-trans></trans-unit>"
    )
    + "</body></file></xliff>",
    "v2.xliff": '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0"><file>'
    + render("<unit><segment><source>{0}<ph/></source><target>{1}</target></segment></unit>")
    + "</file></xliff>",
    "wmt.xml": '<dataset><doc><src>{}</src><ref lang="zh">{}</ref></doc></dataset>'.format(
        render('<seg id="{index}">{0}</seg>'), render('<seg id="{index}">{1}</seg>')
    ),
    "a.po": render('#: a.py:{index}\nmsgid "{0}"\r\nmsgstr "{1}"\n\n', PAIRS),
    "array.json": json.dumps([{"id": "a1", "en": a, "zh": b} for a, b in PAIRS], indent=1),
    "arrays.json": json.dumps(PAIRS),
    "array.txt": json.dumps([{"x": a, "y": b} for a, b in PAIRS]),
    "wrapped.json": json.dumps({"data": [{"target": b, "source": a} for a, b in PAIRS]}),
    "lines.json": "\n".join(json.dumps({"en": a, "zh": b}) for a, b in PAIRS),
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_document_gives_its_pairs(name):
    assert read(write(name, DOCUMENTS[name])) == (PAIRS, 0)


def test_columns_select_the_languages_of_a_tmx_file():
    pairs, _ = read(write("a.tmx", TMX), columns=["zh", "en"])
    assert pairs == [pair[::-1] for pair in PAIRS]


def test_parquet_with_nested_fields():
    pd.DataFrame({"translation": [{"en": a, "zh": b} for a, b in PAIRS]}).to_parquet("a.parquet")
    assert read("a.parquet") == (PAIRS, 0)


def test_workbook_sheets_with_the_same_columns_are_concatenated():
    with pd.ExcelWriter("a.xlsx") as writer:
        pd.DataFrame([["Author", "Li"]]).to_excel(writer, sheet_name="notes", header=False)
        for name, pairs in (("a", PAIRS[:3]), ("b", PAIRS[3:])):
            pd.DataFrame(pairs, columns=["英文", "中文"]).to_excel(writer, sheet_name=name)
    assert read("a.xlsx") == (PAIRS, 1)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_first_record_may_lack_a_field(name):
    records = [{"id": 0, "y": "只有译文"}, *({"id": 1, "x": a, "y": b} for a, b in PAIRS)]
    text = json.dumps(records) if name == "a.json" else "\n".join(map(json.dumps, records))
    assert read(write(name, text)) == (PAIRS, 1)


def test_po_plurals_are_read_and_fuzzy_or_obsolete_messages_are_not():
    text = (
        'msgid "a file"\nmsgid_plural "files"\nmsgstr[0] "Datei"\nmsgstr[1] "Dateien"\n\n'
        '#, fuzzy\nmsgid "Open"\nmsgstr "Zu"\n\n#~ msgid "Old"\n#~ msgstr "Alt"\n'
    )
    assert read(write("a.po", text)) == ([("a file", "Datei"), ("files", "Dateien")], 1)


def test_sgml_segments_are_matched_by_id():
    source = "<srcset><doc>" + render('<seg id="{index}">{0}</seg>\n', PAIRS)
    segments = render('<seg id="{index}">{1}</seg>\n').splitlines()
    target = '<?xml version="1.0"?><mteval><doc>' + "".join(reversed(segments))
    assert read(write("en.sgm", source), write("zh.xml", target)) == (PAIRS[::-1], 0)
    with pytest.raises(UserError, match=r"4 segments but .* has 3"):
        read("en.sgm", write("zh.xml", "<refset>" + "".join(segments[1:])))


def test_iwslt_metadata_lines_are_skipped():
    metadata = "<url>a</url>\n<talkid>1</talkid>\n"
    files = [write(f"side{i}", metadata + render(f"{{{i}}}\n", PAIRS)) for i in (0, 1)]
    assert read(*files) == (PAIRS, 0)


@pytest.mark.parametrize("definition", ['SYSTEM "local.txt"', '"text"'])
def test_xml_entities_are_not_expanded(definition):
    write("local.txt", "text")
    text = f"<!DOCTYPE tmx [<!ENTITY name {definition}>]>" + TMX.replace("Open", "&name;")
    with pytest.raises(UserError, match="entity &name;"):
        read(write("a.tmx", text))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tmx", TMX[:-20], "not valid XML"),
        ("a.xml", '<?xml version="1.0"?><a>b, c</a>', "no translation units"),
        ("a.json", '[{"a": "b"},', "not valid JSON"),
        ("a.po", 'msgid "a"\nmsgstr "b"\nnonsense\n', "not a valid PO file"),
    ],
    ids=["truncated", "other_xml", "json", "po"],
)
def test_invalid_document_is_refused_with_the_cause(name, content, message):
    with pytest.raises(UserError, match=message):
        read(write(name, content))
