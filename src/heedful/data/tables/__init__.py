"""Read time series from delimited text, Excel, Parquet and JSON files, and from data frames."""

from heedful.data.tables.reader import read_table
from heedful.data.tables.table import Covariate, Series, Table, TableOptions

__all__ = ["Covariate", "Series", "Table", "TableOptions", "read_table"]
