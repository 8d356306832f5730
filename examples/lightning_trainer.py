"""Lightning, whose own checkpoint holds the loader's position. Run again, it resumes mid-epoch.

python examples/lightning_trainer.py "shards/train-*.tar" --val "shards/val-*.tar"
"""

import argparse

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

import streamloader as sl


class Classifier(lightning.LightningModule):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.net = nn.Sequential(
            *(nn.Conv2d(3, 32, 5, stride=4), nn.ReLU(), nn.AdaptiveAvgPool2d(4), nn.Flatten()),
            nn.Linear(32 * 16, classes),
        )

    def training_step(self, batch: dict) -> torch.Tensor:
        loss = nn.functional.cross_entropy(self.net(batch["image"]), batch["label"])
        self.print(f"step {self.global_step + 1} loss {loss.item():.6f}", flush=True)
        return loss

    def on_validation_epoch_start(self) -> None:
        self.totals = torch.zeros(2, dtype=torch.int64, device=self.device)

    def validation_step(self, batch: dict) -> None:
        right, valid = self.net(batch["image"]).argmax(1) == batch["label"], batch["__valid__"]
        self.totals += torch.stack([(right & valid).sum(), valid.sum()])

    def on_validation_epoch_end(self) -> None:
        right, count = self.trainer.strategy.reduce(self.totals, reduce_op="sum").tolist()
        if not self.trainer.sanity_checking:
            self.print(
                f"epoch {self.current_epoch} accuracy {right / count:.4f} on {count} samples"
            )

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 3e-3)


def make_loader(urls: list[str], batch_size: int, training: bool) -> sl.Loader:
    view = {"crop": "random_resized", "flip": 0.5} if training else {}
    return sl.Loader(
        sl.shards(urls),
        fields={
            "image": sl.Image("jpg;png;webp", size=64, dtype="float32", **view),
            "label": sl.Int("cls"),
        },
        batch_size=batch_size,
        shuffle=training,
        output="torch",
    )


def train(args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    trainer = lightning.Trainer(
        max_epochs=args.epochs,
        callbacks=ModelCheckpoint(args.folder, every_n_train_steps=args.save_every, save_last=True),
        logger=False,
        enable_progress_bar=False,
    )
    loader = make_loader(args.urls, args.batch_size, training=True)
    validation = make_loader(args.val or args.urls, args.batch_size, training=False)
    trainer.fit(Classifier(args.classes), loader, validation, ckpt_path="last")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs="+", help="shards with jpg, png or webp, and cls")
    parser.add_argument("--val", nargs="+", help="shards to evaluate on; by default, the same")
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=32, help="on each rank")
    parser.add_argument("--folder", default="lightning-checkpoints")
    parser.add_argument("--save-every", type=int, default=100)
    train(parser.parse_args())
