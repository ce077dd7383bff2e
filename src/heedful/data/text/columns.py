"""Find the header of a table of sentences, and select its source and target columns."""

import re
from collections.abc import Sequence
from itertools import pairwise

from heedful.data.text.column_names import parse_language, parse_role
from heedful.errors import UserError

Columns = Sequence[int | str] | None  # the value of data.columns

_MAX_TITLE_ROWS = 5
_IDENTIFIER = re.compile(r"[!-~]*\d[!-~]*")  # such as 17, doc17 or a UUID
_IDENTIFIER_NAME = re.compile(r"(.*[ _.])?(id|idx|index|key|no\.?|序号|编号)|#|unnamed.*|")
_SENTENCE_END = re.compile(r"[.!?。！？]\W*$")


def find_header(rows: list[list[str]], columns: Columns, has_header: bool | None) -> int | None:
    """Return the index of the header in `rows`, or None. Rows above a header are titles."""
    if has_header is False:
        return None
    indices = [index for index, row in enumerate(rows) if _count_filled(row) >= 2]
    requested_names = {name.strip().casefold() for name in columns or () if isinstance(name, str)}
    for index in indices[:_MAX_TITLE_ROWS]:
        row = [cell.strip() for cell in rows[index]]
        body = [rows[i] for i in indices if i > index and len(rows[i]) == len(row)]
        if requested_names:
            if requested_names <= {cell.casefold() for cell in row}:
                return index
        elif _is_header(row, body):
            return index
        elif _count_filled(row) >= _count_filled(rows[indices[len(indices) // 2]]):
            break  # as wide as the data, so not a title
    return indices[0] if has_header or requested_names else None


def _count_filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_header(row: list[str], body: list[list[str]]) -> bool:
    """Return whether `row` names the columns of `body`, and so is not a pair of short texts."""
    last_row = {cell.strip() for cell in body[-1]} if body else set()
    names = [cell for cell in row if cell not in last_row]  # excludes columns of language codes
    if any(len(name.split()) > 4 or name.endswith((*"!?。！？",)) for name in names):
        return False
    # Two names with one meaning, such as `English` and `Anglais`, are a translation pair.
    roles = [parse_role(name) for name in names]
    meanings = {role or parse_language(name) for name, role in zip(names, roles, strict=True)}
    if len(meanings - {None}) >= 2 or roles.count("text") >= 2:
        return True
    if len(body) < 3 or any(_SENTENCE_END.search(name) and " " in name for name in names):
        return False
    body_columns = list(zip(*body, strict=True))
    if any(
        _IDENTIFIER_NAME.fullmatch(name.casefold()) and _contains_identifiers(cells)
        for name, cells in zip(row, body_columns, strict=True)
    ):
        return True
    # Single words above a long column of sentences.
    return (
        len(body) >= 20
        and all(re.fullmatch(r"\w*", name, re.ASCII) for name in row)
        and any(all(len(cell.split()) >= 3 for cell in cells) for cells in body_columns)
    )


def _contains_identifiers(cells: Sequence[str]) -> bool:
    return all(_IDENTIFIER.fullmatch(cell.strip()) for cell in cells)


def _contains_text(cells: Sequence[str]) -> bool:
    """Return False for a column of numbers, identifiers, or a few labels such as `en`."""
    cells = [cell.strip() for cell in cells if cell.strip()]
    text_count = sum(any(map(str.isalpha, c)) and not _IDENTIFIER.fullmatch(c) for c in cells)
    distinct = set(cells)
    is_label = (len(cells) >= 3 and len(distinct) == 1) or (
        10 * len(distinct) <= len(cells) and not any(" " in cell for cell in distinct)
    )
    return 2 * text_count > len(cells) and not is_label


def _is_row_identifier(name: str | None, cells: Sequence[str], other_cells: Sequence[str]) -> bool:
    """Return whether `cells` identify the rows. Other numbers can be sources: `12`, `twelve`."""
    if name is not None and _IDENTIFIER_NAME.fullmatch(name.strip().casefold()):
        return not _contains_text(cells) or not any(" " in cell.strip() for cell in cells)
    cells = [cell for cell in cells if cell.strip()]
    if len(cells) < 3 or not _contains_identifiers(cells):
        return False
    is_increasing = all((len(a), a) < (len(b), b) for a, b in pairwise(cells))
    sentence_count = sum(bool(_SENTENCE_END.search(cell[-9:])) for cell in other_cells)
    return is_increasing and 2 * sentence_count > len(cells)


def select_columns(
    path: str, columns: Columns, names: list[str], rows: list[list[str]]
) -> tuple[int, int]:
    """Return the indices of the source and target columns.

    Args:
        path: The file, for error messages.
        columns: The user's choice, or None to infer one.
        names: The header, or an empty list.
        rows: A sample of data rows, all of one length.
    """
    column_count = len(names) or len(rows[0])
    if columns:
        indices = [_find_column(column, names) for column in columns]
        candidates = [[index for index in indices if 0 <= index < column_count]]
    else:
        cells = [[row[i] for row in rows if i < len(row)] for i in range(column_count)]
        candidates = _list_candidates(names, cells)
    for candidate in candidates:
        if len(set(candidate[:2])) == 2:
            return candidate[0], candidate[1]
    available = ", ".join(names) if names else f"0 to {column_count - 1}"
    description = list(columns) if columns else "of text"
    raise UserError(
        f"{path} has no two columns {description}. A corpus needs a source and a target: "
        f"select them with data.columns=[A,B], from: {available}."
    )


def _find_column(column: int | str, names: list[str]) -> int:
    """Return the index of `column`, or -1. `en` also matches `translation.en` and `en-US`."""
    if isinstance(column, int):
        return column
    for pattern in (r"(.*\.)?{}", r"(.*\.)?{}[-_]\w+"):
        for index, name in enumerate(names):
            if re.fullmatch(pattern.format(re.escape(column.strip())), name.strip(), re.IGNORECASE):
                return index
    return -1


def _list_candidates(names: list[str], cells: list[list[str]]) -> list[list[int]]:
    """Return possible selections in order of preference: by role, by language, by content."""
    all_indices = list(range(len(cells)))
    identifiers = {
        index
        for index in all_indices
        if _is_row_identifier(names[index] if names else None, cells[index], cells[index - 1])
    }
    text_indices = [i for i in all_indices if _contains_text(cells[i]) or not cells[i]]
    text_indices = [i for i in text_indices if i not in identifiers]
    roles = dict(enumerate(map(parse_role, names)))

    def select_by_role(indices: list[int]) -> list[int]:
        sources, targets = ([i for i in indices if roles.get(i) == r] for r in ("source", "target"))
        return sources[:1] + targets[:1]

    languages = [index for index in text_indices if names and parse_language(names[index])]
    # A lone `target` column stays the target, even if it comes first.
    by_content = sorted(text_indices[:2], key=lambda index: roles.get(index) == "target")
    return [
        select_by_role(text_indices),
        languages,
        select_by_role(all_indices),
        by_content,
        all_indices if len(cells) == 2 and not identifiers else [],
    ]
