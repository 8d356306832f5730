"""Positions in streamed shards, which are each rank's own."""

from dataclasses import dataclass, replace
from typing import Any

from streamloader.order.hashing import Ints
from streamloader.order.streamed import Pieces
from streamloader.runtime import arguments
from streamloader.sources.source import Context

from .interleave import Finished, StreamCheckpoint
from .shard_cursor import NOT_KNOWN, PLACE_FIELDS, ShardCursor


@dataclass(frozen=True)
class Position:
    """How far one rank has delivered."""

    checkpoint: StreamCheckpoint  # at or before the oldest sample still to be delivered
    next_key: int = 0
    # The first place that cannot have been delivered, and the outline of the samples before it.
    front: tuple[int, int] | None = None

    @property
    def cycle(self) -> int:
        return self.checkpoint.cycle


class StreamedCursor:
    """Positions that only reading can move."""

    portable = False

    def __init__(self, shards: int, counts: Ints | None, context: Context) -> None:
        self._shards, self._counts, self._context = shards, counts, context

    def start(self, cycle: int) -> Position:
        return Position(StreamCheckpoint(cycle))

    def skip(self, position: Position, rows: int) -> Position:
        return position

    def dump(self, position: Position) -> dict[str, Any]:
        checkpoint = position.checkpoint
        return {
            "cycle": checkpoint.cycle,
            "places": checkpoint.places,
            "next_piece": checkpoint.next_piece,
            "lanes": [[piece, *at[:PLACE_FIELDS]] for piece, at in checkpoint.open_shards],
            "next_turn": position.next_key,
        }

    def parse(self, saved: dict[str, Any]) -> Position:
        cycle, places, next_piece, next_key = (
            arguments.integer(name, saved[name], 0)
            for name in ("cycle", "places", "next_piece", "next_turn")
        )
        last = len(self.pieces(cycle)) - 1
        open_shards = tuple(
            (arguments.integer("piece", piece, 0, last), _place(cursor))
            for piece, *cursor in saved["lanes"]
        )
        return Position(StreamCheckpoint(cycle, places, next_piece, open_shards), next_key)

    def evidence(self, position: Position) -> dict[str, Any]:
        checkpoint = position.checkpoint
        return {
            "outline": checkpoint.outline,
            "front": position.front and list(position.front),
            "lanes": [[*at[PLACE_FIELDS:-1], *at.shapes] for _, at in checkpoint.open_shards],
            "finished": [list(done) for done in checkpoint.finished],
        }

    def with_evidence(self, position: Position, saved: dict[str, Any]) -> Position:
        checkpoint = position.checkpoint
        last = len(self.pieces(position.cycle)) - 1
        open_shards = []
        for (piece, at), lane in zip(checkpoint.open_shards, saved["lanes"], strict=True):
            stamp, opening, outline, joined_from, *shapes = _numbers(lane)
            at = at._replace(stamp=stamp, opening=opening, outline=outline)
            open_shards.append((piece, at._replace(joined_from=joined_from, shapes=tuple(shapes))))
        checkpoint = replace(
            checkpoint,
            open_shards=tuple(open_shards),
            finished=tuple(
                Finished(arguments.integer("piece", piece, 0, last), *_numbers(checks))
                for piece, *checks in saved["finished"]
            ),
            outline=arguments.integer("outline", saved["outline"], 0),
        )
        if saved["front"] is None:
            return Position(checkpoint, position.next_key)
        place, outline = _numbers(saved["front"])
        return Position(checkpoint, position.next_key, (place, outline))

    def pieces(self, cycle: int) -> Pieces:
        context = self._context
        seed = context.seed if context.shuffle else None
        return Pieces(
            self._shards, self._counts, seed, cycle, context.ranks.world_size, context.ranks.rank
        )


def _place(saved: list[Any]) -> ShardCursor:
    numbers: list[Any] = [arguments.integer("place", number, 0) for number in saved]
    return ShardCursor(*numbers[:PLACE_FIELDS])


def _numbers(saved: list[Any]) -> list[int]:
    return [arguments.integer("evidence", number, NOT_KNOWN) for number in saved]
