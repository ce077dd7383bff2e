"""Read the series that a config names."""

from dataclasses import fields
from pathlib import Path

from heedful.data.downloads import hash_file
from heedful.data.tables import Table, TableOptions, read_table
from heedful.tasks.forecasting.data import ett, sines
from heedful.tasks.forecasting.data.config import EttConfig, SeriesConfig, SineConfig, TableConfig

TABLE_OPTION_NAMES = {field.name for field in fields(TableOptions)}


def read(config: SeriesConfig) -> tuple[Table, dict[str, str]]:
    """Return the series of `config`, each from its first value, and the hash of their file."""
    if isinstance(config, SineConfig):
        return sines.generate_sine_table(config), {}
    if isinstance(config, EttConfig):
        path = ett.fetch_ett_file(config.name)
        table = read_table(path, TableOptions(target=list(ett.COLUMNS)))
        row_count = ett.TOTAL_DAYS * table.season
        table.series = [series.select_steps(0, row_count) for series in table.series]
    else:
        assert isinstance(config, TableConfig) and config.file
        path = Path(config.file)
        table = read_table(path, TableOptions(**config.model_dump(include=TABLE_OPTION_NAMES)))
        table.series = [series.from_first_value() for series in table.series]
    return table, {"data.file": hash_file(path)}
