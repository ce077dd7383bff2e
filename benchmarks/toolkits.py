"""Eole and Marian, set up to train our model on our tokens."""

import re
from collections import Counter
from statistics import harmonic_mean
from typing import Any

import yaml
from harness import CommandResult, get_peer_program, make_scratch_path, time_command

import heedful
from heedful.system.devices import count_cores
from heedful.transformer.translator import END


def parse_steady_rate(pattern: str, log: str) -> float:
    """A peer's own reports of its rate, without the first, which includes its start."""
    return harmonic_mean([float(rate) for rate in re.findall(pattern, log)[1:]])


class Toolkits:
    def __init__(self, recipe: list[str]) -> None:
        _, self.data = heedful.instantiate(*recipe)
        self.config, self.directory = self.data.config, make_scratch_path()
        self.directory.mkdir()
        tokenizer, counts = self.data.tokenizer, Counter[str]()
        sides = zip(*self.data.corpus.iterate_pairs("train"), strict=True)
        for language, lines in zip(("en", "de"), sides, strict=True):
            rows = [tokenizer.pieces(tokens) for tokens in tokenizer.encode(lines)]
            counts.update(piece for row in rows for piece in row)
            self.write_lines(f"train.{language}", map(" ".join, rows))
        pieces = tokenizer.pieces(range(END + 1, len(tokenizer)))
        self.write_lines("eole.txt", (f"{x}\t{counts[x] + 1}" for x in pieces))
        self.write_lines("marian.txt", ["</s>", "<unk>", *pieces])

    def write_lines(self, name: str, lines: Any) -> None:
        (self.directory / name).write_text("".join(f"{line}\n" for line in lines))

    def train_eole(self, steps: int, **training: Any) -> tuple[CommandResult, float]:
        """The command, and its target tokens a second."""
        model = self.config.model
        options = {
            **{"save_data": "eole", "overwrite": True, "seed": 1, "report_every": steps // 4},
            **{"src_vocab": "eole.txt", "share_vocab": True},
            "data": {"corpus_1": {"path_src": "train.en", "path_tgt": "train.de"}},
            "training": {
                **{"model_path": "eole", "train_steps": steps, "save_checkpoint_steps": steps},
                **{"num_workers": 0, "bucket_size": 29000, "normalization": "tokens"},
                **{"batch_type": "tokens", "batch_size": self.config.data.batch_tokens},
                **{"compute_dtype": "fp32", "self_attn_backend": "pytorch", "max_grad_norm": 0},
                **{"optim": "adam", "learning_rate": 0.001, "param_init_method": "xavier_uniform"},
                **{"label_smoothing": 0.1, "dropout": [model.dropout], "attention_dropout": [0.0]},
                **training,
            },
            "model": {
                **{"architecture": "transformer", "hidden_size": model.width, "heads": model.heads},
                **{"transformer_ff": model.feedforward, "share_embeddings": True},
                "share_decoder_embeddings": True,
                "encoder": {"layers": model.encoder_layers},
                "decoder": {"layers": model.decoder_layers},
                "embeddings": {
                    "word_vec_size": model.width,
                    "position_encoding_type": "SinusoidalInterleaved",
                },
            },
        }
        self.write_lines("eole.yaml", [yaml.safe_dump(options)])
        command = [get_peer_program("eole", "eole"), "train", "-config", "eole.yaml"]
        result = time_command(command, cwd=self.directory)
        return result, parse_steady_rate(r"/ *(\d+) tok/s", result.output)

    def train_marian(self, steps: int) -> tuple[CommandResult, float]:
        model, config = self.config.model, self.config
        options = {
            **{
                "type": "transformer",
                "model": f"{make_scratch_path()}.npz",
                "seed": 1,
                "workspace": 1500,
            },
            **{"train-sets": ["train.en", "train.de"], "vocabs": ["marian.txt"] * 2},
            **{"dim-emb": model.width, "transformer-heads": model.heads, "max-length": 100},
            **{"enc-depth": model.encoder_layers, "dec-depth": model.decoder_layers},
            **{"transformer-dim-ffn": model.feedforward, "transformer-ffn-activation": "relu"},
            **{"transformer-preprocess": "n", "transformer-postprocess": "da"},
            **{"transformer-postprocess-top": "n", "transformer-dropout": model.dropout},
            **{"label-smoothing": 0.1, "cost-type": "ce-mean-words", "clip-norm": 0},
            **{"mini-batch-words": config.data.batch_tokens, "maxi-batch": 100, "sync-sgd": True},
            **{"cpu-threads": config.threads or count_cores(), "tied-embeddings-all": True},
            **{"after": f"{steps}u", "disp-freq": steps // 4},
        }
        self.write_lines("marian.yaml", [yaml.safe_dump(options)])
        command = [get_peer_program("marian", "pymarian"), "train", "-c", "marian.yaml"]
        result = time_command(command, cwd=self.directory)
        return result, parse_steady_rate(r"([\d.]+) words/s", result.output)
