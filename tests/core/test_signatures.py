import io
import zipfile

import msgpack
import numpy as np
import pytest
from PIL import Image

from ndserve.core.card import ImageSpec
from ndserve.core.errors import UnsupportedMedia
from ndserve.core.limits import Limits
from ndserve.core.signatures import ND4J_START, detect_picture_format, is_picture
from ndserve.processing.pictures.preparation import prepare
from tests.processing.pictures.loader.cases import recorded
from tests.processing.pictures.loader.pictures import encoded, woven
from tests.support.paths import MODELS

SPEC = ImageSpec(2, 2, "gray", False, "stretch", (1,), (0,))
PICTURE = woven(32, 32)
REFUSED = [
    ("ICO", encoded(PICTURE, "ICO")),
    ("JPEG 2000", encoded(PICTURE, "JPEG2000")),
    ("Netpbm", encoded(PICTURE, "PPM")),
    ("JPEG XL", b"\0\0\0\x0cJXL \r\n\x87\n"),
    ("SVG", b'<svg width="2" height="2"/>'),
]
READ = [
    *((form, encoded(PICTURE, form)) for form in ("GIF", "TIFF")),
    ("TIFF", encoded(Image.new("I;16B", (2, 2)), "TIFF")),
    ("HEIC", b"\0\0\0\x18ftypheic\0\0\0\0mif1heic"),
    ("HEIC", b"\0\0\0\x18ftypmif1\0\0\0\0mif1heic"),
    ("AVIF", b"\0\0\0\x20ftypavif\0\0\0\0avifmif1miafMA1B"),
    ("AVIF", b"\0\0\0\x1cftypmif1\0\0\0\0mif1avifmiaf"),
]


@pytest.mark.parametrize(("name", "data"), REFUSED, ids=[name for name, _ in REFUSED])
def test_another_format_is_refused_by_name(name, data):
    assert is_picture(data[:32])
    with pytest.raises(UnsupportedMedia, match=f"GIF or BMP, got a picture in {name} format"):
        prepare(data, SPEC, Limits())


def test_32_bytes_tell_every_accepted_picture():
    assert all(is_picture(case.data[:32]) for case in recorded())
    assert all(detect_picture_format(data[:32]) == name for name, data in READ)


def written(save):
    save(file := io.BytesIO(), np.ones(3))
    return file.getvalue()


with zipfile.ZipFile(MODELS / "digits/model.zip") as model:
    ND4J_WRITE = model.read("coefficients.bin")[:64]

OTHER_DATA = {
    "empty": b"",
    "json": b'{"inputs": {"input": [[1, 2, 3]]}}',
    "msgpack": msgpack.packb({"dtype": "uint8", "shape": [4], "data": b"\x89PNG"}),
    "msgpack-of-9-keys": msgpack.packb({str(n): n for n in range(9)}),
    "csv-like-bmp": b"BMI,age,height(cm),weight\n21.5,40,180,70\n",
    "csv-like-gif": b"GIF89a,GIF87a,count\n1,0,3\n",
    "csv-like-netpbm": b"P1,P2,P3\n1,2,3\n",
    "csv-of-one-column": b"P1\n10\n20\n",
    "csv-like-tiff": b"II*,MM\n1,2\n",
    "npy": written(np.save),
    "zip": written(np.savez),
    "nd4j": ND4J_WRITE,
    "wav": b"RIFF\x24\0\0\0WAVEfmt ",
    "mp4": b"\0\0\0\x18ftypmp42\0\0\0\0mp42isom",
}


@pytest.mark.parametrize("name", OTHER_DATA)
def test_other_data_is_no_picture(name):
    assert not is_picture(OTHER_DATA[name])
    with pytest.raises(UnsupportedMedia, match="got data that starts"):
        prepare(OTHER_DATA[name], SPEC, Limits())


@pytest.mark.parametrize("mode", ["HEAP", "DIRECT", "JAVACPP", "LONG_SHAPE", "MIXED_DATA_TYPES"])
def test_every_allocation_mode_starts_an_nd4j_array(mode):
    assert ND4J_START.match(len(mode).to_bytes(2, "big") + mode.encode() + bytes(8))


@pytest.mark.parametrize("name", OTHER_DATA)
def test_only_what_nd4j_wrote_is_an_nd4j_array(name):
    assert bool(ND4J_START.match(OTHER_DATA[name])) == (name == "nd4j")


@pytest.mark.parametrize("text", ["x,y", "x\u8ef8,y", "\nHEAP", "\t\u4e2d,y"])
def test_utf_16_is_no_nd4j_array(text):
    assert not ND4J_START.match(text.encode("utf-16-be"))
