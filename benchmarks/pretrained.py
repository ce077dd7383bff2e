"""A published English-German model beside `transformers`: outputs and fine-tuning time.

Usage: pretrained.py outputs|training [hf:OWNER/NAME]. The default model is t5-small. `training`
needs the data of finetuning.py, and its times are CPU seconds on one thread.
"""

import sys
import time
from collections.abc import Callable

import lightning
import torch
import transformers
from finetuning import read_untagged_pairs, write_pairs
from harness import make_scratch_path, print_hardware

import heedful
from heedful.storage.hub import fetch_pretrained
from heedful.system.memory import reuse_freed_memory
from heedful.tasks.translation.data.config import Multi30kConfig
from heedful.tasks.translation.data.corpus import Corpus
from heedful.transformer.translator import END, START

BEAM, SENTENCE_COUNT, TRAINING_PAIR_COUNT = 5, 16, 96

torch.set_num_threads(1)
print_hardware(1)
name = sys.argv[2] if sys.argv[2:] else "hf:google-t5/t5-small"
directory, model = fetch_pretrained(name).directory, heedful.load(name)
tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
prefix = f"{model.metadata.prefix} ".lstrip()


def load_reference() -> transformers.PreTrainedModel:
    """Load the model into `transformers`, without dropout, as heedful fine-tunes it."""
    config = transformers.AutoConfig.from_pretrained(directory)
    config.dropout = config.dropout_rate = 0.0
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(directory, config=config)


@torch.no_grad()
def compare_outputs() -> None:
    reference = load_reference()
    pairs = list(Corpus.read(Multi30kConfig()).iterate_pairs("validation"))[:SENTENCE_COUNT]
    sources, target_text = [source for source, _ in pairs], pairs[0][1]
    (source,) = model.tokenizer.encode([prefix + sources[0]])
    (target,) = model.tokenizer.encode_targets([target_text])
    logits = model.network(torch.tensor([[*source, END]]), torch.tensor([[START, *target]]))
    inputs = tokenizer(prefix + sources[0], text_target=target_text, return_tensors="pt")
    # The two vocabularies differ in their special tokens, so compare the others by their text.
    published_ids = tokenizer.get_vocab()
    pieces = model.tokenizer.pieces(range(len(model.tokenizer)))
    tokens = [token for token, x in enumerate(pieces) if token > END and x in published_ids]
    expected_logits = reference(**inputs).logits[..., [published_ids[pieces[x]] for x in tokens]]
    difference = (logits[..., tokens] - expected_logits).abs().max()
    print(f"Largest difference of logits, over {len(tokens)} tokens: {difference:.0e}")

    inputs = tokenizer([prefix + x for x in sources], padding=True, return_tensors="pt")
    generated = reference.generate(**inputs, num_beams=BEAM, max_new_tokens=100)
    expected = tokenizer.batch_decode(generated, skip_special_tokens=True)
    outputs = [best[0].text for best in model.n_best(sources, BEAM, protect_spans=False)]
    equal_count = sum(x == y for x, y in zip(outputs, expected, strict=True))
    print(f"Best outputs of beam search that are equal: {equal_count} of {len(sources)}")


def print_cpu_seconds(label: str, function: Callable[[], object]) -> None:
    start = time.process_time()
    function()
    print(f"{label}: {time.process_time() - start:.1f} s", flush=True)


def compare_training() -> None:
    """Train for one epoch with AdamW, in equally many steps."""
    module, datamodule = heedful.instantiate(
        "experiment=translate",
        f"data.file={write_pairs(read_untagged_pairs('train', TRAINING_PAIR_COUNT))}",
        *("data.held_out=1", f"model.start_from={name}"),
    )
    trainer = lightning.Trainer(max_epochs=1, limit_val_batches=0, barebones=True)
    print_cpu_seconds("heedful", lambda: trainer.fit(module, datamodule))
    pairs = list(datamodule.corpus.iterate_pairs("train"))
    examples = [tokenizer(prefix + x, text_target=y) for x, y in pairs]
    examples.sort(key=lambda example: len(example["labels"]))
    for label, strategy in (("random batches", "random"), ("sorted by length", "sequential")):
        network = load_reference()
        peer = transformers.Seq2SeqTrainer(
            network,
            transformers.Seq2SeqTrainingArguments(
                str(make_scratch_path()),
                num_train_epochs=1,
                per_device_train_batch_size=-(-len(pairs) // trainer.global_step),
                train_sampling_strategy=strategy,
                max_grad_norm=0,
                save_strategy="no",
                disable_tqdm=True,
                use_cpu=True,
            ),
            data_collator=transformers.DataCollatorForSeq2Seq(tokenizer, network),
            train_dataset=examples,
        )
        print_cpu_seconds(f"Seq2SeqTrainer, {label}", peer.train)


with reuse_freed_memory():  # as `heedful train` does; `transformers` gains from it too
    {"outputs": compare_outputs, "training": compare_training}[sys.argv[1]]()
