"""PyTorch DDP, with evaluation that counts each sample once. Killed and run again, it resumes.

torchrun --nproc-per-node 8 examples/ddp.py s3://bucket/train/ --val s3://bucket/val/
python examples/ddp.py shards/ --device cpu
"""

import argparse
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import streamloader as sl

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def make_loader(urls: list[str], args: argparse.Namespace, training: bool) -> sl.Loader:
    view = {"crop": "random_resized", "flip": 0.5} if training else {"resize": args.size * 8 // 7}
    image = sl.Image(
        "jpg;jpeg;png;webp", size=args.size, mean=MEAN, std=STD, dtype="float32", **view
    )
    # The rank comes from torch.distributed. There is no sampler, and there are no workers.
    return sl.Loader(
        sl.shards(urls),
        fields={"image": image, "label": sl.Int("cls")},
        batch_size=args.batch_size,
        shuffle=training,
        last_batch="partial" if training else "pad",
        device=args.decode_on or args.device,
        output="torch",
    )


@torch.no_grad()
def evaluate(model: nn.Module, loader: sl.Loader, device: torch.device) -> str:
    model.eval()
    totals = torch.zeros(2, dtype=torch.int64, device=device)
    for batch in loader:
        image, label, valid = (batch[name].to(device) for name in ("image", "label", "__valid__"))
        # Padding keeps the ranks level, and __valid__ keeps it out of the score.
        totals += torch.stack([((model(image).argmax(1) == label) & valid).sum(), valid.sum()])
    if dist.is_initialized():
        dist.all_reduce(totals)
    model.train()
    right, count = totals.tolist()
    return f"accuracy {right / count:.4f} on {count} samples"


def train(args: argparse.Namespace) -> None:
    device = torch.device(args.device)
    if device.type == "cuda":
        local_rank = int(os.environ.get("LOCAL_RANK", 0))
        torch.cuda.set_device(local_rank if device.index is None else device.index)
    torch.manual_seed(0)
    model = wrapped = nn.Sequential(
        *(nn.Conv2d(3, 32, 5, stride=2), nn.ReLU(), nn.Conv2d(32, 64, 3, stride=2), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, args.classes)),
    ).to(device)
    if "RANK" in os.environ:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        wrapped = nn.parallel.DistributedDataParallel(model)
    is_first = not dist.is_initialized() or dist.get_rank() == 0
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    loader = make_loader(args.urls, args, training=True)
    validation = make_loader(args.val or args.urls, args, training=False)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}

    with loader, validation:
        saved = {"epoch": 0, "step": 0}
        if args.checkpoint.exists():
            saved = torch.load(args.checkpoint, map_location="cpu")
            for name, part in parts.items():
                part.load_state_dict(saved[name])
            if is_first:
                print(f"resumed from {args.checkpoint} after step {saved['step']}", flush=True)
        step = saved["step"]
        for epoch in range(saved["epoch"], args.epochs):
            loader.set_epoch(epoch)  # a position that was loaded within this epoch is kept
            for batch in loader:
                image, label = batch["image"].to(device), batch["label"].to(device)
                loss = nn.functional.cross_entropy(wrapped(image), label)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                step += 1
                if is_first:
                    print(f"step {step} loss {loss.item():.6f}", flush=True)
                if is_first and step % args.save_every == 0:
                    # Any one rank's state resumes them all.
                    state = {name: part.state_dict() for name, part in parts.items()}
                    partial = args.checkpoint.with_suffix(".partial")
                    torch.save(state | {"epoch": epoch, "step": step}, partial)
                    partial.replace(args.checkpoint)
            score = evaluate(model, validation, device)
            if is_first:
                print(f"epoch {epoch} {score}", flush=True)
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs="+", help="shards with jpg, png or webp, and cls")
    parser.add_argument("--val", nargs="+", help="shards to evaluate on; by default, the same")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--decode-on", help="the loader's device, if it is not the model's")
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=32, help="on each rank")
    parser.add_argument("--checkpoint", type=Path, default=Path("ddp.pt"))
    parser.add_argument("--save-every", type=int, default=10)
    try:
        train(parser.parse_args())
    except (sl.DataError, sl.StorageError) as error:
        cure = " Pack with class folders, or with --label." if "no 'cls'" in str(error) else ""
        sys.exit(f"Error: {error}{cure}")
