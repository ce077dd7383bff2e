"""A changed loss: focal loss, which gives tokens that are already easy less weight."""

import torch.nn.functional as F

import heedful


class FocalTranslation(heedful.TranslationModule):
    def __init__(self, *arguments, gamma=2.0):
        super().__init__(*arguments)
        self.gamma = gamma

    def compute_loss(self, batch):
        logits = self.compute_logits(batch)  # one row for each label; label 0 is padding
        losses = F.cross_entropy(logits, batch.labels, ignore_index=0, reduction="none")
        weights = (1 - (-losses.detach()).exp()) ** self.gamma
        return (weights * losses).sum()
