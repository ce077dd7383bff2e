"""The wheel's contents. Its packages are listed by hand, because `conf/` lies outside `src/`."""

import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_package_and_data_file_is_listed():
    options = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    source = ROOT / "src"
    packages = {".".join(x.parent.relative_to(source).parts) for x in source.rglob("__init__.py")}
    assert set(options["packages"]) == packages | {"heedful.conf"}
    listed_files = {
        path
        for package, patterns in options["package-data"].items()
        for pattern in patterns
        for path in source.joinpath(*package.split(".")).glob(pattern)
    }
    data_files = {x for x in (source / "heedful").rglob("*.*") if x.suffix not in (".py", ".pyc")}
    assert data_files == listed_files
