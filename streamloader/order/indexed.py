"""The order of an indexed dataset, for any number of ranks and from any position.

Think of one pass over the data as a deck of cards dealt round a table: with W seats, card c goes
to seat c % W. Ranks draw in step, so one number says how far all of them are. Each seat's hand is
chosen so that it is cheap to read:

1. The samples, numbered through all shards, are cut into *blocks* (one read each) and *pieces* of
   whole blocks. The pieces are shuffled, and each seat gets an equal run of them.
2. A seat reads the blocks of many pieces at a time, in random order.
3. Each sample is delayed by up to a window, with those of a block spread evenly (see `Delay`).

When the number of seats changes, what each had left is laid end to end and cut anew.
"""

import functools
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .delay import MAX_WINDOW, Delay
from .hashing import Hashes, Ints, hashed, key, permuted

Shuffle = bool | Literal["full"]

BLOCK_BYTES = 2**21
WINDOW_BYTES = 2**30
DEFAULT_MAX_WINDOW = 2**18  # samples; tiny ones need no gigabyte to mix well

# Blocks are cut down, as far as this size, for a window to hold so many.
_SHORT_BLOCK_BYTES, _WINDOW_BLOCKS = 5 * 2**18, 512
_LEAST_BLOCKS = 64  # for each seat, so that small datasets mix too
_LEAST_RUNS = 32  # in a window, or the even spacing of their delays would show as a pattern
_PIECES = 4096  # for each seat
# These bound the index pages that a seat holds at once.
_MAX_PIECE_SAMPLES = 4096
_MAX_OPEN_PIECES = 2048
_MAX_OPEN_SAMPLES = 2**21


@dataclass(frozen=True)
class Position:
    """`deals` holds (seats, cards drawn) for each number of seats that this pass has had."""

    cycle: int = 0  # which pass over the data
    deals: tuple[tuple[int, int], ...] = ()


def share(cards: int, seats: int, seat: int) -> int:
    """How many of the first `cards` go to `seat`."""
    return (cards - seat + seats - 1) // seats


def shares_before(cards: int, seats: int, seat: int) -> int:
    return cards // seats * seat + min(seat, cards % seats)


def default_window(samples: int, size: int, fraction: float) -> int:
    """The samples in a `fraction` of about a gigabyte, if `samples` of them take `size` bytes."""
    whole = min(WINDOW_BYTES * samples // max(size, 1), DEFAULT_MAX_WINDOW)
    return max(int(whole * fraction), 1)


@dataclass(frozen=True)
class Order:
    samples: int
    size: int  # of all shards, in bytes
    shuffle: Shuffle
    seed: int
    window: int  # 1 unless shuffle is True

    def advance(self, position: Position, seats: int, cards: int) -> Position:
        """The position after `seats` ranks have drawn `cards` more between them."""
        deals = position.deals
        if deals and deals[-1][0] == seats:
            deals, cards = deals[:-1], cards + deals[-1][1]
        drawn = sum(count for _, count in deals) + cards
        if drawn < self.samples:
            return Position(position.cycle, (*deals, (seats, cards)) if cards else deals)
        cycles, cards = divmod(drawn, self.samples)
        return Position(position.cycle + cycles, ((seats, cards),) if cards else ())

    def hand(self, position: Position, seats: int, rank: int) -> "RankOrder":
        """What `rank` draws from `position` on, to the end of the pass that it next draws from."""
        position = self.advance(position, seats, rank)
        deals, card = position.deals, 0
        if deals and deals[-1][0] == seats:
            deals, card = deals[:-1], deals[-1][1]
        deal: _Deal | None = None
        drawn = 0
        for earlier_seats, count in deals:
            deal, drawn = _Deal(self, position.cycle, earlier_seats, deal, drawn), count
        return RankOrder(
            _Deal(self, position.cycle, seats, deal, drawn), card % seats, card // seats
        )


def _block(order: Order, window: int, each: int) -> int:
    """In samples, where a seat has `each`. Long blocks take fewer reads; short ones mix better."""
    longest = BLOCK_BYTES * order.samples // max(order.size, 1)
    shortest = -(-_SHORT_BLOCK_BYTES * order.samples // max(order.size, 1))
    wanted = max(min(window // _WINDOW_BLOCKS, longest), shortest)
    return max(min(wanted, each // _LEAST_BLOCKS), 1)


class _Deal:
    """One pass's cards on a number of seats: all of them, or what `earlier` left after `drawn`."""

    def __init__(
        self, order: Order, cycle: int, seats: int, earlier: "_Deal | None", drawn: int
    ) -> None:
        self.order, self.cycle, self.seats = order, cycle, seats
        self.earlier, self.drawn = earlier, drawn
        self.cards: int = earlier.cards - drawn if earlier else order.samples
        self.seed: int = key(earlier.seed, "again") if earlier else key(order.seed, cycle, "order")
        self.window = max(min(order.window, share(self.cards, seats, 0), MAX_WINDOW), 1)
        each = order.samples // seats
        self.block: int = earlier.block if earlier else _block(order, self.window, each)
        self.piece = max(min(each // _PIECES, _MAX_PIECE_SAMPLES) // self.block, 1)  # in blocks
        self._stragglers: dict[int, tuple[Ints, int]] = {}

    def delay(self, seat: int) -> Delay:
        run = max(min(self.block, self.window // _LEAST_RUNS), 1)
        skew = shares_before(self.cards, self.seats, seat) % run
        return Delay(key(self.seed, "delay", seat), self.window, run, skew)

    def read(self, seat: int, places: Ints) -> Ints:
        """The samples that `seat` reads at `places`."""
        order = self.order
        if order.shuffle == "full":
            first = order.samples - self.cards
            seed = key(order.seed, self.cycle, "full")
            return permuted(seed, order.samples, first + seat + places * self.seats)
        start = shares_before(self.cards, self.seats, seat)
        if self.earlier is not None:
            return self.earlier.left_over(self.drawn, start + places)
        if not order.shuffle:
            return start + places
        end = start + share(self.cards, self.seats, seat)
        return self._shuffle_pieces(self._shuffle_blocks(start + places, start, end))

    def left_over(self, drawn: int, places: Ints) -> Ints:
        """Entries of the list of every seat's undelivered samples, in the order of reading."""
        seats = np.arange(self.seats)
        counts = (self.cards - seats - 1) // self.seats - (drawn - seats - 1) // self.seats
        ends = np.cumsum(counts)
        owners = np.searchsorted(ends, places, side="right")
        samples = np.empty_like(places)
        for seat in np.unique(owners).tolist():
            mine = owners == seat
            nth = places[mine] - (ends[seat] - counts[seat])
            stragglers, untouched = self._left_by(seat, share(drawn, self.seats, seat))
            early = nth < len(stragglers)
            own_places = nth - len(stragglers) + untouched
            own_places[early] = stragglers[nth[early]]
            samples[mine] = self.read(seat, own_places)
        return samples

    def _left_by(self, seat: int, delivered: int) -> tuple[Ints, int]:
        """A seat's undelivered places: scattered ones, and then all from some place on."""
        if seat not in self._stragglers:
            if len(self._stragglers) > 8:
                self._stragglers.clear()
            delay, count = self.delay(seat), share(self.cards, self.seats, seat)
            untouched = min(delivered + self.window, count)
            near = np.arange(max(delivered - self.window, 0), untouched)
            left = delay.turns(near) >= delay.next_turn(delivered, count)
            self._stragglers[seat] = near[left], untouched
        return self._stragglers[seat]

    def _shuffle_blocks(self, cards: Ints, start: int, end: int) -> Ints:
        """Permutes the whole blocks of [start, end), within groups of many pieces."""
        first, stop = -(-start // self.block), end // self.block
        if stop <= first:
            return cards
        most = min(_MAX_OPEN_PIECES * self.piece, max(_MAX_OPEN_SAMPLES // self.block, 1))
        length = -(-(stop - first) // -(-(stop - first) // most))
        blocks, within = np.divmod(cards, self.block)
        groups = np.where((blocks >= first) & (blocks < stop), (blocks - first) // length, -1)
        for group in set(groups.tolist()) - {-1}:
            base, mine = first + group * length, groups == group
            seed = key(self.seed, "blocks", base)
            blocks[mine] = base + permuted(seed, min(length, stop - base), blocks[mine] - base)
        return np.asarray(blocks * self.block + within)

    def _shuffle_pieces(self, cards: Ints) -> Ints:
        """The cuts move with each pass, and so does the short piece that stays at the end."""
        samples, length = self.order.samples, self.piece * self.block
        pieces, within = np.divmod(cards, length)
        whole = pieces < samples // length
        pieces[whole] = permuted(key(self.seed, "pieces"), samples // length, pieces[whole])
        return np.asarray((pieces * length + within + key(self.seed, "turn") % samples) % samples)


class RankOrder:
    """One seat's part of one pass, of which the first `delivered` are gone."""

    def __init__(self, deal: _Deal, seat: int, delivered: int) -> None:
        self._deal, self._seat = deal, seat
        self.cycle = deal.cycle
        self.count = share(deal.cards, deal.seats, seat)
        self.left = self.count - delivered
        self.delay = deal.delay(seat)
        self._delivered = delivered
        # Samples this close in number, and read one after the other, are of one block.
        self.block = 1 if deal.order.shuffle == "full" else deal.block

    @functools.cached_property
    def next_turn(self) -> int:
        return self.delay.next_turn(self._delivered, self.count)

    @property
    def first_place(self) -> int:
        """Nothing before this place is left to deliver."""
        return self.delay.oldest(self.next_turn)

    def reads(self, start: int, stop: int) -> tuple[Ints, Ints]:
        """The places in [start, stop) that are left to deliver, and the sample at each."""
        places = np.arange(start, min(stop, self.count))
        if self.delay.horizon(start) < self.next_turn:
            places = places[self.delay.turns(places) >= self.next_turn]
        return places, self._deal.read(self._seat, places)

    def deliveries(self, count: int) -> Ints:
        """The next `count` samples, in the order that the trainer gets them."""
        places, samples = self.reads(self.first_place, self._delivered + count + self.delay.window)
        return samples[np.argsort(self.delay.turns(places))[:count]]

    def seeds(self, samples: Ints) -> Hashes:
        """For augmentation: the same for a sample in a pass, whichever rank draws it."""
        return hashed(key(self._deal.order.seed, self.cycle, "augment"), samples)
