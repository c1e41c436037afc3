"""Prints, for each case, the epoch and the examples of every batch that this rank trains on."""

import json
import os
import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from echo_bench import echo
from echo_bench.callbacks.lightning import EchoCallback

RANKS = int(os.environ.get("WORLD_SIZE", 1))


class Model(lightning.LightningModule):
    def __init__(self, make):
        super().__init__()
        self.layer, self.make, self.seen = torch.nn.Linear(1, 1), make, []

    def training_step(self, batch):
        self.seen.append((self.current_epoch, batch.tolist()))
        return self.layer(batch[:, None].float()).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.0)

    def train_dataloader(self):
        return self.make()


def fit(make, name, in_hook=True, resume=None, **options):
    folder = f"{sys.argv[1]}/{name}"
    saving = ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=2)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=RANKS,
        max_epochs=3,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        callbacks=[] if resume else [saving],
        enable_checkpointing=not resume,
        **options,
    )
    torch.manual_seed(0)
    model = Model(make)
    trainer.fit(
        model, None if in_hook else make(), ckpt_path=resume and f"{folder}/step={resume}.ckpt"
    )
    return {"seen": model.seen, "steps": trainer.global_step}


def plain(factor=2, **options):
    return lambda: echo(DataLoader(range(16 * RANKS), 4, shuffle=True), factor, **options)


class Memorising(Model):
    """Its loss is 1 on a batch that is new, and 0.25 on a repeat."""

    def training_step(self, batch):
        known = batch.tolist() in [x for _, x in self.seen]
        return 0 * super().training_step(batch) + (0.25 if known else 1.0)


def losses(**options):
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=RANKS,
        max_epochs=1,
        accumulate_grad_batches=4,
        logger=CSVLogger(sys.argv[1]),
        enable_progress_bar=False,
        enable_checkpointing=False,
        callbacks=[EchoCallback()],
    )
    trainer.fit(Memorising(None), plain("auto", pace=["100110" * 9], **options)())
    summary = trainer.train_dataloader.summary()
    logged = trainer.global_rank or "echo/factor" in trainer.logger.experiment.metrics_keys
    return [summary.fresh_loss, summary.repeat_loss, bool(logged)]


def stateful():
    # On several ranks Lightning shuffles, and would wrap torchdata's sampler in one with no state.
    loader = StatefulDataLoader(range(16 * RANKS), 4, shuffle=RANKS == 1, collate_fn=torch.tensor)
    return echo(loader, 2, buffer_size=6)


results = {
    "argument": fit(plain(level="example"), "argument", in_hook=False, accumulate_grad_batches=4),
    "hook": fit(plain(policy="fair"), "hook"),
    "auto": fit(plain("auto", steps=6), "auto"),
    "losses": losses(steps=8) if RANKS > 1 else losses(),
    "shuffled": fit(plain(3), "shuffled"),
    "shuffled resumed": fit(plain(3), "shuffled", resume=16),
    "whole": fit(stateful, "whole"),
    "resumed": {step: fit(stateful, "whole", resume=step) for step in (2, 8, 14)},
}
print(json.dumps(results))
