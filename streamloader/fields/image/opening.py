"""Opens a picture with Pillow, and says which way up it is, before its pixels take memory."""

import io
from dataclasses import dataclass

import PIL.Image

from . import orientation
from .orientation import TURNS, UNSTATED


@dataclass(frozen=True)
class Opened:
    """A picture that is still to be decoded and turned."""

    picture: PIL.Image.Image
    content: bytes
    orientation: int  # as its tag says, if that is to be obeyed
    turn: int  # the orientation of the pixels that Pillow gives

    @property
    def size(self) -> tuple[int, int]:
        """Its width and height, once it is turned."""
        return orientation.upright_size(self.picture.size, self.turn)

    def turned(self, decoded: PIL.Image.Image) -> PIL.Image.Image:
        return decoded.transpose(TURNS[self.turn]) if self.turn in TURNS else decoded


def pixel_limit() -> float:
    """The most that Pillow opens."""
    return 2 * (PIL.Image.MAX_IMAGE_PIXELS or float("inf"))


def open_image(content: bytes, turns: bool = False) -> Opened:
    """Reads a picture's header. With `turns`, it is to come out upright."""
    plain, exif = orientation.split_exif(content)
    try:
        picture = PIL.Image.open(io.BytesIO(plain))
    except PIL.UnidentifiedImageError:
        raise ValueError(f"its {len(content):,} bytes start with {content[:12]!r}") from None
    except PIL.Image.DecompressionBombError:
        raise ValueError(
            f"it has over {pixel_limit():,.0f} pixels, which is twice PIL.Image.MAX_IMAGE_PIXELS. "
            "Raise that to read it"
        ) from None
    if picture.format == "EPS":
        raise ValueError("it is PostScript, which Pillow would run as a program")
    if picture.format == "TIFF":  # which Pillow always turns
        stated = orientation.known(picture.getexif().get(orientation.TAG))
        if stated in TURNS and "xmp" in picture.info:
            picture.load()  # if only its XMP says so, its size is not right until then
        return Opened(picture, plain, stated if turns else UNSTATED, UNSTATED)
    stated = orientation.stated(picture, plain, exif) if turns else UNSTATED
    return Opened(picture, plain, stated, stated)
