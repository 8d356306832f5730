"""Plain JAX, fed with its own arrays.

python examples/jax_trainer.py "shards/train-*.tar" --classes 10
"""

import argparse

import jax
import jax.numpy as jnp

import streamloader as sl


def loss_of(params: dict, image: jax.Array, label: jax.Array) -> jax.Array:
    maps = jax.lax.conv_general_dilated(
        image, params["conv"], (4, 4), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    scores = jax.nn.log_softmax(jax.nn.relu(maps).mean((1, 2)) @ params["head"])
    return -jnp.take_along_axis(scores, label[:, None], 1).mean()


@jax.jit
def update(params: dict, batch: dict) -> tuple[dict, jax.Array]:
    loss, gradients = jax.value_and_grad(loss_of)(params, batch["image"], batch["label"])
    return jax.tree.map(lambda p, g: p - 0.2 * g, params, gradients), loss


def train(args: argparse.Namespace) -> None:
    params = {
        "conv": 0.1 * jax.random.normal(jax.random.key(0), (5, 5, 3, 32)),
        "head": jnp.zeros((32, args.classes)),
    }
    image = sl.Image(
        "jpg;png", size=64, crop="random_resized", mean=0.5, std=0.5, dtype="float32", layout="NHWC"
    )
    loader = sl.Loader(
        sl.shards(args.urls),
        fields={"image": image, "label": sl.Int("cls")},
        batch_size=args.batch_size,
        shuffle=True,
        last_batch="drop",  # one shape, so one compilation
        metadata=False,  # jit takes no strings
        output="jax",
    )
    with loader:
        for epoch in range(args.epochs):
            for step, batch in enumerate(loader, epoch * len(loader) + 1):
                params, loss = update(params, batch)
                print(f"step {step} loss {float(loss):.6f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs="+", help="shards with jpg or png, and cls")
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=32)
    train(parser.parse_args())
