"""Gathers what all ranks have worked out for a batch, without its padding and fillers."""

from collections.abc import Mapping
from typing import Any

import torch
from accelerate.utils import gather, pad_across_processes


def valid_of(batch: Mapping[str, Any]) -> Any:
    if "__valid__" not in batch:
        raise ValueError(
            "Counting each sample once takes the column __valid__, which this loader does not "
            "give. Pass it a batch_size, and leave out metadata=False."
        )
    return batch["__valid__"]


def gather_rows(tensor: Any, kept: Any) -> Any:
    """The rows of all ranks where `kept` is true. The ranks may have any numbers of them."""
    kept = gather(pad_across_processes(kept.to(tensor.device, torch.uint8)))
    return gather(pad_across_processes(tensor))[kept.bool()]
