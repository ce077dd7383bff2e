"""Interpret the column names of a corpus, such as `sourceString`, `zh_CN` or `Français`."""

import re
import unicodedata
from functools import cache
from typing import Literal

lazy from babel import Locale
lazy from babel.core import get_global

Role = Literal["source", "target", "text"]

_ROLE_NAMES: dict[Role, str] = {
    "source": "source src input original 原文 源文 源文本 源语言",
    "target": "target tgt trg output translation translated reference 译文 翻译 目标文本 目标语言",
}
_TEXT_WORDS = set(
    "text texts sentence sentences string strings segment word words phrase term content".split()
)
# The languages in which a header may name a language.
_HEADER_LOCALES = "en zh zh_Hant de fr es pt it nl pl ru uk tr ar hi id vi th ja ko".split()
_EXTRA_LANGUAGE_NAMES = {"cn": "zh", "汉语": "zh", "汉文": "zh", "jp": "ja", "mandarin": "zh"}
_MAX_NAME_LENGTH = 60


def _split_words(name: str) -> list[str]:
    """Return the lower-case words of a name. Of `translation.en`, only `en` is used."""
    name = re.sub(r"^\w+(\.\w+)*\.(?=[^\W\d])", "", name.strip())
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return [word for word in re.split(r"[\s\d_()（）-]+", _fold(name)) if word]


def _fold(text: str) -> str:
    """Remove letter case and Latin accents."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.casefold()))


def parse_role(name: str) -> Role | None:
    """Return the role that a column name states, or None. `source_en` is a source."""
    if len(name) > _MAX_NAME_LENGTH or not (words := _split_words(name)):
        return None
    words = [word for word in words if word not in _TEXT_WORDS]
    if not words:
        return "text"
    for role, role_names in _ROLE_NAMES.items():
        other_words = [word for word in words if word not in role_names.split()]
        if other_words != words and (not other_words or parse_language(" ".join(other_words))):
            return role
    return None


def parse_language(name: str) -> str | None:
    """Return the language that a column name states, such as `pt` or `pt-br`, or None."""
    if len(name) > _MAX_NAME_LENGTH or name.rstrip().endswith((*".!?。！？",)):
        return None
    words = [word for word in _split_words(name) if word not in {*_TEXT_WORDS, "lang"}]
    if not 1 <= len(words) <= 3:
        return None
    languages = _load_language_names()
    if language := languages.get(" ".join(words)):
        return language
    # A region or script follows a separator: `zh-Hans`, `en_US`, `Chinese (Simplified)`.
    has_variant = re.search(r"[_-]([A-Za-z]{2}|[A-Z][a-z]{3})\s*$|[(（].+[)）]", name)
    if has_variant and words[0] in languages:
        return "-".join([languages[words[0]], *words[1:]])
    return None


@cache
def _load_language_names() -> dict[str, str]:
    """Map the names and ISO 639 codes of languages to one code each, from Unicode's CLDR."""
    names = {}
    for locale in _HEADER_LOCALES:
        for code, name in Locale.parse(locale).languages.items():
            if len(code.partition("_")[0]) == 2 or code == "yue":
                names[" ".join(_split_words(name))] = names[code.lower()] = code
    names |= {name[:-1] + "文": code for name, code in names.items() if name.endswith("语")}
    aliases = get_global("language_aliases")  # three-letter codes, such as `deu` and `ger`
    names |= {alias: code for alias, code in aliases.items() if len(alias) == 3 and len(code) == 2}
    return names | _EXTRA_LANGUAGE_NAMES
