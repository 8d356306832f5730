"""An asyncio trainer that writes its checkpoints in the background, and resumes from them.

python examples/async_trainer.py "shards/train-*.tar" --classes 10
"""

import argparse
import asyncio
import copy
from pathlib import Path

import torch
from torch import nn

import streamloader as sl


def save(snapshot: dict, path: Path) -> None:
    torch.save(snapshot, partial := path.with_suffix(".partial"))
    partial.replace(path)


async def train(args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 5, stride=4), nn.ReLU(), nn.AdaptiveAvgPool2d(4), nn.Flatten()),
        nn.Linear(32 * 16, args.classes),
    ).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    loader = sl.Loader(
        sl.shards(args.urls),
        fields={
            "image": sl.Image("jpg;png", size=64, crop="random_resized", flip=0.5, dtype="float32"),
            "label": sl.Int("cls"),
        },
        batch_size=args.batch_size,
        shuffle=True,
        device=device,
        output="torch",
    )
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    step, saving = 0, None

    async with loader:
        if args.checkpoint.exists():
            saved = torch.load(args.checkpoint, map_location="cpu")
            step = saved["step"]
            for name, part in parts.items():
                part.load_state_dict(saved[name])
        while step < args.epochs * len(loader):
            async for batch in loader:
                loss = nn.functional.cross_entropy(model(batch["image"]), batch["label"])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                step += 1
                print(f"step {step} loss {loss.item():.6f}", flush=True)

                if step % args.save_every == 0:
                    if saving:
                        await saving  # one at a time, and a failure is raised here
                    # The snapshot is taken between steps. Only the writing runs on meanwhile.
                    snapshot = copy.deepcopy({n: part.state_dict() for n, part in parts.items()})
                    saving = asyncio.get_running_loop().run_in_executor(
                        None, save, snapshot | {"step": step}, args.checkpoint
                    )
    if saving:
        await saving


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs="+", help="shards with jpg or png, and cls")
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--checkpoint", type=Path, default=Path("async.pt"))
    parser.add_argument("--save-every", type=int, default=100)
    asyncio.run(train(parser.parse_args()))
