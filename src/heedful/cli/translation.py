"""The commands for a translator: translate and export."""

import argparse
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

from heedful.cli.arguments import Commands, add_command, add_output
from heedful.cli.output import open_output
from heedful.errors import UserError
lazy from heedful.console import log
lazy from heedful.data.text.lines import open_bytes, stream_blocks
lazy from heedful.storage.hub import is_pretrained
lazy from heedful.storage.protection import check_output
lazy from heedful.tasks.loading import load_translator
lazy from heedful.tasks.translation.decoding_config import DecodingConfig
lazy from heedful.tasks.translation.documents import is_document
lazy from heedful.tasks.translation.export import export_ctranslate2
lazy from heedful.tasks.translation.spans.glossary import Glossary


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, translate, "translate lines of text, subtitles or a PO file")
    add = parser.add_argument
    add("file", nargs="?", metavar="FILE")
    add_output(parser)
    add("--encoding", default="utf-8", help="of the input (utf-8)")
    add("--device", default="cpu", choices=["cpu", "cuda", "mps"])
    add("--cuda-graphs", action="store_true", help="replay the decoder's step on a CUDA GPU")
    add("--glossary", metavar="TERMS", help="a table of source terms and required translations")
    add("--prefix", metavar="TEXT", help="selects a published model's target language")
    add(
        "--no-protect-spans",
        dest="protect_spans",
        action="store_false",
        help="do not enforce numbers, tags and placeholders",
    )
    add("--beam", type=int, metavar="N", help="5 by default; 1 is greedy")
    add("--length-penalty", type=float, metavar="A", help="rank by log-probability / length^A")
    add("--n-best", type=int, metavar="N", help="N lines for each: number, score, translation")
    add("--fast", action="store_true", help="score fewer tokens and hypotheses")
    add("--sample", action="store_true", help="draw each token at random")
    add("--temperature", type=float, metavar="T")
    add("--top-k", type=int, metavar="K")
    add("--top-p", type=float, metavar="P")
    add("--seed", type=int)
    add("--rounds", type=int, metavar="N", help="a parallel decoder's passes (4)")
    add("--length", type=int, metavar="N", help="a parallel decoder's output, in tokens")
    add("--length-scale", type=float, metavar="S", help="scales a parallel decoder's length")

    add = add_command(commands, export, "convert a translator for serving").add_argument
    add("--to", choices=["ctranslate2"], required=True)
    add("--output", type=Path, metavar="DIRECTORY", help="by default, RUN/ctranslate2")


def translate(args: argparse.Namespace) -> None:
    reads_stdin = args.file in (None, "-")
    inputs = [sys.stdin if reads_stdin else args.file, args.glossary]
    check_output(args.output, inputs=inputs, runs=[args.run])
    options = {field.name: getattr(args, field.name) for field in fields(DecodingConfig)}
    options = {key: value for key, value in options.items() if value is not None}
    if args.glossary:
        options["glossary"] = Glossary.load(args.glossary, args.encoding)
    model, decoding = (
        load_translator(args.run, args.trust).to(args.device),
        DecodingConfig(**options),
    )
    decoding.check(model.network.parallel, args.n_best)
    if is_pretrained(args.run) and model.metadata.prefix and args.prefix is None:
        log.info(f"Using the prefix {model.metadata.prefix!r}. --prefix selects another language.")
    if not reads_stdin and is_document(args.file):
        if args.n_best:
            raise UserError(f"--n-best applies to lines of text, not to the format of {args.file}.")
        with open_output(args.output) as file:
            file.write(model.translate_file(args.file, args.encoding, **options))
        return
    source: Any = sys.stdin.buffer if reads_stdin else open_bytes(args.file)
    name, line_count = "the input" if reads_stdin else args.file, 0
    with source, open_output(args.output) as file:
        for lines in stream_blocks(source, name, args.encoding, "--encoding "):
            for hypotheses in model.search(lines, decoding, args.n_best, line_count):
                line_count += 1
                for text, score in hypotheses:
                    prefix = f"{line_count}\t{score:.4f}\t" if args.n_best else ""
                    file.write(f"{prefix}{text}\n")
            file.flush()


def export(args: argparse.Namespace) -> None:
    model = load_translator(args.run, args.trust)
    default_directory = Path(args.to) if is_pretrained(args.run) else Path(args.run, args.to)
    print(export_ctranslate2(model, args.output or default_directory))
