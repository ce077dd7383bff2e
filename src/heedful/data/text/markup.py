"""Read XML corpora: TMX, XLIFF, and the XML and SGML test sets of WMT and IWSLT."""

from collections.abc import Iterator
from typing import Any

from lxml import etree

from heedful.data.text.lines import open_bytes, read_lines, wrap_gzip_errors
from heedful.data.text.records import Record
from heedful.errors import UserError

_XML_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
# These inline elements hold the original document's formatting codes, not text.
_FORMATTING_TAGS = {"bpt", "ept", "it", "ph", "ut"}


def read_xml_records(path: str) -> Iterator[Record]:
    """Yield one record for each translation unit. Memory does not grow with the file.

    No DTD is loaded, no entity is expanded and the network is never used.
    """
    source_language, has_units = "", False
    tags = [f"{{*}}{tag}" for tag in ("header", "tu", "trans-unit", "segment", "doc")]
    with open_bytes(path) as stream, wrap_gzip_errors(path):
        try:
            for _, element in etree.iterparse(
                stream, tag=tags, resolve_entities=False, load_dtd=False, no_network=True
            ):
                if (entity := next(element.iter(etree.Entity), None)) is not None:
                    raise UserError(
                        f"{path} uses the entity {entity.text} near line {element.sourceline}. "
                        "Entities are not expanded: replace it with its text."
                    )
                match etree.QName(element).localname:
                    case "header":
                        source_language = element.get("srclang", "").lower()
                        continue
                    case "tu":
                        records = [_parse_tmx_unit(element, source_language)]
                    case "doc":
                        records = _parse_wmt_document(element)
                    case _:
                        records = [_parse_xliff_unit(element)]
                has_units = has_units or any(records)
                yield from records
                element.clear()
                while element.getprevious() is not None and element.getparent() is not None:
                    del element.getparent()[0]
        except etree.XMLSyntaxError as error:
            raise UserError(f"{path} is not valid XML: {' '.join(error.msg.split())}.") from error
    if not has_units:
        raise UserError(
            f"{path} has no translation units of TMX, XLIFF or WMT XML. If each language has its "
            "own file, set data.source and data.target."
        )


def _extract_text(element: Any) -> str:
    """Return the text of `element`, without comments and inline formatting codes."""
    parts = [element.text or ""]
    for child in element:
        if isinstance(child.tag, str) and child.tag.rpartition("}")[2] not in _FORMATTING_TAGS:
            parts.append(_extract_text(child))
        parts.append(child.tail or "")
    return "".join(parts)


def _parse_tmx_unit(unit: Any, source_language: str) -> Record:
    """Return the text for each language code, with `source_language` first."""
    record = {
        variant.get(_XML_LANGUAGE, variant.get("lang", "")).lower(): _extract_text(segment)
        for variant in unit.iterfind("{*}tuv")
        for segment in variant.iterfind("{*}seg")
    }
    prefix = source_language.partition("-")[0]
    languages = sorted(record, key=lambda x: (x != source_language, x.partition("-")[0] != prefix))
    return {language: record[language] for language in languages}


def _parse_xliff_unit(unit: Any) -> Record:
    """Return the fields of XLIFF 1's `trans-unit` or XLIFF 2's `segment`."""
    return {
        side: _extract_text(element)
        for side in ("source", "target")
        for element in unit.iterfind(f"{{*}}{side}")
    }


def _parse_wmt_document(document: Any) -> list[Record]:
    """Return a record for each segment of each reference. System outputs are ignored."""
    records = []
    for source in document.iterfind("src"):
        for reference in document.iterfind("ref"):
            targets = {seg.get("id"): _extract_text(seg) for seg in reference.iter("seg")}
            source_name, target_name = source.get("lang", "source"), reference.get("lang", "target")
            records += [
                {source_name: _extract_text(seg), target_name: targets.get(seg.get("id"), "")}
                for seg in source.iter("seg")
            ]
    return records


def read_segments(path: str, encoding: str) -> list[tuple[tuple[str, str], str]]:
    """Return `((document id, segment id), text)` for each `<seg>` of a monolingual file.

    These files are often SGML, with unescaped `&`, so they go through the lenient HTML parser.
    """
    content = "\n".join(read_lines(path, encoding)).encode()
    root = etree.fromstring(content, etree.HTMLParser(encoding="utf-8", no_network=True))
    segments = []
    for segment in () if root is None else root.iter("seg"):
        document = next(segment.iterancestors("doc"), root)
        segments.append(
            ((document.get("docid", ""), segment.get("id", "")), _extract_text(segment))
        )
    if not segments:
        raise UserError(f"{path} is XML without <seg> elements. Save it as one sentence per line.")
    return segments
