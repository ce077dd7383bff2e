"""Runs the notebooks and stores their outputs: make notebooks

With arguments, it runs only those notebooks. A Chinese edition, NAME.zh.ipynb, is not run: it takes
the code cells and the outputs of NAME.ipynb.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient

NOTEBOOK_DIRECTORY = Path(__file__).parents[1] / "notebooks"
CELL_TIMEOUT_SECONDS = 900


def execute_notebook(path: Path) -> nbformat.NotebookNode:
    """Run the notebook in an empty directory. Return it, with relative paths in its outputs."""
    notebook = nbformat.read(path, as_version=4)
    with TemporaryDirectory() as directory:
        client = NotebookClient(
            notebook, timeout=CELL_TIMEOUT_SECONDS, record_timing=False, coalesce_streams=True
        )
        client.execute(cwd=directory)
        prefix = f"{Path(directory).resolve()}{os.sep}"
    return nbformat.reads(nbformat.writes(notebook).replace(prefix, ""), as_version=4)


def copy_code_cells(source: nbformat.NotebookNode, path: Path) -> None:
    """Replace the code cells of the notebook at `path` with those of `source`."""
    notebook = nbformat.read(path, as_version=4)
    indices = [index for index, cell in enumerate(notebook.cells) if cell.cell_type == "code"]
    code_cells = [cell for cell in source.cells if cell.cell_type == "code"]
    for index, cell in zip(indices, code_cells, strict=True):
        notebook.cells[index] = cell
    nbformat.write(notebook, path)


def main() -> None:
    paths = [Path(argument) for argument in sys.argv[1:]] or NOTEBOOK_DIRECTORY.glob("*.ipynb")
    for path in sorted(path for path in paths if ".zh" not in path.suffixes):
        print(path.name, flush=True)
        notebook = execute_notebook(path)
        nbformat.write(notebook, path)
        if (chinese_path := path.with_suffix(".zh.ipynb")).exists():
            copy_code_cells(notebook, chinese_path)


if __name__ == "__main__":
    main()
