"""Reads from a checkpoint where Lightning stood, and mends its counters to go on from just there.

Left alone, it passes over the rest of an epoch that `max_steps` or `max_time` cut short, and
miscounts epochs after a checkpoint from an epoch's end, by which later ones resume wrongly.
"""

from typing import Any, NamedTuple

from streamloader.pipeline.state import FORMAT


class Resumption(NamedTuple):
    states: list[Any]  # of all the training loaders that have one, also of other libraries
    begins_epoch: bool
    has_batches_left: bool  # in the epoch that was saved


def take(checkpoint: dict[str, Any]) -> Resumption | None:
    """Takes the loaders' states out. A checkpoint with no state of a `Loader` is left as it is."""
    loop = checkpoint.get("loops", {}).get("fit_loop", {})
    ours = list(filter(is_ours, loop.get("state_dict", {}).get("combined_loader", ())))
    if not ours:
        return None
    states = loop["state_dict"].pop("combined_loader")
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    begun, batch = epochs["current"]["started"], batches["current"]
    is_closed = epochs["current"]["processed"] >= begun
    is_in_step, is_at_step_end = (
        batch["ready"] > batch["processed"],
        batch["processed"] > batch["completed"],
    )
    is_last = batches["is_last_batch"] and not is_in_step
    is_last |= is_closed and all(first(state)["ended"] for state in ours)
    is_over = is_last and (is_closed or is_at_step_end)
    begins_epoch = is_over or not batch["processed"]

    whole = begun if is_over else max(begun - 1, 0)
    for counts in (epochs["total"], epochs["current"]):
        counts.update(dict.fromkeys(("ready", "started"), whole + (not begins_epoch)))
        counts.update(processed=whole, completed=whole)
    batches["is_last_batch"] = is_last
    if begins_epoch or is_in_step:
        loop["epoch_loop.state_dict"]["_batches_that_stepped"] += is_at_step_end
        for counts in (batches["total"], batch):
            counts.update(dict.fromkeys(counts, counts["processed"]))
    return Resumption(states, begins_epoch, not is_last)


def is_ours(state: Any) -> bool:
    return isinstance(first(state), dict) and first(state).get("format") == FORMAT


def first(state: Any) -> Any:
    """The state itself, or the first of all ranks' states."""
    return state[0] if isinstance(state, list) and state else state
