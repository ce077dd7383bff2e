"""Choose where tags and symbols go in a translation, from a word alignment.

The result is well nested by construction: each pair of tags is placed inside its parent's range
of words, and outside those of its siblings.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from heedful.tasks.translation.spans.detection import MAX_TAG_DEPTH


@dataclass
class MarkerPlacer:
    """Places markers, which are identified by their index in the sentence's spans."""

    offsets: Sequence[int]  # the source offset at which each span starts, and the source length
    pairs: Mapping[int, int]  # from an opening tag to its closing tag
    # The share of each output word's alignment that falls between two source offsets: [words].
    get_shares: Callable[[int, int], np.ndarray]

    def assign_positions(
        self, markers: list[int], source: range, words: range, depth: int = 0
    ) -> list[tuple[int, int]]:
        """Return (index of the following word, marker) for `markers`, in output order.

        `markers` lie in the range `source` of offsets, which the range `words` translates.
        """
        children: dict[int, list[int]] = {}  # the markers inside each outermost pair
        singles, position = [], 0
        while position < len(markers):
            marker = markers[position]
            if marker in self.pairs and depth < MAX_TAG_DEPTH:
                stop = markers.index(self.pairs[marker], position)
                children[marker], position = markers[position + 1 : stop], stop
            else:
                singles.append(marker)
            position += 1

        is_free = np.ones(len(words), bool)
        is_free_boundary = np.ones(len(words) + 1, bool)
        groups = []
        for marker in sorted(children, key=lambda x: -len(self._get_content(x))):
            content = self._get_content(marker)
            if content == source and is_free.all():
                start, stop = 0, len(words)
            elif content and is_free.any():
                start, stop = self._find_range(content, words, is_free)
            else:
                start = stop = self._find_boundary(content.start, source, words, is_free_boundary)
            is_free[start:stop], is_free_boundary[start + 1 : stop] = False, False
            inner_words = range(words.start + start, words.start + stop)
            inner = self.assign_positions(children[marker], content, inner_words, depth + 1)
            groups.append(
                [(inner_words.start, marker), *inner, (inner_words.stop, self.pairs[marker])]
            )
        # Single markers keep their order, since one may close a tag of an earlier sentence.
        boundaries = sorted(
            self._find_boundary(self.offsets[x], source, words, is_free_boundary) for x in singles
        )
        groups += [[(words.start + x, y)] for x, y in zip(boundaries, singles, strict=True)]
        groups.sort(key=lambda group: (group[0][0], group[-1][0], group[0][1]))
        return [placement for group in groups for placement in group]

    def _get_content(self, opening_tag: int) -> range:
        return range(self.offsets[opening_tag + 1], self.offsets[self.pairs[opening_tag]])

    def _find_range(self, content: range, words: range, is_free: np.ndarray) -> tuple[int, int]:
        """Return the run of free words that best translates the source range `content`."""
        shares = self.get_shares(content.start, content.stop)[words.start : words.stop]
        gains = np.where(is_free, shares - 0.5 * shares[is_free].max() + 1e-6, -1e6)
        totals = np.concatenate([[0], gains.cumsum()])
        stop = 1 + int((totals[1:] - np.minimum.accumulate(totals[:-1])).argmax())
        return int(totals[:stop].argmin()), stop

    def _find_boundary(self, offset: int, source: range, words: range, is_free: np.ndarray) -> int:
        """Return the boundary that best separates the translations of both sides of `offset`."""
        if offset <= source.start or offset >= source.stop:
            return 0 if offset <= source.start else len(words)
        gains = self.get_shares(source.start, offset) - self.get_shares(offset, source.stop)
        totals = np.concatenate([[0], gains[words.start : words.stop].cumsum()])
        return int(np.where(is_free, totals, -np.inf).argmax())
