"""Decoding speed on Multi30k's test set, beside CTranslate2 and Hugging Face's `generate`.

python benchmarks/decoding.py [RUN] [--beams 1 5] [--sentences 1000] [--rounds 5]

RUN is a run of experiment=multi30k, which is trained if not given, or hf:google-t5/t5-small.
Times include tokenising. OMP_NUM_THREADS sets the threads of every contender.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from itertools import batched

import ctranslate2
import torch
import transformers
from harness import format_spread, make_scratch_path, print_hardware
from sacrebleu import corpus_bleu

import heedful
from heedful.data.text.lines import read_lines
from heedful.storage.hub import fetch_pretrained, is_pretrained
from heedful.tasks.translation.data.multi30k import fetch_multi30k_files
from heedful.tasks.translation.export import export_ctranslate2
from heedful.transformer.translator import END, PAD, START

PEER_BATCH_SIZE = 64
MAX_OUTPUT_LENGTH = 64  # or a peer would lose time on the few outputs that never end

type Contender = Callable[[], list[str] | None]

parser = argparse.ArgumentParser()
parser.add_argument("run", nargs="?")
parser.add_argument("--beams", type=int, nargs="+", default=[1, 5])
parser.add_argument("--sentences", type=int, default=1000)
parser.add_argument("--rounds", type=int, default=5)
args = parser.parse_args()
run = args.run or str(heedful.train("experiment=multi30k", f"hydra.run.dir={make_scratch_path()}"))
sources, references = (
    list(read_lines(path))[: args.sentences] for path in fetch_multi30k_files("test", False)
)
model, thread_count = heedful.load(run), torch.get_num_threads()
prefixed_sources = [f"{model.metadata.prefix} {source}".lstrip() for source in sources]
export_directory = str(export_ctranslate2(model, make_scratch_path()))


def build_ctranslate2(compute_type: str, beam: int) -> Contender:
    """One worker for each core is its fastest setting, if each worker gets a batch."""
    translator = ctranslate2.Translator(
        export_directory, compute_type=compute_type, inter_threads=thread_count, intra_threads=1
    )
    torch.set_num_threads(thread_count)  # CTranslate2 has just set OpenMP's to 1
    processor = model.tokenizer.processor

    def translate() -> list[str]:
        results = translator.translate_batch(
            processor.encode(prefixed_sources, out_type=str),
            beam_size=beam,
            max_batch_size=min(PEER_BATCH_SIZE, math.ceil(len(sources) / thread_count)),
            max_decoding_length=MAX_OUTPUT_LENGTH,
        )
        return processor.decode([result.hypotheses[0] for result in results])

    return translate


def build_published_generate(beam: int) -> Contender:
    """`generate` on the same weights, in batches sorted by length."""
    directory = fetch_pretrained(run).directory
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(directory).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)

    def translate() -> list[str]:
        outputs = {}
        for batch in batched(sorted(prefixed_sources, key=len), PEER_BATCH_SIZE // 2, strict=False):
            inputs = tokenizer(list(batch), padding=True, return_tensors="pt")
            tokens = network.generate(**inputs, num_beams=beam, max_new_tokens=MAX_OUTPUT_LENGTH)
            texts = tokenizer.batch_decode(tokens, skip_special_tokens=True)
            outputs.update(zip(batch, texts, strict=True))
        return [outputs[source] for source in prefixed_sources]

    return translate


def build_random_generate(beam: int) -> Contender:
    """`generate` on a random Marian model of our size, made to write as many tokens as ours."""
    options, output_size = model.metadata.network, model.network.output.size
    sizes = {}
    for side in ("encoder", "decoder"):
        sizes[f"{side}_layers"] = options[f"{side}_layers"]
        sizes[f"{side}_attention_heads"] = options["heads"]
        sizes[f"{side}_ffn_dim"] = options["feedforward"]
    config = transformers.MarianConfig(
        vocab_size=output_size,  # so that it scores no more tokens than ours
        d_model=options["width"],
        activation_function="relu",
        pad_token_id=PAD,
        decoder_start_token_id=START,
        eos_token_id=END,
        forced_eos_token_id=None,
        **sizes,
    )
    network = transformers.MarianMTModel(config).eval()
    lengths = [len(tokens) + 1 for tokens in model.tokenizer.encode(model.translate(sources, beam))]
    # Batches by the output's length, which favours the peer: no sentence waits for a longer one.
    pairs = sorted(zip(lengths, model.tokenizer.encode(sources), strict=True))

    def translate() -> None:
        for batch in batched(pairs, PEER_BATCH_SIZE, strict=False):
            rows = [torch.tensor([*tokens, END]).clamp(max=output_size - 1) for _, tokens in batch]
            inputs = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
            step_count = round(sum(length for length, _ in batch) / len(batch))
            network.generate(
                inputs,
                attention_mask=inputs != PAD,
                num_beams=beam,
                min_new_tokens=step_count,
                max_new_tokens=step_count,
            )

    return translate


def compare_contenders(beam: int) -> None:
    build_generate = build_published_generate if is_pretrained(run) else build_random_generate
    contenders: dict[str, Contender] = {
        "heedful": partial(model.translate, sources, beam),
        "heedful --fast": partial(model.translate, sources, beam, fast=True),
        "CTranslate2 float32": build_ctranslate2("float32", beam),
        "CTranslate2 int8": build_ctranslate2("int8", beam),
        "generate": build_generate(beam),
    }
    model.translate(sources[0], fast=True)  # it quantizes once, as CTranslate2 does on loading
    outputs, seconds = {}, {name: [] for name in contenders}
    for _ in range(args.rounds):
        for name, translate in contenders.items():
            start = time.perf_counter()
            outputs[name] = translate()
            seconds[name].append(time.perf_counter() - start)
    headings = f"{'sentences a second':30}{'heedful over it':22}{'--fast over it':22}BLEU   equal"
    print(f"\nbeam {beam:<17}{headings}")
    for name, times in seconds.items():
        row = f"{name:22}{format_spread([len(sources) / x for x in times], ',.1f'):30}"
        for own_name in ("heedful", "heedful --fast"):
            ratios = [other / own for own, other in zip(seconds[own_name], times, strict=True)]
            row += f"{format_spread(ratios):22}"
        if texts := outputs[name]:
            equal_count = sum(map(str.__eq__, texts, outputs["heedful"], strict=True))
            row += f"{corpus_bleu(texts, [references]).score:.2f}  {equal_count}"
        print(row, flush=True)


print_hardware(thread_count)
for beam in args.beams:
    compare_contenders(beam)
