"""Batches of tokenised pairs, and the lexicon that is built from them."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from heedful.tasks.translation.data.batches import TokenPairs
from heedful.tasks.translation.data.config import TokensConfig
from heedful.tasks.translation.data.corpus import Corpus
from heedful.tasks.translation.data.lexicon import build_lexicon
from heedful.transformer.translator import END, PAD, START


def build_reversal_pairs():
    config = TokensConfig(pairs=300, held_out=5, vocabulary_size=60)
    corpus = Corpus.read(config)
    return TokenPairs(corpus, "train", corpus.train_tokenizer(config), 250)


@given(st.integers(1, 400), st.booleans(), st.integers(0, 99))
def test_each_epoch_has_every_pair_once_within_the_budget(size, by_tokens, seed):
    pairs = build_reversal_pairs()
    pairs.batch_size, pairs.batch_tokens = None if by_tokens else size, size
    batches = pairs.make_batches(np.random.default_rng(seed))
    assert sorted(np.concatenate(batches)) == list(range(300))
    assert len(batches) == len(pairs.make_batches(None))
    assert all(
        len(b) == 1 or (pairs.count_targets(b) if by_tokens else len(b)) <= size for b in batches
    )
    batch = pairs.collate(batches[0])
    source, inputs, labels = (
        batch.source_layout.pad(batch.source),
        *map(batch.layout.pad, (batch.inputs, batch.labels)),
    )
    words = source[0][source[0] > END].flip(0).tolist()
    assert inputs[0].tolist()[: len(words) + 1] == [START, *words]
    assert labels[0].tolist()[: len(words) + 1] == [*words, END]
    assert (batch.labels != PAD).sum() == pairs.count_targets(batches[0])


def test_lexicon_aligns_each_token_with_its_translation():
    assert build_lexicon(build_reversal_pairs(), 60)["aligned_tokens"][
        END + 1 :, 0
    ].tolist() == list(range(END + 1, 60))


def test_lexicon_has_no_translations_for_a_token_that_occurs_once():
    config = TokensConfig(pairs=20, held_out=5, vocabulary_size=200)
    corpus = Corpus.read(config)
    pairs = TokenPairs(corpus, "train", corpus.train_tokenizer(config), 250)
    counts = np.bincount(pairs.source.tokens, minlength=200)
    has_translations = (build_lexicon(pairs, 200)["aligned_tokens"][:, :-1] != PAD).any(1)
    assert 1 in counts and has_translations.tolist() == (counts > 1).tolist()
