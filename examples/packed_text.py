"""Fine-tunes a language model on chats, which it tokenizes and packs as it reads them.

python examples/packed_text.py ./model 'chats-{000..099}.tar'    # members: .json

Each .json has a "prompt" and an "answer". It runs under torchrun too. Run again, it resumes.
"""

import argparse
import os
from typing import Any

import transformers
from transformers.trainer_utils import get_last_checkpoint

import streamloader as sl
from streamloader.trainers.transformers import Trainer


def train(args: argparse.Namespace) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)

    def tokenize(sample: dict[str, Any]) -> dict[str, Any]:
        prompt = tokenizer.encode(sample["chat"]["prompt"])
        answer = tokenizer.encode(sample["chat"]["answer"], add_special_tokens=False)
        answer.append(tokenizer.eos_token_id)
        # Only the answer is learned.
        return {"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer}

    loader = sl.Loader(
        sl.shards(args.urls),
        fields={"chat": sl.Json("json")},
        stages=[sl.Map(tokenize)],
        batching=sl.Pack("input_ids", length=args.context, labels="labels"),
        batch_size=args.batch_size,
        batches_per_epoch=args.steps,  # which keeps the ranks level
        shuffle=True,
        output="torch",
    )
    settings = transformers.TrainingArguments(
        args.folder,
        max_steps=args.steps,
        save_steps=args.save_every,
        logging_steps=1,
        disable_tqdm=True,
        report_to="none",
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model)
    last = get_last_checkpoint(args.folder) if os.path.isdir(args.folder) else None
    with loader:
        # It gives the model each token's position, which keeps the chats of a row apart.
        trainer = Trainer(model, settings, train_dataset=loader, processing_class=tokenizer)
        trainer.train(resume_from_checkpoint=last)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a folder, or a name on the Hugging Face Hub")
    parser.add_argument("urls", nargs="+")
    parser.add_argument("--context", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--batch-size", type=int, default=8, help="rows, on each rank")
    parser.add_argument("--folder", default="packed-checkpoints")
    parser.add_argument("--save-every", type=int, default=100)
    train(parser.parse_args())
