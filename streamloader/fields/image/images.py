"""The `Images` field."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from streamloader.devices.device import DeviceContext
from streamloader.fields.column import BatchSlots, ColumnBuilder

from .images_options import ImagesOptions


@dataclass(frozen=True, kw_only=True)
class Images(ImagesOptions):
    """Every picture of a sample whose extension matches a pattern, such as `"*.jpg"`.

    They come in the order of their names, with `2.jpg` before `10.jpg`, along an axis after the
    batch's. Zeros follow the last one, and `<name>_count` says how many there are. A record's
    feature may also be a list of pictures. A `Filter` or `Map` sees a list of bytes.

    It takes the arguments of `Image`, and needs a `size`. The loader then fetches every member of
    each sample.

    Args:
        count: The length of that axis.
        same_crop: Makes each random choice once for all of a sample's pictures, as frames need.
        keep: Which to keep of more than `count`: the `"first"`, or `"spaced"` evenly from the first
            to the last. With `"all"`, such a sample is an error.
        default: A level or an RGB colour for all the slots of a sample with no picture.
    """

    def builder(
        self,
        name: str,
        context: DeviceContext,
        batches: Sequence[BatchSlots],
        needed: Mapping[str, ColumnBuilder],
    ) -> ColumnBuilder:
        from .images_builder import ImagesBuilder

        return ImagesBuilder(name, self, context, batches)
