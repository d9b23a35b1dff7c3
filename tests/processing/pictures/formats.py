"""Writes HEIC, AVIF, TIFF and GIF files from known pixels."""

import io
import struct

import numpy as np
import pillow_heif
import tifffile
from PIL import Image

from tests.processing.pictures.loader.pictures import encoded

LOSSLESS_HEIC = {"quality": -1, "chroma": 444, "matrix_coefficients": 0}


def heic(pixels, mode=None, orientation=None, **options):
    mode = mode or Image.fromarray(pixels).mode
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
        options["exif"] = options["exif"].tobytes()
    options = ({} if pixels.ndim == 2 else LOSSLESS_HEIC) | {"quality": -1} | options
    pillow_heif.encode(mode, pixels.shape[1::-1], pixels.tobytes(), file := io.BytesIO(), **options)
    return file.getvalue()


def avif(pixels, orientation=None, **options):
    options = {"quality": 100, "subsampling": "4:4:4", "speed": 10} | options
    return encoded(Image.fromarray(pixels), "AVIF", orientation, **options)


def tiff(pixels, orientation=None, **options):
    """tifffile shares no code with Pillow or libtiff."""
    if orientation:
        options["extratags"] = [(0x0112, "H", 1, orientation)]
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def gif(pixels, **options):
    """The pixels may have 256 colours."""
    colours, indices = np.unique(pixels.reshape(-1, 3), axis=0, return_inverse=True)
    picture = Image.fromarray(indices.reshape(pixels.shape[:2]).astype(np.uint8))
    picture.putpalette(colours.tobytes())
    return encoded(picture, "GIF", **options)


def retagged(data, **values):
    """Overwrite a TIFF's tags, by name."""
    with tifffile.TiffFile(file := io.BytesIO(data)) as opened:
        for name, value in values.items():
            opened.pages[0].tags[name].overwrite(value)
    return file.getvalue()


def claiming(data, old, new):
    """Change the size in the header of a HEIC or an AVIF."""
    old, new = (b"ispe" + struct.pack(">4xII", *size) for size in (old, new))
    assert old in data
    return data.replace(old, new)
