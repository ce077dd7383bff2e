"""Find the header among the titles, export details, group names and units above the data."""

import re
from collections import Counter
from itertools import pairwise
from typing import Any

from heedful.data.tables.cells import CellType, classify_cell, format_label, normalize_name

SAMPLE_ROWS = 200
UNIT = re.compile(r"[(\[].*[)\]]|units?|单位|.*yyyy.*|[%$€£¥°].{0,2}|k?[gmw]h?|pcs", re.IGNORECASE)


def find_header(rows: list[list[Any]], option_names: list[Any]) -> tuple[int | None, int]:
    """Return the indices of the header (None without one) and of the first data row.

    A row that contains `option_names`, the columns that the user named, is preferred.
    """
    types = [[classify_cell(cell) for cell in row] for row in rows]
    nonblank = [index for index, row in enumerate(types) if set(row) != {"blank"}]
    if not nonblank:
        return None, 0
    # The lower half gives the type of each column, for any length of preamble.
    lower_half = [types[index] for index in nonblank[len(nonblank) // 2 :]]
    column_types = [get_modal_type(column) for column in zip(*lower_half, strict=True)]
    if "date" not in column_types and "number" not in column_types:
        return nonblank[0], nonblank[0] + 1
    anchor = column_types.index("date" if "date" in column_types else "number")
    expected_names = {normalize_name(name) for name in option_names}
    expected_names = {name for name in expected_names if not name.isdigit() and name != "none"}

    def count_expected_names(index: int) -> int:
        return len(expected_names & set(map(normalize_name, rows[index])))

    def is_marked_header(index: int) -> bool:
        return is_numbered_header(rows[index]) or count_expected_names(index) > 0

    def get_names(index: int) -> set[str]:
        """Return the cells of a row that can be names: those of another type than their column."""
        cells = zip(rows[index], types[index], column_types, strict=True)
        names = {
            format_label(cell)
            for cell, actual, typical in cells
            if actual not in ("blank", typical)
        }
        has_unnamed_index = names and types[index][anchor] == "blank" and index == nonblank[0]
        if is_marked_header(index) or has_unnamed_index:
            return {format_label(cell) for cell in rows[index]}
        return {name for name in names if not UNIT.fullmatch(name)}

    def score_header(index: int) -> tuple[int, int, int]:
        distinct_count = len({format_label(cell) for cell in rows[index]} - {""})
        return count_expected_names(index), len(get_names(index)) + distinct_count, index

    is_data = [
        types[i][anchor] == column_types[anchor] and not is_marked_header(i) for i in nonblank
    ]
    data_start = next(
        (index for n, index in enumerate(nonblank) if all(is_data[n : n + 3])),
        nonblank[is_data.index(True) if any(is_data) else -1],
    )
    # A complete row with no blank line below it is data, even if an invalid cell follows.
    for index in reversed(range(data_start)):
        if index not in nonblank:
            break
        if types[index] == column_types and not is_marked_header(index):
            data_start = index

    width = sum(cell_type != "blank" for cell_type in column_types)
    preamble = [index for index in nonblank if index < data_start]
    candidates = [
        index
        for index in preamble
        if 2 * sum(bool(format_label(cell)) for cell in rows[index]) >= width and get_names(index)
    ]
    # pandas writes an unnamed series with the header ",0".
    candidates += [i for i in preamble[:1] if list(map(format_label, rows[i][:2])) == ["", "0"]]
    header = max(candidates, key=score_header, default=None)
    if header is None:
        titles = [index for index in preamble if "number" not in types[index]]
        return None, titles[-1] + 1 if titles else 0
    start = header + 1
    while width > 1 and start < data_start and is_subheader(types[start], column_types):
        start += 1
    return header, start


def is_subheader(row_types: list[CellType], column_types: list[CellType]) -> bool:
    """Whether a row holds units or secondary names, as opposed to data with empty cells."""
    pairs = list(zip(row_types, column_types, strict=True))
    if "date" in row_types or ("number", "number") in pairs:
        return False
    return "text" not in row_types or any(
        actual not in (typical, "blank") for actual, typical in pairs
    )


def get_modal_type(types: tuple[CellType, ...]) -> CellType:
    counts = Counter(cell_type for cell_type in types if cell_type != "blank")
    return counts.most_common(1)[0][0] if counts else "blank"


def is_numbered_header(row: list[Any]) -> bool:
    """Whether the numbers in `row` are column names, such as 0, 1, 2 or evenly spaced years."""
    labels = [format_label(cell) for cell in row if classify_cell(cell) in ("number", "date")]
    if len(labels) < 3 or not all(re.fullmatch(r"\d{1,4}", label) for label in labels):
        return False
    numbers = list(map(int, labels))
    increments = {second - first for first, second in pairwise(numbers)}
    if 1800 < numbers[0] < 2100:
        return increments in ({1}, {-1}, {5}, {10})
    return increments == {1} and (numbers[0] == 0 or len(numbers) > 5)


def name_columns(cells: list[Any]) -> list[str]:
    """Return unique column names: an empty name becomes its index, and a duplicate gains it."""
    labels = [format_label(cell) for cell in cells]
    names = [label or str(index) for index, label in enumerate(labels)]
    label_counts, name_counts = Counter(labels), Counter(names)
    return [
        f"{name} ({index})" if (label_counts if labels[index] else name_counts)[name] > 1 else name
        for index, name in enumerate(names)
    ]
