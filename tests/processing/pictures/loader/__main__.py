"""`python -m tests.processing.pictures.loader record` writes recorded.zip.

`measure` prints the differences. Both need Java 17 and Maven, on x86-64 Linux.
"""

import argparse
import subprocess
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from tests.processing.pictures.formats import tiff
from tests.processing.pictures.loader.cases import Case, Steps, save
from tests.processing.pictures.loader.pictures import encoded, of_every_kind, woven

PROJECT = Path(__file__).parent


def loaded_by_dl4j(jobs):
    """Yields a case for each job: a name, a picture, (channels, height, width) and its steps."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, files, lines = Path(scratch), {}, []
        for index, (_, data, shape, (crop, first)) in enumerate(jobs):
            if data not in files:
                files[data] = folder / f"{index}.picture"
                files[data].write_bytes(data)
            fields = files[data], folder / f"{index}.npy", crop, *shape, *(first or ())
            lines.append("\t".join(map(str, fields)) + "\n")
        (folder / "jobs").write_text("".join(lines))
        options = ["-Djavacpp.platform=linux-x86_64", f"-Dmdep.outputFile={folder}/classpath"]
        maven = ["mvn", "-B", "-q", "dependency:build-classpath", *options]
        subprocess.run(maven, cwd=PROJECT, check=True)
        java = ["java", "-cp", (folder / "classpath").read_text(), "Load.java", folder / "jobs"]
        subprocess.run(java, cwd=PROJECT, check=True)
        for index, (name, data, _, steps) in enumerate(jobs):
            yield Case(name, data, np.load(folder / f"{index}.npy"), steps)


def record():
    # Of a 26 x 18 picture: shrunk, halved, in grey at its own size, and stretched one way.
    shapes = [(3, 7, 11), (3, 9, 13), (1, 18, 26), (1, 41, 5)]
    pictures = of_every_kind(26, 18, seed=0)
    jobs = [(name, data, shape) for name, data in pictures.items() for shape in shapes]
    jobs.append(("colour.png", pictures["colour.png"], (3, 47, 59)))
    for width, height, turn in [(1, 1, 1), (1, 300, 1), (5000, 2, 1), (701, 503, 1), (701, 503, 7)]:
        name, data = f"{width}x{height}-{turn}.png", encoded(woven(width, height), "PNG", turn)
        jobs += [(name, data, shape) for shape in [(3, 23, 31), (1, 600, 3)]]
    jobs += [(name, data, shapes[0]) for name, data in write_tiffs().items()]
    save(list(loaded_by_dl4j([*((*job, Steps()) for job in jobs), *list_stepped_jobs(pictures)])))


def write_tiffs():
    noise = np.random.default_rng(0).integers(0, 256, (9, 14, 4), "uint8")
    rgb, gray = noise[..., :3], noise[..., 0]
    return {
        "colour.tif": tiff(rgb),
        "turned-6.tif": tiff(rgb, 6),
        "gray.tif": tiff(gray),
        "1-bit.tif": tiff(gray > 127),
        "palette.tif": encoded(Image.fromarray(rgb).quantize(16), "TIFF"),
        "alpha.tif": tiff(noise, extrasamples=["unassalpha"]),
    }


def list_stepped_jobs(kinds):
    """The crop and a first resize, alone and together."""
    crop, wide, tall = Steps(crop=True), (13, 20), (31, 22)
    every = [crop, *(Steps(cropped, first) for cropped in (False, True) for first in (wide, tall))]
    # The sides differ by an even number, by an odd one, by one, which cuts nothing, and by none.
    pictures = {name: kinds[name] for name in ["colour.jpg", "gray.png", "turned-6.jpg"]}
    for width, height in [(18, 26), (37, 14), (15, 40), (20, 19), (21, 21)]:
        pictures[f"{width}x{height}-1.png"] = encoded(woven(width, height), "PNG", 1)
    for name, data in pictures.items():
        for shape in (3, 6, 6), (3, 4, 7), (1, 23, 5):
            yield from ((name, data, shape, steps) for steps in every)
    for name, data in kinds.items():
        if "turned" in name or name in ("cmyk.jpg", "alpha.png", "565.bmp", "16-bit-gray.png"):
            yield from ((name, data, (3, 5, 6), steps) for steps in [crop, Steps(True, tall)])
    # Here the loader has nothing left to resize.
    yield "colour.png", kinds["colour.png"], (3, 18, 22), crop
    yield "colour.png", kinds["colour.png"], (1, *wide), Steps(first=wide)


def measure():
    shapes = [(1, 28, 28), (3, 224, 224), (3, 416, 416)]
    pictures = [*of_every_kind(97, 61, seed=1).items(), *of_every_kind(640, 480, seed=2).items()]
    photo = np.random.default_rng(3).integers(0, 256, (3024, 4032, 3), "uint8")
    pictures.append(("12-megapixel.jpg", encoded(Image.fromarray(photo), "JPEG", 6)))
    jobs = [(*picture, shape, Steps()) for picture in pictures for shape in shapes]
    for steps in Steps(crop=True), Steps(first=(256, 341)), Steps(True, (256, 341)):
        jobs += [(*picture, shape, steps) for picture in pictures for shape in shapes[:2]]
    found = defaultdict(list)
    for case in loaded_by_dl4j(jobs):
        both = case.differences(), case.differences(filter="pillow")
        found[f"{case.name}{case.steps}"].append([[x.max(), x.mean()] for x in both])
    print(f"{'levels of 255':42}{'largest':>9}{'mean':>9}    and with filter = 'pillow'")
    for name, rows in found.items():
        largest, mean = np.max(rows, axis=0)[:, 0], np.mean(rows, axis=0)[:, 1]
        print(f"{name:42}{largest[0]:9.2f}{mean[0]:9.3f}{largest[1]:9.0f}{mean[1]:9.1f}")


if __name__ == "__main__":
    commands = {"record": record, "measure": measure}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    commands[parser.parse_args().command]()
