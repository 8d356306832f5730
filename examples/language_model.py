"""A small language model on token files, with Transformers' Trainer. Run again, it resumes.

python examples/language_model.py "s3://bucket/tokens/*.npy" --vocabulary 50257
"""

import argparse
import os

import transformers
from transformers.trainer_utils import get_last_checkpoint

import streamloader as sl
from streamloader.trainers.transformers import Trainer


def train(args: argparse.Namespace) -> None:
    transformers.set_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=args.vocabulary,
        max_position_embeddings=args.context,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=2,
    )
    tokens = sl.Array(dtype="int64")  # they may be stored as uint16, which Embedding rejects
    loader = sl.Loader(
        sl.arrays(args.urls, window=args.context),
        fields={"input_ids": tokens, "labels": tokens},  # the model shifts the labels itself
        batch_size=args.batch_size,
        shuffle=True,
        last_batch="drop",
        output="torch",
    )
    settings = transformers.TrainingArguments(
        args.folder,
        num_train_epochs=args.epochs,
        learning_rate=3e-3,
        save_steps=args.save_every,
        logging_steps=1,
        disable_tqdm=True,
        report_to="none",
    )
    last = get_last_checkpoint(args.folder) if os.path.isdir(args.folder) else None
    with loader:
        trainer = Trainer(transformers.LlamaForCausalLM(config), settings, train_dataset=loader)
        trainer.train(resume_from_checkpoint=last)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("urls", nargs="+", help="1-D .npy files of tokens")
    parser.add_argument("--vocabulary", type=int, default=50257)
    parser.add_argument("--context", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=8, help="on each rank")
    parser.add_argument("--folder", default="lm-checkpoints")
    parser.add_argument("--save-every", type=int, default=100)
    train(parser.parse_args())
