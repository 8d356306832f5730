"""Fits a model with Lightning, and notes what it was trained on."""

import contextlib
import importlib
import logging
import tempfile
from pathlib import Path

import torch

from . import data

logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)


class Fit:
    """One run. `seen` has each batch with its epoch and its number there."""

    def __init__(
        self, folder, make, resume=None, saving=None, package="lightning.pytorch", **options
    ):
        pl, fit = importlib.import_module(package), self
        self.seen, self.saved = [], {}  # by path, how many batches each checkpoint follows
        self.validated = []  # the epoch of each batch of validation
        self.before_step = options.pop("before_step", lambda fit: None)
        estimates = options.pop("estimates", False)
        validation, cut_at = options.pop("validation", None), options.pop("cut_at", None)

        class Model(pl.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight = torch.nn.Parameter(torch.ones(1))

            def on_train_batch_start(self, batch, index):
                return -1 if index == cut_at else None

            def training_step(self, batch, index):
                fit.before_step(fit)
                parts = batch if isinstance(batch, list) else [batch]
                numbers = [n for part in parts for n in part["number"].tolist()]
                fit.seen.append((self.current_epoch, index, numbers))
                return self.weight.sum()

            def validation_step(self, batch):
                fit.validated += [] if self.trainer.sanity_checking else [self.current_epoch]

            def configure_optimizers(self):
                assert not estimates or self.trainer.estimated_stepping_batches
                return torch.optim.SGD(self.parameters(), 0.1)

        class Saving(pl.callbacks.ModelCheckpoint):
            def _save_checkpoint(self, trainer, path):
                super()._save_checkpoint(trainer, path)
                fit.saved[path] = len(fit.seen)

        model = Model()
        reloads = options.get("reload_dataloaders_every_n_epochs")
        if reloads:
            model.train_dataloader = make
        if "max_steps" not in options:
            options.setdefault("max_epochs", 3)
        saves = Saving(Path(tempfile.mkdtemp(dir=folder)), save_top_k=-1, **saving or {})
        self.trainer = pl.Trainer(
            accelerator="cpu",
            callbacks=saves,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **options,
        )
        if "val_check_interval" in options:
            validation = data.validation(folder)
        with contextlib.suppress(Failure):
            self.trainer.fit(model, None if reloads else make(), validation, ckpt_path=resume)

    @property
    def batches(self):
        return [numbers for _, _, numbers in self.seen]


class Failure(Exception):
    pass


def resumes(folder, make, saving=None, which=slice(None), **options):
    """Checks that each checkpoint leads to the rest of the unbroken run, and gives that run."""
    whole = Fit(folder, make, saving=saving, **options)
    checkpoints = list(whole.saved.items())[which]
    assert checkpoints
    for path, done in checkpoints:
        rest = Fit(folder, make, path, saving, **options)
        assert rest.seen == whole.seen[done:], (path, saving, options, rest.seen, whole.seen[done:])
    return whole
