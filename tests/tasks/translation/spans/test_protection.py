"""Span protection, around stub models that lose, repeat and invent text."""

import random
import re
from dataclasses import replace
from itertools import starmap

import numpy as np
import pytest
from lxml import etree

from heedful.data.text.segmentation import join_sentences
from heedful.data.text.tokenizer import Tokenizer
from heedful.tasks.translation.sentences import Output
from heedful.tasks.translation.spans.detection import Kind
from heedful.tasks.translation.spans.glossary import Glossary
from heedful.tasks.translation.spans.numbers import find_number
from heedful.tasks.translation.spans.policy import SpanPolicy, learn_policy
from heedful.tasks.translation.spans.protection import translate_protected
from heedful.tasks.translation.spans.sentences import SentenceParser
from heedful.tasks.translation.spans.vocabulary import Vocabulary

TOKENIZER = Tokenizer.from_pieces([*map(chr, range(33, 127)), "▁", "▁the", "▁dog", "▁runs", "▁The"])
POLICY = SpanPolicy(translated_kinds=[Kind.NAME], word_proxies=["Anna"], number_proxies=["20"])


def parse_line(text, policy=POLICY, glossary=None):
    parser = SentenceParser(Vocabulary(TOKENIZER), policy, glossary and Glossary.load(glossary))
    return parser.parse_line(text, should_split=True)


def align_equal_words(source, output):
    source_words, output_words = (
        np.array([word.strip(".") for word in text.split() for _ in word], str)
        for text in (source, output.text)
    )
    return (output_words[:, None] == source_words) + 1e-6


def translate(text, model, policy=POLICY, glossary=None):
    results = translate_protected(
        parse_line(text, policy, glossary),
        policy,
        Vocabulary(TOKENIZER),
        lambda texts: [[Output(model(x), 0)] for x in texts.values()],
        lambda translations: starmap(align_equal_words, translations),
    )
    return join_sentences([best[0].text for best in results])


@pytest.mark.parametrize(
    ("text", "expected_spans"),
    [
        ("Pay $19.99, or 1,250 € at 25°C.", ["$19.99", "1,250 €", "25°C"]),
        ("Take 2.5 mg on 2020-03-15 at -4", ["2.5 mg", "2020-03-15", "-4"]),
        ("See https://a.org/x_(y)?z=1. Or (www.a.cn).", ["https://a.org/x_(y)?z=1", "www.a.cn"]),
        ("请访问https://a.org/b了解", ["请访问https://a.org/b了解"]),
        ("Mail a.b@c.org in /usr/bin and/or", ["a.b@c.org", "/usr/bin"]),
        ("%s%d got %(n)d, %1$s and {{a}} or ${b}", ["%s%d", "%(n)d", "%1$s", "{{a}}", "${b}"]),
        ("A {n, plural, one {# x} other {# y}} b", ["{n, plural, one {# x} other {# y}}"]),
        ("50% done, a < b and c > d", ["50%"]),
        ('<a href="x. Y">Go</a><br/> &amp; on', ['<a href="x. Y">', "</a>", "<br/>", "&amp;"]),
        ("user_id has H1N1 or COVID-19", ["user_id", "H1N1", "COVID-19"]),
        ("Zoë and 王芳 👨‍👩‍👧 don’t “go”", ["Zoë", "王芳", "👨‍👩‍👧"]),
    ],
)
def test_spans_are_detected(text, expected_spans):
    spans = [span for sentence in parse_line(text) for span in sentence.spans]
    assert [span.text for span in spans if span.kind != Kind.TEXT] == expected_spans


@pytest.mark.parametrize(
    ("number", "following_text", "output", "expected"),
    [
        ("47", "", "4 147 47,5 47", ["47"]),
        ("2.5", " mg", "25 or 2,5", ["2,5"]),
        ("1,250", "", "1.250 or 1 250 or 1250 or 1,25", ["1.250", "1 250", "1250"]),
        ("2020-03-15", "", "15.03.2020 2020年3月15日", ["15.03.2020", "2020年3月15"]),
        ("1.5", " billion", "15万 15亿", ["15"]),
        ("3", " pm", "um 15 Uhr", ["15"]),
        ("42", "", "٤٢", ["٤٢"]),
    ],
)
def test_number_is_found_in_another_format(number, following_text, output, expected):
    assert [output[slice(*x)] for x in find_number(number, following_text, output)] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("the <b>big <i>red</i></b> dog", "dog <b><i>red</i> big</b> the"),
        ("<p>Zoë runs</p>", "<p>runs Zoë</p>"),
        ("the dog 🙂", "dog the 🙂"),
        ("Hello <name> there", "there <name> Hello"),
        ("THE DOG RUNS %s", "%s RUNS DOG THE"),
        ("4071-5589 {x} 😀", "4071-5589 {x} 😀"),
    ],
)
def test_spans_follow_their_words(text, expected):
    assert translate(text, lambda source: " ".join(source.split()[::-1])) == expected


def test_lost_number_is_retried_with_a_proxy_and_localized():
    def model(source):
        return source.replace("19.99", "4")

    policy = replace(POLICY, separators={".": ","})
    assert translate("pay 19.99 for 1.2.3", model, policy) == "pay 19,99 for 1.2.3"
    assert translate("pay 19.99", lambda _: "zahle 4 Euro") == "zahle 19.99 Euro"


def test_a_retry_never_translates_the_same_text_again():
    sources = []

    def model(source):
        sources.append(source)
        return "der Hund"

    output = translate("the dog www.a.cn", model, replace(POLICY, word_proxies=["Anna", "Ben"]))
    assert "www.a.cn" in output
    assert sources == ["the dog Anna", "the dog Ben"]


def test_small_number_written_as_a_word_is_replaced_without_a_retry():
    sources = []

    def model(texts):
        sources.extend(texts.values())
        return [[Output("Zwei Hunde", 0)]]

    weights = np.array([[1, 0, 0, 0, 0]] * len("Zwei") + [[0, 1, 1, 1, 1]] * len("Hunde"))
    ((output,),) = translate_protected(
        parse_line("2 dogs"), POLICY, Vocabulary(TOKENIZER), model, lambda _: iter([weights])
    )
    assert (output.text, sources) == ("2 Hunde", ["2 dogs"])


@pytest.mark.parametrize("source", ["the dog {x} runs.", 'the dog {x} "runs."'])
def test_inserted_span_directly_precedes_the_final_punctuation(source):
    assert translate(source, lambda _: "the dog.") == "the dog {x}."


def test_inserted_numbers_do_not_merge():
    assert re.findall(r"\d+", translate("see 31|47 now", lambda _: ".")) == ["31", "47"]
    assert "2012–03–01T08:00" in translate("at 2012–03–01T08:00 now", lambda _: "um")


def test_glossary_enforces_the_longest_term_and_accepts_inflection():
    glossary = {"dog": "Köter", "Hot dog": "Wurst : Hotdog", "WHO": "OMS", "runs": "laufe"}
    output = translate(
        "who runs a hot dog Dog", lambda x: x.replace("runs", "laufen"), POLICY, glossary
    )
    assert output == "who laufen a Wurst Köter"


@pytest.mark.parametrize(
    "policy", [POLICY, SpanPolicy(writes_tags=True, word_proxies=[], number_proxies=[])]
)
def test_every_span_occurs_once_and_tags_are_nested_for_any_model(policy):
    rng = random.Random(0)
    spans = [
        "4711",
        "2.5",
        "{name}",
        "%s",
        "https://a.org/b",
        "北京",
        "🙂",
        "a_b",
        "<br/>",
        "&lt;",
    ]

    def build_words(unused_spans, depth):
        words = []
        for _ in range(rng.randint(0, 4)):
            if rng.random() < 0.3 and depth < 3:
                tag = rng.choice("biu")
                words.append(f"<{tag}>{build_words(unused_spans, depth + 1)}</{tag}>")
            elif rng.random() < 0.4 and unused_spans:
                words.append(unused_spans.pop())
            else:
                words.append(rng.choice(["the", "dog", "runs. The", "dog,"]))
        return " ".join(words)

    def model(source):
        if rng.random() < 0.2:
            return source
        words = [*source.split(), "x", "<b>", "</i", "{y}", "&", "."]
        return " ".join(rng.choices(words, k=rng.randint(1, len(words))))

    for _ in range(300):
        source = " ".join(f"the {build_words(rng.sample(spans, len(spans)), 0)}".split())
        output = translate(source, model, policy)
        for span in (*spans, "<b>", "</b>", "<i>", "</u>"):
            if span in source:
                assert output.count(span) == source.count(span), (source, output)
        if "<" in source:
            etree.fromstring(f"<line>{output}</line>")


def test_policy_follows_the_corpus():
    def learn(source, target):
        pairs = [(source.format(n), target.format(n)) for n in range(20, 40)]
        return learn_policy(pairs, TOKENIZER, SpanPolicy())

    policy = learn("pay 1,{0}0.5 <b>now</b>", "zahle 1.{0}0,5 <b>jetzt</b>")
    assert policy.separators == {",": ".", ".": ","}
    assert policy.writes_tags and not policy.translated_kinds
    assert learn("in Straßen {}", "in twenty streets").translated_kinds == ["name", "number"]
    assert "number" in learn("{0} 50", "50 {0}").translated_kinds
    assert learn("jump {}", "{}" + " the" * 5).repeats_tokens
