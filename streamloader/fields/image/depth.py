"""Pictures whose samples are not of 8 bits: as brightness for an image, as stored for a mask."""

import io
import itertools
import sys
from typing import Any

import numpy as np
import PIL.Image
from numpy.typing import NDArray
from PIL.ExifTags import Base as Tag

from .opening import Opened
from .options import Colour

_UNSIGNED, _SIGNED = 1, 2  # TIFF's sample formats
_WHITE_IS_ZERO, _IN_PLANES = 0, 2
_OF_16_BITS = ("PNG", "PPM", "JPEG2000")  # whose deep grey Pillow gives as 0 to 65,535
_GREY_WEIGHTS = (0.299, 0.587, 0.114)  # Pillow's

# Pillow keeps the high byte of 16-bit colour. Told the other byte order, it keeps the low one.
_SWAPPED = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_LOW_BYTES = {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, other in _SWAPPED.items()
} | {"LA;16B": "RGBA"}  # whose second band is then the low byte of the grey


def in_8_bits(opened: Opened, mode: str, background: Colour | None) -> PIL.Image.Image:
    """The picture in `mode`, or in grey if it is grey: that gives the same for less work."""
    picture = opened.picture
    if (deep := _deep_grey(picture)) is not None:
        values, top = deep
        wide = values.astype(np.uint32 if top < 2**16 else np.uint64)
        picture = PIL.Image.fromarray(((wide * 255 + top // 2) // top).astype(np.uint8))
    if background is not None and (alpha := _alpha(opened.picture)) is not None:
        (picture := picture.convert("RGBA")).putalpha(alpha)
        picture = PIL.Image.alpha_composite(PIL.Image.new("RGBA", alpha.size, background), picture)
    if picture.mode in (mode, "L"):
        return picture
    if "transparency" in picture.info:  # it is dropped anyway, and Pillow would warn
        del (picture := picture.copy()).info["transparency"]
    return picture.convert(mode)


def fine_planes(
    opened: Opened, mode: str, background: Colour | None
) -> list[PIL.Image.Image] | None:
    """Each channel as floats from 0 to 1, or one for grey. None if 8 bits are all that it has."""
    planes = _fine_planes(opened, mode)
    if planes is None or background is None or (alpha := _alpha(opened.picture)) is None:
        return planes
    cover = np.asarray(alpha, np.float32) / 255
    return [
        PIL.Image.fromarray(np.asarray(plane) * cover + level / 255 * (1 - cover))
        for plane, level in zip(itertools.cycle(planes), in_mode(background, mode))
    ]


def in_mode(colour: Colour, mode: str) -> bytes:
    """A colour's level in each channel."""
    pixel = PIL.Image.new("RGB", (1, 1), (colour,) * 3 if isinstance(colour, int) else colour)
    return pixel.convert(mode).tobytes()


def _alpha(picture: PIL.Image.Image) -> PIL.Image.Image | None:
    picture.load()  # some formats tell of transparency only now
    if not picture.has_transparency_data:
        return None
    if picture.mode.startswith("I"):  # which Pillow would clip before it compares
        return PIL.Image.fromarray(np.asarray(picture) != picture.info["transparency"]).convert("L")
    return picture.convert("RGBA").getchannel("A")


def _fine_planes(opened: Opened, mode: str) -> list[PIL.Image.Image] | None:
    picture = opened.picture
    if (deep := _deep_grey(picture)) is not None:
        return [_plane(*deep)]
    if (raw := _raw_mode(opened)) not in _LOW_BYTES:
        return None
    with PIL.Image.open(io.BytesIO(opened.content)) as again:
        tiles: list[Any] = again.tile
        for number, tile in enumerate(tiles):
            is_alone = isinstance(tile.args, str)
            args = _LOW_BYTES[raw] if is_alone else (_LOW_BYTES[raw], *tile.args[1:])
            tiles[number] = tile._replace(args=args)
        values = np.asarray(picture).astype(np.uint16) << 8 | np.asarray(again)
    if raw.startswith("LA"):
        return [_plane(values[..., 1], 65535)]
    planes = [values[..., band] for band in range(3)]
    if mode == "L":
        planes = [sum(map(np.multiply, planes, _GREY_WEIGHTS))]
    return [_plane(plane, 65535) for plane in planes]


def labels(opened: Opened, rows: NDArray[Any], columns: NDArray[Any]) -> NDArray[Any]:
    """The numbers that a mask stores at some of its rows and columns, once it is turned."""
    picture = opened.picture
    if len(picture.getbands()) > 1 or picture.mode == "F":
        raise ValueError(f"a mask has one channel of whole numbers, not mode {picture.mode!r}")
    top, sample_format = _stretched_from(opened), _tag(picture, Tag.SampleFormat, _UNSIGNED)
    if "labels" not in opened.forms:
        opened.forms["labels"] = np.asarray(opened.turned(picture))
    values: NDArray[Any] = opened.forms["labels"][np.ix_(rows, columns)]
    if top:
        stretched_to = 255 if picture.mode == "L" else 65535
        return (values.astype(np.int64) * top + stretched_to // 2) // stretched_to
    if picture.format == "TIFF" and picture.mode in ("L", "I"):  # Pillow has one type for both
        return values.view(f"{'i' if sample_format == _SIGNED else 'u'}{values.itemsize}")
    return values


def _deep_grey(picture: PIL.Image.Image) -> tuple[NDArray[Any], int] | None:
    """Its values and that of white, if it is grey of over 8 bits. Raises if no range is known."""
    is_deep, bits = picture.mode.startswith(("I", "F")), _tag(picture, Tag.BitsPerSample, 8)
    is_signed = _tag(picture, Tag.SampleFormat, _UNSIGNED) == _SIGNED
    has_range = picture.format in ("TIFF", *_OF_16_BITS) and picture.mode != "F"
    if is_signed or (is_deep and not has_range):
        kind = "floats" if picture.mode == "F" else "signed integers" if is_signed else "integers"
        raise ValueError(
            f"it holds {kind}, of which none is known to be black or white. Save it with 8 or 16 "
            "unsigned bits, or as npy for sl.Array"
        )
    if not is_deep:
        is_raw = _tag(picture, Tag.Compression, 1) == 1
        if bits > 8 and is_raw and _tag(picture, Tag.PlanarConfiguration, 1) == _IN_PLANES:
            raise ValueError(
                "it is a 16-bit TIFF in uncompressed planes, which Pillow misreads. Save it "
                "compressed, or with its channels interleaved"
            )
        return None
    top = 2**bits - 1 if picture.format == "TIFF" else 65535
    values = np.asarray(picture)
    values = values.view(np.uint32) if picture.mode == "I" else values
    is_inverted = _tag(picture, Tag.PhotometricInterpretation, 1) == _WHITE_IS_ZERO
    return top - values if is_inverted else values, top


def _plane(values: NDArray[Any], top: int) -> PIL.Image.Image:
    return PIL.Image.fromarray(values.astype(np.float32) / np.float32(top))


def _stretched_from(opened: Opened) -> int | None:
    """The largest number that its file can hold, if Pillow stretches that to its own largest."""
    if (raw := _raw_mode(opened)).startswith(("L;2", "L;4")):
        return (1 << int(raw[2])) - 1
    args = opened.decoder_arguments
    return int(args[1]) if opened.picture.format == "PPM" and len(args) == 2 else None


def _raw_mode(opened: Opened) -> str:
    """Pillow's name for the layout of the stored samples."""
    return str(opened.decoder_arguments[0])


def _tag(picture: Any, tag: int, default: int) -> int:
    """A TIFF tag's first value."""
    value = picture.tag_v2.get(tag, default) if picture.format == "TIFF" else default
    return int(value[0] if isinstance(value, tuple) else value)
