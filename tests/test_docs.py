"""The manual: its examples run, its links resolve, and its generated parts are current."""

import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

import heedful
from heedful.config.base import BaseConfig
from heedful.config.names import flatten
from heedful.config.schema import KINDS, Config, get_defaults
from heedful.tasks.translation.data.generated import spell_chinese, spell_english

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
BLOCK = re.compile(r"^```(console|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
FAST_PAGES = {"README.md"}
SHORT = ["trainer.max_steps=2", "threads=1", "trainer.accelerator=cpu"]


def shorten_training(arguments):
    generated = not any(re.match("experiment=(?!numbers|reverse|mine|study)", x) for x in arguments)
    arguments = ["seed=0" if x == "seed=0,1,2" else x for x in arguments]
    return [*arguments, *SHORT, *["data.pairs=64", "data.held_out=8"] * generated]


@pytest.fixture
def example_files(tmp_path):
    shutil.copytree(ROOT / "docs/examples", tmp_path, dirs_exist_ok=True)
    sides = [spell_english(n) for n in range(90, 130)], [spell_chinese(n) for n in range(90, 130)]
    rows = map("\t".join, zip(*sides, strict=True))
    for name, lines in (("english.txt", sides[0]), ("chinese.txt", sides[1]), ("pairs.tsv", rows)):
        Path(name).write_text("\n".join(lines), encoding="utf-8")
    Path("glove.txt").write_text("one 1 2 3 4 5 6 7 8\n")
    shutil.copy("sales.csv", "newer.csv")
    shutil.copytree(ROOT / "docs/examples", "docs/examples")  # as the README names them


@pytest.mark.usefixtures("example_files")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[] if page.name in FAST_PAGES else pytest.mark.slow)
        for page in PAGES
        if BLOCK.search(page.read_text(encoding="utf-8"))
    ],
)
def test_page_commands_succeed(page, cli, monkeypatch):
    for name in ("train", "sweep"):
        real = getattr(heedful, name)
        monkeypatch.setattr(
            heedful, name, lambda *x, real=real, **k: real(*shorten_training(x), **k), False
        )
    names = {}
    for kind, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if kind == "python":
            exec(text, names)
        for line in re.findall(r"^\$ (.*heedful .*)", text, re.MULTILINE):
            piped, _, command = line.rpartition("| ")
            _, *arguments = shlex.split(command, comments=True)
            stdin = " ".join(shlex.split(piped)[1:]).encode()
            status, _, err = cli(
                *shorten_training(arguments) if arguments[0] == "train" else arguments, stdin=stdin
            )
            assert status == 0, f"{line}\n{err}"


def list_anchors(page):
    text = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)
    titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    return [re.sub(r"[^\w-]", "", title.lower().replace(" ", "-")) for title in titles]


def test_link_targets_exist():
    broken_links = []
    for page in PAGES:
        for path, anchor in re.findall(
            r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")
        ):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {path}#{anchor}")
    assert broken_links == []


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "scripts/generate_reference.py"))


def test_reference_is_current(generator):
    pages = generator["render_pages"]()
    stale_pages = [path.name for path, text in pages.items() if path.read_text("utf-8") != text]
    assert stale_pages == [], "run `make reference`"


def test_reference_refuses_a_key_without_a_docstring(generator):
    class Undocumented(BaseConfig):
        size: int = 1

    with pytest.raises(LookupError, match=r"Undocumented\.size has no docstring"):
        list(generator["build_key_rows"](Undocumented, "group."))


def test_reference_lists_every_key():
    expected = dict(flatten(get_defaults(Config)))
    for group, kinds in KINDS.items():
        for schema in kinds.values():
            expected |= flatten(get_defaults(schema), f"{group}.")
    text = (ROOT / "docs/reference/config.md").read_text("utf-8")
    listed_keys = set(re.findall(r"^\| `(.+?)`", text, re.MULTILINE))
    assert expected.keys() - listed_keys == {"model.kind", "data.kind"}  # the section titles


def read_code_cells(notebook):
    cells = json.loads(notebook.read_text("utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def test_chinese_notebook_has_the_same_code():
    english, chinese = (
        [cell["source"] for cell in read_code_cells(ROOT / f"notebooks/1_one_sentence{x}.ipynb")]
        for x in ("", ".zh")
    )
    assert chinese == english


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.name)
def test_notebook_is_stored_with_its_outputs(notebook):
    cells = read_code_cells(notebook)
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert "error" not in [output["output_type"] for output in outputs]
