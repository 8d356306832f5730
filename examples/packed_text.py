"""Packs documents into rows of tokens, with no padding between them.

python examples/packed_text.py 'text-{000..099}.tar'    # members: .txt

Each batch is packed by itself. Nothing is carried over, so a resume is exact, and the number of
rows varies. For a fixed shape, tokenize beforehand and read with sl.arrays(window=).
"""

import sys
from typing import Any

import numpy as np

import streamloader as sl

LENGTH = 128
END, PAD = 256, 257


def tokenize(text: str) -> list[int]:
    """Stands in for a real tokenizer."""
    return [*text.encode(), END]


def pack(columns: dict[str, Any]) -> dict[str, Any]:
    """`document` tells attention which tokens belong together, and is -1 for padding."""
    documents = [tokenize(text) for text in columns["text"]]
    lengths = list(map(len, documents))

    def rows(values: Any, fill: int) -> Any:
        return np.pad(values, (0, -len(values) % LENGTH), constant_values=fill).reshape(-1, LENGTH)

    return {
        "tokens": rows(np.concatenate(documents), PAD),
        "position": rows(np.concatenate([np.arange(length) for length in lengths]), 0),
        "document": rows(np.repeat(np.arange(len(lengths)), lengths), -1),
    }


def loader(*urls: str) -> sl.Loader:
    return sl.Loader(
        sl.shards(urls),
        fields={"text": sl.Text("txt")},
        stages=[sl.MapBatch(pack)],
        batch_size=16,  # documents
        shuffle=True,
    )


if __name__ == "__main__":
    with loader(*sys.argv[1:]) as batches:
        for batch in batches:
            print(batch["tokens"].shape, int((batch["document"] >= 0).sum()), "tokens")
