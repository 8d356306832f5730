"""Turns the pieces of documents into batches of rows, on a decode thread."""

import itertools
from collections.abc import Callable

from streamloader.batching.encoded_group import EncodedGroup
from streamloader.batching.pooled.pack import PackRule
from streamloader.fields.column import BatchSlots
from streamloader.samples.table import Samples

from .batch_decoder import BatchDecoder, Finished


class PackedDecoder(BatchDecoder):
    """The decoder for `Pack`, whose documents were read and checked as they were pooled."""

    def _batches(self, group: EncodedGroup, samples: Samples, fill: float) -> Finished:
        rule, made = self._settings.pool_rule, Finished([0, *itertools.accumulate(group.sizes)])
        assert isinstance(rule, PackRule)
        hand_overs: dict[int, Callable[[], None]] = {}
        if self._device.is_gpu:
            made.finish = lambda number, _: hand_overs[number]()
        with self._device.context(len(group)) as context:
            try:
                for number, rows in enumerate(group.slots):
                    pieces = samples[made.rows[number] : made.rows[number + 1]]
                    with self._meter.busy("decode", fill):
                        columns = rule.columns(pieces, rows, self._settings.metadata)
                    seed = self._seed(group, BatchSlots(number, 0, rows, rows))
                    columns = self._batch_stages.run(context, columns, rows, seed)
                    if (hand_over := context.hand_over()) is not None:
                        hand_overs[number] = hand_over
                    made.batches.append(columns)
            except Exception as error:
                made.error = error
        return made
