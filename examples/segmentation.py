"""Semantic segmentation. Each mask gets its image's crop and flip, and keeps its class ids.

streamloader pack pairs/ shards/ --first-dot      # x.jpg and x.seg.png
python examples/segmentation.py shards/ --classes 21
"""

import argparse

import torch
from torch import nn

import streamloader as sl

VOID = 255  # pixels that have no label


def train(args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, args.classes, 3, padding=1)
    ).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    image = sl.Image(
        "jpg", size=args.size, crop="random_resized", flip=0.5, mean=0.5, std=0.25, dtype="float32"
    )
    loader = sl.Loader(
        sl.shards(args.urls),
        fields={"image": image, "mask": sl.Mask("seg.png", like="image")},
        batch_size=args.batch_size,
        shuffle=True,
        device=device,
        output="torch",
    )
    with loader:
        for epoch in range(args.epochs):
            right = labelled = 0
            for batch in loader:
                scores, mask = model(batch["image"]), batch["mask"]
                loss = nn.functional.cross_entropy(scores, mask, ignore_index=VOID)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                right += (scores.argmax(1) == mask).sum()
                labelled += (mask != VOID).sum()
            print(f"epoch {epoch} accuracy {right / labelled:.4f} on {labelled} pixels", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs="+", help="shards with jpg and seg.png")
    parser.add_argument("--classes", type=int, default=21)
    parser.add_argument("--size", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=16)
    train(parser.parse_args())
