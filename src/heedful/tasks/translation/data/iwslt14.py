"""IWSLT14: German and English TED talks (Cettolo et al., 2014), in lower case and tokenised."""

from heedful.data.downloads import fetch

_BASE_URL = (
    "https://raw.githubusercontent.com/harvardnlp/var-attn/"
    "a02733856b04546fded5852a4fa9c2c9ecdc2976/data/iwslt14-de-en"
)
_STEMS = {"train": "train", "validation": "valid", "test": "test"}
_HASHES = {
    "test.de": "b899a137e81dc3e3c34f5a2cf16c09880ab33b8d22252483ff9c049b2a34e203",
    "test.en": "1685cc2a0c169051b66957d7f56056341161dc4617a849b649e84cdac5b73e24",
    "train.de": "916fe9f3f1d4355a884c52487201faccd6fe7d2e21efa403bddc75b1de0bf033",
    "train.en": "318bed9ed2a7f03a4fd0dd13220eeb452ea2fb71abc645fc7606be1225e6cec7",
    "valid.de": "b09d2ab5797dbf31f67313cc0df74850819556733f5871ceed5ef85ee796845d",
    "valid.en": "c685db703558e94a2ca9a22c4947e5f34edb946895d7fec571b1854c900a18d6",
}


def fetch_iwslt14_files(split: str) -> list[str]:
    """Return the German and English files of a split."""
    names = [f"{_STEMS[split]}.{language}" for language in ("de", "en")]
    return [str(fetch(f"iwslt14/{name}", f"{_BASE_URL}/{name}", _HASHES[name])) for name in names]
