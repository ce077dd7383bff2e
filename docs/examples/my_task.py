"""A third task: does the first token of a sequence occur again?"""

import torch
import torch.nn.functional as F
from lightning import LightningDataModule
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import heedful
from heedful.transformer.blocks import TransformerStack
from heedful.transformer.packing import Layout


class RepeatData(LightningDataModule):
    def __init__(self, examples=4000, batch_size=64):
        super().__init__()
        self.batch_size = batch_size
        tokens = torch.randint(12, (examples, 8))  # heedful seeds this from data.seed
        labels = (tokens[:, 1:] == tokens[:, :1]).any(1).long()
        self.splits = torch.utils.data.random_split(TensorDataset(tokens, labels), [0.8, 0.1, 0.1])

    def train_dataloader(self):
        return DataLoader(self.splits[0], self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.splits[1], self.batch_size)

    def test_dataloader(self):
        return DataLoader(self.splits[2], self.batch_size)


class Classifier(heedful.BaseModule):  # which brings the config's optimizer and scheduler
    def __init__(self, config):
        super().__init__(config)
        self.embedding = nn.Embedding(12, config.model.width)
        self.encoder = TransformerStack(
            config.model.transformer_config, config.model.encoder_layers
        )
        self.head = nn.Linear(config.model.width, 2)

    def forward(self, tokens):
        layout = Layout.full(*tokens.shape, tokens.device)
        encoded = self.encoder(self.embedding(layout.pack(tokens)), layout)
        return self.head(layout.pad(encoded)[:, 0])

    def run_step(self, split, tokens, labels):
        logits = self(tokens)
        loss, accuracy = (
            F.cross_entropy(logits, labels),
            (logits.argmax(1) == labels).float().mean(),
        )
        self.log_dict({f"{split}/loss": loss, f"{split}/accuracy": accuracy}, sync_dist=True)
        return loss

    def training_step(self, batch, batch_idx):
        return self.run_step("train", *batch)

    def validation_step(self, batch, batch_idx):
        self.run_step("val", *batch)

    def test_step(self, batch, batch_idx):
        self.run_step("test", *batch)
