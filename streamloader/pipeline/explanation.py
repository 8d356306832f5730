"""Says how a loader reads its data."""

import itertools

from streamloader.batching.plan import Plan
from streamloader.runtime.arguments import counted, readable_bytes

from .engine import PipelineParts

_MOST_FILES = 10_000


class _Text(str):
    """Shows as it prints, in a notebook too."""

    def __repr__(self) -> str:
        return str(self)


def explanation(plan: Plan, outfit: PipelineParts) -> str:
    ranks, batches = plan.ranks, plan.batches_left(plan.start(0))
    lines = [
        f"Rank {ranks.rank} of {ranks.world_size} ({ranks.origin}), on {outfit.backend.name}.",
        f"Batches in an epoch: {'unknown' if batches is None else f'{batches:,}'}. "
        f"Up to {readable_bytes(outfit.allotment.total)} fetched, and "
        f"{counted(outfit.lanes.prefetch, 'batch')} made ahead.",
    ]
    for source, weight in zip(plan.sources, plan.weights, strict=True):
        facts = [counted(len(source.description.files), "file")]
        facts += (
            [counted(source.description.length, "sample")]
            if source.description.length is not None
            else []
        )
        facts += [f"{weight:.1%} of the mix"] if len(plan.sources) > 1 else []
        window = min(
            source.description.window, source.description.length or source.description.window
        )
        facts += [f"a shuffle window of {window:,}"] if window > 1 else []
        about = source.description
        lines.append(f"{about.mode.capitalize()}, as {about.how}: {', '.join(facts)}.")
        for file in itertools.islice(source.description.files, _MOST_FILES):
            way = "map " if file.decision.mapped else "read"
            name = file.url if file.url.isprintable() else repr(file.url)
            lines.append(f"  {way} {name} ({file.decision.reason})")
        if len(source.description.files) > _MOST_FILES:
            lines.append(f"  and {len(source.description.files) - _MOST_FILES:,} more")
    return _Text("\n".join(lines))
