"""A small CLIP on image-text pairs: a weighted mix of two sets, without the pairs that score low.

python examples/image_text_mix.py /data/curated/ s3://bucket/web/ --weights 1 3
"""

import argparse

import numpy as np
import torch
from torch import nn

import streamloader as sl

CONTEXT = 64


def tokenize(columns: dict) -> dict:
    """Bytes stand in for a tokenizer's ids. New numeric columns go to the device too."""
    rows = [text.encode()[:CONTEXT].ljust(CONTEXT, b"\0") for text in columns["text"]]
    return columns | {"tokens": np.array([list(row) for row in rows], np.int64)}


def train(args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    see = nn.Sequential(
        *(nn.Conv2d(3, 32, 5, stride=4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        nn.Linear(32, 32),
    ).to(device)
    read = nn.EmbeddingBag(256, 32, padding_idx=0).to(device)
    optimizer = torch.optim.Adam([*see.parameters(), *read.parameters()], 1e-2)
    loader = sl.Loader(
        sl.mix({sl.shards(args.local): args.weights[0], sl.shards(args.remote): args.weights[1]}),
        fields={
            "image": sl.Image("jpg;png;webp", size=64, crop="random_resized", dtype="float32"),
            "text": sl.Text("txt"),
            "meta": sl.Json("json"),
        },
        # The filter runs before images are decoded, and later samples fill the batch up.
        stages=[sl.Filter(lambda s: s["meta"]["score"] >= args.min_score), sl.MapBatch(tokenize)],
        batch_size=args.batch_size,
        batches_per_epoch=args.steps,  # nobody knows in advance how many the filter keeps
        shuffle=True,
        on_error="skip",  # web data has broken images; each is counted, and another stands in
        device=device,
        output="torch",
    )
    with loader:
        for step, batch in enumerate(loader, 1):
            images = nn.functional.normalize(see(batch["image"]))
            scores = 10 * images @ nn.functional.normalize(read(batch["tokens"])).T
            pairs = torch.arange(len(scores), device=device)
            loss = sum(nn.functional.cross_entropy(s, pairs) for s in (scores, scores.T)) / 2
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            print(f"step {step} loss {loss.item():.6f}", flush=True)
        print(loader.stats())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("local", help='shards with jpg, txt, and json that has a "score"')
    parser.add_argument("remote", help="more of them")
    parser.add_argument("--weights", type=float, nargs=2, default=(1, 1))
    parser.add_argument("--min-score", type=float, default=0.3)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--batch-size", type=int, default=64)
    train(parser.parse_args())
