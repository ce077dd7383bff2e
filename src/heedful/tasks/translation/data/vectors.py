"""Read word vectors in the text format of word2vec or GloVe: one word and vector per line."""

import numpy as np

from heedful.data.text.lines import read_lines
from heedful.data.text.tokenizer import SPACE, SPECIAL_PIECES, Tokenizer
from heedful.errors import UserError


def read_vectors(path: str, tokenizer: Tokenizer) -> dict[int, np.ndarray]:
    """Return the vector of each token that has one, by exact match or else in lower case."""
    words = [piece.removeprefix(SPACE) for piece in tokenizer.pieces(range(len(tokenizer)))]
    vocabulary = {*words, *map(str.lower, words)} - {"", *SPECIAL_PIECES}
    vectors: dict[str, np.ndarray] = {}
    width = None
    for line_number, line in enumerate(read_lines(path), 1):
        cells = line.split(maxsplit=1)
        if len(cells) < 2 or (line_number == 1 and all(cell.strip().isdigit() for cell in cells)):
            continue  # word2vec's header: the word count and the dimension
        if width and (cells[0] not in vocabulary or cells[0] in vectors):
            continue
        values = cells[1].split()
        width = width or len(values)
        if len(values) > width and not values[0].lstrip("-+")[:1].isdigit():
            continue  # a phrase that starts with this word
        try:
            vector = np.array(values, dtype=np.float32).reshape(width)
            vectors[cells[0]] = np.asarray_chkfinite(vector)
        except ValueError as error:
            raise UserError(
                f"Line {line_number} of {path} is not a word and {width} numbers. "
                "model.vectors takes the text format of word2vec or GloVe."
            ) from error
    by_token = {
        i: vectors.get(w, vectors.get(w.lower())) for i, w in enumerate(words) if w in vocabulary
    }
    if not any(vector is not None for vector in by_token.values()):
        raise UserError(f"{path} has a vector for none of the vocabulary's words.")
    return {token: vector for token, vector in by_token.items() if vector is not None}
