"""Models are replaced under load. Version n multiplies by n, so an answer shows who gave it."""

import collections
import itertools
import shutil
import time

import numpy as np
import pytest

from tests.reliability.mix import Mix
from tests.support import raw
from tests.support.load import traffic
from tests.support.server import serving, wait_until
from tests.support.zips import write_affine

pytestmark = pytest.mark.slow


def cut_short(model, number):
    model.write_bytes(write_affine(model, number).read_bytes()[:200])


def nan_weights(model, number):
    write_affine(model, np.nan)


def wrong_sample(model, number):
    write_affine(model, -number)
    np.save(model.with_name("sample_input.npy"), [[1.0, 1.0]])
    np.save(model.with_name("sample_output.npy"), [[10.0 + number, 20.0 + number]])


def copied_slowly(model, number):
    whole = write_affine(model.with_name(".whole"), number).read_bytes()
    with model.open("wb", buffering=0) as file:
        for start in range(0, len(whole), 200):
            file.write(whole[start : start + 200])
            time.sleep(0.06)


GOOD, BROKEN = (write_affine, copied_slowly), (cut_short, nan_weights, wrong_sample)


@pytest.mark.parametrize(("workers", "watch"), [(1, True), (2, True), (2, False)])
def test_no_request_fails_and_each_answer_is_from_the_version_it_names(
    tmp_path, long, workers, watch
):
    link = tmp_path / "repository/affine"
    link.parent.mkdir()
    link.symlink_to(write_affine(tmp_path / "releases/1/1/model.zip", 1).parents[1])
    answered, values = collections.Counter(), itertools.cycle(range(1, 5000))

    async def ask(connection, _):
        x = next(values)
        body = {"dtype": "float32", "shape": [1, 2], "data": [x, -x]}
        answer = await connection.ask(raw.post("/models/affine/predict", body))
        assert answer.status == 200, answer
        number = int(answer.json()["version"])
        assert answer.json()["outputs"]["output"]["data"] == [[10 + number * x, 20 - number * x]]
        answered[number] += 1

    def swap(number, write):
        """In turn: in the model's folder, and in a new folder to which the link is then moved."""
        release = link.resolve() if number % 2 else tmp_path / f"releases/{number}"
        write(release / f"{number}/model.zip", number)
        link.with_name(".next").symlink_to(release)
        link.with_name(".next").replace(link)
        if not watch:
            assert server.post("/v2/repository/models/affine/load").is_success == (write in GOOD)

    def has_failed(number):
        versions = server.states()["affine"]["versions"]
        return any((v["version"], v["state"]) == (str(number), "failed") for v in versions)

    mix = Mix(link.parent)
    flags = ["--workers", workers, *(["--watch", "--watch-seconds", 0.05] if watch else [])]
    writers = itertools.cycle([*GOOD, BROKEN[0], GOOD[0], BROKEN[1], *GOOD, BROKEN[2], GOOD[0]])
    swaps = dict(zip(range(2, 102 if long else 11), writers, strict=False))
    with serving(link.parent, *flags) as server:
        wait_until(lambda: server.get("/v2/health/ready").is_success)
        with traffic(server.base_url.port, 16, ask) as running, mix.asking(server.base_url.port):
            wait_until(lambda: running.done() or answered)
            for number, write in swaps.items():
                swap(number, write)
                seen = answered.get if write in GOOD else has_failed
                wait_until(lambda seen=seen, number=number: running.done() or seen(number))
                for older in link.glob("[0-9]*") if write in GOOD else ():
                    if int(older.name) < number:
                        shutil.rmtree(older)
    good = [number for number, write in swaps.items() if write in GOOD]
    assert sorted(answered) == [1, *good]
    print(f"{len(swaps)} swaps, {len(swaps) - len(good)} broken, {answered.total():,} answers")
    print(f"beside them {dict(mix.answered)}")
