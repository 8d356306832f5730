"""Ray Train. When a worker is lost, Ray starts the group again and the loaders resume.

python examples/ray_train.py s3://bucket/train/ --workers 2

It joins the cluster at RAY_ADDRESS, or else starts one on this machine.
"""

import argparse
import os
import tempfile

import ray.train.torch
import torch
from torch import nn

import streamloader as sl


def on_worker(config: dict) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 5, stride=4), nn.ReLU(), nn.AdaptiveAvgPool2d(4), nn.Flatten()),
        nn.Linear(32 * 16, config["classes"]),
    )
    wrapped = ray.train.torch.prepare_model(model)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    # Ray has started torch.distributed, so the loader knows its rank: no prepare_data_loader.
    loader = sl.Loader(
        config["data"],
        fields={
            "image": sl.Image("jpg;png", size=64, crop="random_resized", flip=0.5, dtype="float32"),
            "label": sl.Int("cls"),
        },
        batch_size=config["batch_size"],
        shuffle=True,
        device=str(ray.train.torch.get_device()),
        output="torch",
    )
    parts = {"model": model, "optimizer": optimizer, "loader": loader}

    with loader:
        saved = {"epoch": 0, "step": 0}
        if checkpoint := ray.train.get_checkpoint():
            with checkpoint.as_directory() as folder:
                saved = torch.load(f"{folder}/state.pt", map_location="cpu")
            for name, part in parts.items():
                part.load_state_dict(saved[name])
        step = saved["step"]
        for epoch in range(saved["epoch"], config["epochs"]):
            loader.set_epoch(epoch)
            for batch in loader:
                loss = nn.functional.cross_entropy(wrapped(batch["image"]), batch["label"])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                step += 1
                if step % config["save_every"] == 0 or step == config["epochs"] * len(loader):
                    state = {name: part.state_dict() for name, part in parts.items()}
                    report(state | {"epoch": epoch, "step": step}, loss.item())


def report(state: dict, loss: float) -> None:
    """Every worker reports. With indexed shards, the first one's state serves them all."""
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = None
        if ray.train.get_context().get_world_rank() == 0:
            torch.save(state, f"{folder}/state.pt")
            checkpoint = ray.train.Checkpoint.from_directory(folder)
        ray.train.report({"step": state["step"], "loss": loss}, checkpoint=checkpoint)


def train(args: argparse.Namespace) -> None:
    ray.init(include_dashboard=False)
    result = ray.train.torch.TorchTrainer(
        on_worker,
        # A dataset only names its shards, so it can be sent to the workers.
        train_loop_config=vars(args) | {"data": sl.shards(args.urls)},
        scaling_config=ray.train.ScalingConfig(num_workers=args.workers, use_gpu=args.gpu),
        run_config=ray.train.RunConfig(
            storage_path=args.storage, failure_config=ray.train.FailureConfig(max_failures=3)
        ),
    ).fit()
    print("step {step} loss {loss:.6f}".format(**result.metrics))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs="+", help="shards with jpg or png, and cls")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=32, help="on each worker")
    parser.add_argument(
        "--storage", default=os.path.abspath("ray-runs"), help="shared by the nodes"
    )
    parser.add_argument("--save-every", type=int, default=100)
    train(parser.parse_args())
