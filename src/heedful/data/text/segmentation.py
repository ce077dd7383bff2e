"""Split text into sentences, and join sentences, in any script."""

import html
from collections.abc import Sequence
from itertools import pairwise

import regex

_CJK = r"\p{Han}\p{Hiragana}\p{Katakana}"
_CLOSING_MARKS = "\"'”’»«“)\\]）」』】》"
# Unicode does not list Tibetan's shad or Greek's question mark, and does list Burmese's comma.
_TERMINAL = r"(?:(?!\u104a)[\p{Sentence_Terminal}\u0f0d\u0f0e]|(?<=\p{Greek});)"
_BOUNDARY = regex.compile(
    rf"(?P<terminal>{_TERMINAL}++)"
    # After a CJK terminal, “ opens the next quotation. In German it closes one.
    rf"(?P<closing>(?:(?!“\w)[{_CLOSING_MARKS}]|</\w+>)*+"
    # French, and tokenised text, put a space before a closing mark.
    r"(?: (?:[»”)]|&quot;$)(?= |$))*+)(?P<space> ?)"
)
_LAST_WORD = regex.compile(r"(?r)(?:(\w+) )?([\w.]*) ?$")
_NEXT_WORD = regex.compile(r"[^\w ]{0,3}(\w{0,20})")
_CJK_CHARACTER = regex.compile(f"[{_CJK}]")
_UNSPACED_ENDING = regex.compile(rf"[{_CJK}\u3000-\u303f\uff00-\uffef][{_CLOSING_MARKS}]*$")

# A name or a noun follows these abbreviations, so they never end a sentence.
_TITLES = frozenset(
    "mr mrs ms dr prof rev hon gen col capt lt sgt sen gov mt messrs vs cf e.g i.e approx "
    "hr fr frl bzw ca vgl ggf evtl inkl sog z.b d.h mme mlle mm sr sra srta dra ud uds sig dott "
    "ул им проф тов डॉ प्रो".split()
)
# These end a sentence only if a typical first word follows. So do initials, and forms like `U.S.`
_ABBREVIATIONS = frozenset(
    "st jr inc ltd co corp bros dept univ ave blvd rd ft etc al usw str nr fig figs eq vol pp ch "
    "jan feb apr aug sep sept oct nov dec okt dez mio mrd tel abs".split()
)
_NUMBER_PREFIXES = frozenset("no nos art sec mar jun jul ver ref".split())  # as in `No. 5`
_FIRST_WORDS = frozenset(
    "The A An I He She It We You They This That These There My Our Your His Her But And Then If "
    "What How Why When In Der Die Das Ein Eine Er Sie Es Ich Wir Les Il Elle Je Nous Une".split()
)
# German writes ordinal numbers with a period: `am 3. Mai`, `im 19. Jahrhundert`.
_BEFORE_ORDINAL = frozenset(
    "am im vom zum zur beim ab bis der die das den dem des ein eine einem einen einer "
    "sein seine seinem seinen seiner ihr ihre ihrem ihren ihrer".split()
)
_GERMAN_MONTHS = frozenset(
    "Januar Februar März April Mai Juni Juli August September Oktober November Dezember".split()
)


def split_sentences(text: str) -> list[str]:
    """Split normalised `text` into sentences. Only the spaces between them are removed."""
    is_capitalized = next(filter(str.isalpha, text), "").isupper()
    ends, segment_start = [0], 0
    for match in _BOUNDARY.finditer(text):
        has_words = _contains_words(text[segment_start : match.start()])
        segment_start = match.end()
        if has_words and _is_sentence_end(text, match, ends[-1], is_capitalized):
            ends.append(match.end())
        elif len(ends) > 1 and ends[-1] + 1 >= match.start() and not has_words:
            ends[-1] = match.end()  # spaced punctuation, as in `. . .`
    if len(ends) > 1 and not _contains_words(text[ends[-1] :]):
        ends.pop()  # trailing punctuation would be translated as a whole sentence
    return [text[start:end].strip() for start, end in pairwise([*ends, len(text)])]


def _contains_words(text: str) -> bool:
    return any(map(str.isalnum, html.unescape(regex.sub(r"</\w+>", "", text))))


def _is_sentence_end(text: str, match: regex.Match, start: int, is_capitalized: bool) -> bool:
    """Return whether `match` ends the sentence that starts at index `start`."""
    terminal, closing = match["terminal"], match["closing"]
    before = text[max(match.start() - 40, start) : match.start()]
    after = text[match.end() : match.end() + 24]
    next_word = _NEXT_WORD.match(after)[1]
    if closing and text[start] in '"“«„「『' and terminal[-1] in "!?！？" and after[:1].isalpha():
        return next_word in _FIRST_WORDS  # else it is reported speech: `"Why?" Tom asked.`
    if terminal[-1] not in ".!?;．":
        return not (closing and after.startswith(("と", "って")))  # Japanese quoting particles
    if not match["space"]:  # `3.14` and `example.com`, but Chinese typed with ASCII marks
        return bool(_CJK_CHARACTER.match(before[-1:]) and _CJK_CHARACTER.match(after))
    previous_word, word = _LAST_WORD.search(before).groups("")
    if is_capitalized and after[:1].islower() and (terminal != "." or closing or len(word) < 6):
        return False  # `"Why?" he asked.`, or an abbreviation that is not listed
    if terminal != "." or closing or before.endswith(" "):
        return True
    return _is_final_period(previous_word.lower(), word, next_word, is_first_word=before == word)


def _is_final_period(previous_word: str, word: str, next_word: str, is_first_word: bool) -> bool:
    """Return whether the period after `word` ends a sentence, and does not abbreviate it."""
    if word.isdigit():
        is_ordinal = previous_word in _BEFORE_ORDINAL or next_word in _GERMAN_MONTHS
        return len(word) > 3 or not (is_first_word or is_ordinal)
    if word.lower() in _TITLES or (word.lower() in _NUMBER_PREFIXES and next_word[:1].isdigit()):
        return False
    is_initial = len(word) == 1 and word.lower() != word.upper()
    if is_initial or word.lower() in _ABBREVIATIONS or regex.fullmatch(r"(\pL\pL?\.)+\pL", word):
        return next_word in _FIRST_WORDS and not (is_first_word and is_initial)
    return True


def join_sentences(sentences: Sequence[str]) -> str:
    """Join sentences with spaces, except after Chinese or Japanese text."""
    sentences = [sentence for sentence in sentences if sentence]
    return "".join(
        sentence if not previous or _UNSPACED_ENDING.search(previous[-5:]) else " " + sentence
        for previous, sentence in pairwise(["", *sentences])
    )
