"""Explanations of the example models, and their heat maps."""

import io

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import ExifTags, Image, ImageDraw, ImageFilter

import ndserve
from ndserve import layers as L
from ndserve.core.errors import InputError
from ndserve.core.explain_options import METHODS
from tests.support.boxes import drawn_scenes
from tests.support.manual import blocks
from tests.support.paths import MODELS

SAMPLE = (MODELS / "shapes/sample.png").read_bytes()
# Each digit is one stroke through these x, y.
STROKES = [
    [15, 5, 9, 8, 7, 16, 10, 23, 17, 22, 21, 14, 19, 6, 15, 5],
    [14, 5, 14, 23],
    [8, 9, 12, 5, 18, 6, 18, 12, 7, 22, 22, 22],
    [9, 7, 15, 5, 19, 8, 12, 14, 17, 14, 20, 18, 16, 23, 8, 22],
    [11, 5, 7, 16, 21, 16, 17, 16, 17, 6, 17, 24],
    [20, 5, 10, 5, 9, 13, 16, 12, 20, 17, 16, 23, 8, 22],
    [17, 4, 11, 10, 9, 18, 13, 23, 19, 19, 17, 14, 10, 16],
    [7, 7, 21, 7, 12, 24],
    [14, 14, 9, 9, 14, 5, 19, 8, 9, 19, 13, 24, 19, 20, 14, 14],
    [19, 9, 15, 5, 9, 8, 10, 14, 18, 12, 19, 8, 16, 24],
]


@pytest.fixture(scope="module")
def shapes():
    return ndserve.load(MODELS / "shapes")


def encoded(picture, **options):
    picture.save(file := io.BytesIO(), "PNG", **options)
    return file.getvalue()


def peak(heat, size):
    """In pixels of a picture of this size."""
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    return np.array([column + 0.5, row + 0.5]) / heat.shape[::-1] * size


def holds(box, point):
    return box[0] <= point[0] <= box[2] and box[1] <= point[1] <= box[3]


def hottest(png):
    """The backdrop is gray, and the hottest colour has the most red and green."""
    picture = Image.open(io.BytesIO(png))
    return picture.size, peak(np.asarray(picture, int) @ [1, 1, -1], picture.size)


@pytest.mark.parametrize("method", METHODS)
def test_the_heat_for_a_box_peaks_inside_it(shapes, method, request):
    """With `--long -s`, it prints the manual's figures."""
    inside, checks = [], []
    few = 10 if method == "integrated_gradients" else 30
    scenes = drawn_scenes(77, 200 if request.config.getoption("--long") else few)
    for number, (picture, _) in enumerate(scenes):
        if boxes := shapes.detect(picture)[0]:
            rank = number % len(boxes)
            found = shapes.explain(picture, method=method, target=f"box:{rank}")
            assert found.targets[0]["value"] == pytest.approx(boxes[rank].confidence)
            size = Image.open(io.BytesIO(picture)).size
            inside.append(holds(boxes[rank].box, peak(found["input"][0].sum(axis=0), size)))
            checks += found.completeness or []
    print(f"\n{method}: {sum(inside)} of {len(inside)}")
    assert np.mean(inside) >= 0.9
    for key in ("error", "steps") if checks else ():
        print(key, "median and most:", np.percentile([check[key] for check in checks], [50, 100]))
    assert all(check["error"] <= 0.02 for check in checks)


@pytest.mark.parametrize("target", [None, "8"])
def test_integrated_gradients_sum_to_the_change_that_predict_shows(target):
    digits = ndserve.load(MODELS / "digits")
    sample = np.asarray(Image.open(MODELS / "digits/sample.png").convert("L").resize((28, 28)))
    x = np.stack([sample / 255, sample.T / 255, sample * 0.99])[:, None].astype(np.float32)
    found = digits.explain(x, target=target)
    assert found["input"].shape == x.shape
    classes = [chosen["index"][0] for chosen in found.targets]
    change = (digits.predict(x)["output"] - digits.predict(0 * x)["output"])[range(3), classes]
    np.testing.assert_allclose(found["input"].sum(axis=(1, 2, 3)), change, rtol=0.02)


def test_a_box_is_measured_from_its_ground(shapes):
    x = np.ones((2, 3, 96, 96), np.float32) * np.reshape([0.9, 0.8, 0.6], (3, 1, 1))
    ground = x.copy()
    x[0, :, 20:50, 30:70] = x[1, :, 50:90, 10:40] = 0
    found = shapes.explain(x)
    assert not found["input"][x == ground].any()
    for row, target in enumerate(found.targets):
        place = (row, *target["index"])
        change = shapes.predict(x)["output"][place] - shapes.predict(ground)["output"][place]
        assert found["input"][row].sum() == pytest.approx(change, rel=0.02)


def test_a_box_is_chosen_by_label_or_rank(shapes):
    for rank, box in enumerate(shapes.detect(SAMPLE)[0]):
        [target] = shapes.explain(SAMPLE, method="grad_cam", target=box.label).targets
        assert (target["rank"], target["box"]) == (rank, list(box.box))
    with pytest.raises(InputError, match=r"no 'box:3' in image 0: at threshold=0\.5 its boxes are"):
        shapes.explain(SAMPLE, target="box:3")
    assert shapes.explain(SAMPLE, method="grad_cam", target="box:3", threshold=0).layer == "leaky7"
    with pytest.raises(InputError, match="iou is 2; expected a number"):
        shapes.explain(SAMPLE, iou=2)
    with pytest.raises(InputError, match="did you mean 'circle'"):
        shapes.explain(SAMPLE, target="circles")


@pytest.mark.parametrize("resize", ["stretch", "letterbox", "crop"])
@pytest.mark.parametrize(
    ("method", "channels_last"),
    [("integrated_gradients", False), ("integrated_gradients", True), ("grad_cam", True)],
)
def test_a_heat_map_lies_on_the_upright_picture(tmp_path, resize, method, channels_last):
    """The network sums the pixels of a part of its input, so the heat is at the one bright spot."""
    layout = {"channels_last": channels_last}
    stack = [
        L.Cropping2D((0, 20, 24, 0), **layout),
        L.Conv2D(1, 3, has_bias=False, **layout),
        L.GlobalPooling("sum", **layout),
    ]
    network = ndserve.Network.stack(stack, (64, 64, 3) if channels_last else (3, 64, 64))
    network.set_weights({"layer1/W": np.ones((1, 3, 3, 3))})
    network.export(
        tmp_path / "sum.onnx", {"image": {"range": [0, 1], "channels": "rgb", "resize": resize}}
    )
    upright = Image.new("RGB", (300, 120))
    upright.paste("white", spot := (170, 15, 190, 35))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    stored = encoded(upright.transpose(Image.Transpose.ROTATE_90), exif=exif)
    client = TestClient(ndserve.create_app(tmp_path / "sum.onnx"))
    route = f"/models/sum/explain?method={method}"
    size, point = hottest(
        client.post(route, content=stored, headers={"accept": "image/png"}).content
    )
    assert (size, holds(spot, point)) == ((300, 120), True)


def draw_digit(points):
    large = Image.new("L", (224, 224))
    ImageDraw.Draw(large).line([8 * n for n in points], fill=255, width=22, joint="curve")
    return large.reduce(8)


def test_grad_cam_of_a_dl4j_zip_lies_nearer_the_strokes_than_an_even_map():
    """With `-s`, it prints the manual's figures."""
    digits, pictures = ndserve.load(MODELS / "digits"), list(map(draw_digit, STROKES))
    x = np.reshape(pictures, (10, 784)) / 255
    found = digits.explain(x, method="grad_cam")
    assert [target["label"] for target in found.targets] == list("0123456789")
    # The 8 x 8 cells are centred on the pixels 6.5 to 20.5, and the map ends a cell further out.
    heat = found["input"].reshape(10, 28, 28)
    assert np.array_equal(np.flatnonzero(heat.any(axis=(0, 1))), range(4, 24))
    maps = digits.predict(x, outputs="conv2")["conv2"]
    # The other classes are lowered, since a probability near 1 has no precise gradient.
    gradients = digits.backward(x, np.eye(10) - 1, wrt=["conv2"])["conv2"]
    cells = np.maximum((maps * gradients.mean(axis=(2, 3), keepdims=True)).sum(axis=1), 0)
    even = np.array([Image.fromarray(c).resize((28, 28), Image.Resampling.BILINEAR) for c in cells])
    near = np.array([picture.filter(ImageFilter.MaxFilter(3)) for picture in pictures]) > 63
    ours, evens = ((h * near).sum(axis=(1, 2)) / h.sum(axis=(1, 2)) for h in (heat, even))
    print(f"\non the strokes: {ours.mean():.0%}, and {evens.mean():.0%} if spread evenly")
    assert (ours > evens).all()


def test_the_manuals_example_runs(monkeypatch, capsys):
    monkeypatch.chdir(MODELS.parent)
    exec(blocks("explanations.md", "python")[0], {})
    assert capsys.readouterr().out.startswith("(1, 784) 3 0.00")


def test_the_command_writes_a_heat_map_or_arrays(ndserve, tmp_path):
    (tmp_path / "in.png").write_bytes(SAMPLE)
    code, text = ndserve("explain", MODELS / "shapes", "in.png", "--target=circle", "-o", "out.png")
    assert (code, "circle, box:" in text) == (0, True)
    size, point = hottest((tmp_path / "out.png").read_bytes())
    assert (size, holds((50, 36, 180, 166), point)) == ((480, 360), True)

    # The network is 2 * (x - [1, 2]) / [2, 4], and x is [5, 6].
    assert ndserve("explain net.zip x.npy --target 1 --baseline 2 -o out.npz")[0] == 0
    np.testing.assert_allclose(np.load("out.npz")["input"], [[0, 2]], atol=1e-6)
    for line, message in (
        ("net.zip x.npy -o out.png", "a heat map needs an image"),
        ("net.zip x.npy -o out.jpg", "expected a .png, or a .npz"),
        ("net.zip in.png -o in.png", "would overwrite"),
        ("net.zip absent.npy -o out.npz", "absent.npy"),
    ):
        code, text = ndserve(f"explain {line}")
        assert (code, message in text) == (1, True), text


def test_the_command_keeps_the_batch_axis_of_a_lone_sample(ndserve):
    np.save("lone.npy", [5, 6])
    assert ndserve("explain net.zip lone.npy --target 1 --baseline lone.npy -o out.npz")[0] == 0
    assert np.load("out.npz")["input"].tolist() == [[0, 0]]
