"""The ETT benchmark: two years of readings from power transformers (Zhou et al., 2021)."""

from pathlib import Path

from heedful.data.downloads import fetch

SOURCE = (
    "https://raw.githubusercontent.com/zhouhaoyi/ETDataset/"
    "1d16c8f4f943005d613b5bc962e9eeb06058cf07/ETT-small"
)
HASHES = {
    "ETTh1": "f18de3ad269cef59bb07b5438d79bb3042d3be49bdeecf01c1cd6d29695ee066",
    "ETTh2": "a3dc2c597b9218c7ce1cd55eb77b283fd459a1d09d753063f944967dd6b9218b",
    "ETTm1": "6ce1759b1a18e3328421d5d75fadcb316c449fcd7cec32820c8dafda71986c9e",
    "ETTm2": "db973ca252c6410a30d0469b13d696cf919648d0f3fd588c60f03fdbdbadd1fd",
}
COLUMNS = ("HUFL", "HULL", "MUFL", "MULL", "LUFL", "LULL", "OT")
# The published protocol uses the first 20 months of 30 days: 12 to train, 4 to validate, 4 to test.
TOTAL_DAYS, SPLIT_DAYS = 600, 120


def fetch_ett_file(name: str) -> Path:
    """Return the path of the data set `name`, and download it if it is not cached."""
    return fetch(f"ett/{name}.csv", f"{SOURCE}/{name}.csv", HASHES[name])
