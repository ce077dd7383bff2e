"""Splitting text into sentences."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from heedful.data.text.segmentation import join_sentences, split_sentences
from heedful.data.text.tokenizer import normalize_text


@pytest.mark.parametrize(
    "text",
    [
        '"Why?" he asked.|Nobody knew, etc. and so on.',
        '"Why?" Tom asked.|"Because."|He left.',
        "Il dit : « Bonjour ! »|Elle rit.",
        "Er ging.|»Hallo«, sagte sie.",
        "Er kam am 3. Mai, z. B. mit Dr. Maier.|Sie blieb.",
        "it rains .|a sign says &quot; go home . &quot;",
        'He left.|She said " go . "',
        "it rains.|then I go.",
        "He is 25.|Tom is 3.5 years older.|So am I.|We met J. K. Rowling.",
        "A U.S. Navy ship is in St. Louis.|It left the U.S.|The end.",
        "See Fig. 3 and No. 5 at example.com.|He said no.|Tom left.",
        "1. Open the file.|2. Click <b>Save.</b>|Close it.",
        "Wait . . .|What?",
        "我用 Python。|iPhone 很贵。",
        "राम आम खरीदता है।|डॉ. मोहन दूध बेचता है।",
        "كيف حالك؟|أنا بخير.",
        "وہ گیا۔|میں آیا۔",
        "ខ្ញុំទិញបាយ។|ខ្ញុំលក់ត្រី។",
        "သူလာတယ်၊ စားတယ်။|သူပြန်တယ်။",
        "ང་འགྲོ།|ཁོ་ཡོང་།",
        "ሰላም ነው።|ደህና ነኝ።",
        "Τι κάνεις;|Καλά.",
        "그는 갔다.|나는 왔다.",
    ],
)
def test_spaced_sentences_are_split_at_their_ends(text):
    assert split_sentences(text.replace("|", " ")) == text.split("|")


@pytest.mark.parametrize(
    "text",
    [
        "他跑了。|真的！|“好。”|她笑了。",
        "“住手！”他说。|我停了。",
        "你好!|我是汤姆。",
        "「行く。」と彼は言った。|雨だ。",
    ],
)
def test_unspaced_sentences_are_split_and_joined(text):
    assert split_sentences(text.replace("|", "")) == text.split("|")
    assert join_sentences(["他跑了。", "“好。”", "她笑了。"]) == "他跑了。“好。”她笑了。"


def test_sentences_of_other_scripts_are_joined_with_spaces():
    assert join_sentences(["Hi.", "", "สวัสดี", "ครับ"]) == "Hi. สวัสดี ครับ"


@given(st.text('Ab1 .!?"”。好।', max_size=40).map(normalize_text))
def test_splitting_removes_only_spaces(text):
    sentences = split_sentences(text)
    assert "".join(sentences).replace(" ", "") == text.replace(" ", "")
    assert len(sentences) == 1 or all(any(map(str.isalnum, x)) for x in sentences)
