"""Positions in streamed shards, which are each rank's own."""

import logging
import math
from dataclasses import dataclass
from typing import Any

from streamloader.order.hashing import Ints
from streamloader.order.streamed import Pieces
from streamloader.runtime import arguments
from streamloader.sources.source import Context

from .interleave import StreamCheckpoint
from .shard_stream import Place

log = logging.getLogger("streamloader")


@dataclass(frozen=True)
class Position:
    mark: StreamCheckpoint  # at or before the oldest sample that is still to be delivered
    next_turn: int = 0

    @property
    def cycle(self) -> int:
        return self.mark.cycle


class StreamedCursor:
    """Positions that only reading can move."""

    portable = False

    def __init__(
        self, shards: int, counts: Ints | None, context: Context, lanes: int, rows_per_shard: float
    ) -> None:
        self._shards, self._counts, self._context = shards, counts, context
        self._lanes, self._rows_per_shard = lanes, rows_per_shard

    def start(self, cycle: int) -> Position:
        return Position(StreamCheckpoint(cycle))

    def skip(self, position: Position, rows: int) -> Position:
        return position

    def jump(self, epoch: int, rows: int) -> Position:
        """An estimate, past all the shards that would be open, since only reading would tell."""
        if not epoch:
            return self.start(0)
        log.warning(
            "Streamed shards cannot tell where epoch %d begins, so some samples may come again and "
            "others be passed over. For an exact resume, use load_state_dict or index the shards.",
            epoch,
        )
        mine = max(self._shards // self._context.ranks.world_size, 1)
        lanes = min(self._lanes, mine)
        groups = max(math.ceil(rows / max(self._rows_per_shard * lanes, 1)), epoch)
        cycle, group = divmod(groups, -(-mine // lanes))
        piece = group * lanes
        return Position(StreamCheckpoint(cycle, 0, piece))

    def dump(self, position: Position) -> dict[str, Any]:
        mark = position.mark
        return {
            "cycle": mark.cycle,
            "places": mark.places,
            "next_piece": mark.next_piece,
            "lanes": [[piece, *place] for piece, place in mark.lanes],
            "next_turn": position.next_turn,
        }

    def parse(self, saved: dict[str, Any]) -> Position:
        cycle, places, next_piece, next_turn = (
            arguments.integer(name, saved[name], 0)
            for name in ("cycle", "places", "next_piece", "next_turn")
        )
        last = len(self.pieces(cycle)) - 1
        lanes = tuple(
            (
                arguments.integer("piece", piece, 0, last),
                Place(*(arguments.integer("place", n, 0) for n in place)),
            )
            for piece, *place in saved["lanes"]
        )
        return Position(StreamCheckpoint(cycle, places, next_piece, lanes), next_turn)

    def pieces(self, cycle: int) -> Pieces:
        context = self._context
        seed = context.seed if context.shuffle else None
        return Pieces(
            self._shards, self._counts, seed, cycle, context.ranks.world_size, context.ranks.rank
        )
