"""What a look at the disk does. Each look is made by hand, so nothing here depends on time."""

import shutil
import threading
import weakref
from concurrent.futures import wait

import numpy as np
import onnx
import pytest

from ndserve import Limits
from ndserve.core.errors import NotFound, Unavailable
from ndserve.server.http.app import make_loader
from ndserve.server.repository import loader
from ndserve.server.repository.lifecycle import Lifecycle
from ndserve.tasks.model import Model
from tests.support.graphs import write_onnx
from tests.support.server import wait_until
from tests.support.zips import normalizer, write_affine


class Watched(Lifecycle):
    def __init__(self, path, **limits):
        super().__init__(make_loader(path, None, "cpu", {}, Limits(**limits)), allow_none=True)
        self.load_all()

    def tick(self, times=2):
        for _ in range(times):
            self.look()
            wait(self._updates.values())

    def answer(self, name="m", version=None):
        """The version that answers, and the scale of its weights."""
        engine = self.repository.find(name, version).queue.engine
        [output] = Model(engine).predict([[1, 0]]).values()
        return engine.version, output[0, 0] - 10

    def error(self, version="1"):
        return self.repository.versions("m")[version].error


def test_a_change_is_followed_once_it_has_stayed_for_a_look(tmp_path):
    watched = Watched(write_affine(tmp_path / "m.zip", 1).parent)
    for scale in (2, 3):
        write_affine(tmp_path / "m.zip", scale)
        watched.tick(1)
        assert watched.answer() == ("1", 1)
    watched.tick(1)
    assert watched.answer() == ("1", 3)
    engine = watched.repository.find("m").queue.engine
    watched.tick()
    assert watched.repository.find("m").queue.engine is engine


@pytest.mark.parametrize("kept", [0, 3, 100, -10])
def test_a_half_copied_file_never_displaces_a_working_one(tmp_path, kept):
    new = write_affine(tmp_path / "new.zip", 5).read_bytes()
    model = write_affine(tmp_path / "models/m/model.zip", 1)
    watched = Watched(tmp_path / "models")
    model.unlink()
    watched.tick()
    model.write_bytes(new[:kept])
    watched.tick()
    assert watched.answer() == ("1", 1)
    assert "model.zip" in watched.error() and watched.report()[0].is_stale
    model.write_bytes(new)
    watched.tick()
    assert (watched.answer(), watched.error()) == (("1", 5), None)


def test_files_that_change_during_their_load_are_not_served(tmp_path, monkeypatch):
    watched, start = Watched(write_affine(tmp_path / "m.zip", 1).parent), loader.start
    write_affine(tmp_path / "m.zip", 2)
    with monkeypatch.context() as patch:
        patch.setattr(
            loader, "start", lambda *a, **k: write_affine(tmp_path / "m.zip", 3) and start(*a, **k)
        )
        watched.tick()
    assert watched.answer() == ("1", 1)
    watched.tick()
    assert watched.answer() == ("1", 3)


def test_versions_come_and_go(tmp_path):
    write_affine(tmp_path / "other.zip")
    write_affine(tmp_path / "m/1/model.zip", 1)
    watched = Watched(tmp_path)
    write_affine(tmp_path / "m/10/model.zip", 10)
    write_affine(tmp_path / "m/11/model.zip", np.nan)
    watched.tick()
    assert (watched.answer(), watched.answer(version="1")) == (("10", 10), ("1", 1))
    with pytest.raises(Unavailable, match="NaN"):
        watched.answer(version="11")
    shutil.rmtree(tmp_path / "m/10")
    watched.tick()
    assert watched.answer() == ("1", 1)
    shutil.rmtree(tmp_path / "m")
    watched.tick()
    with pytest.raises(NotFound):
        watched.answer()


def test_a_link_is_followed_to_each_release_that_works(tmp_path):
    def point_at(release):
        (tmp_path / "next").symlink_to(tmp_path / release)
        (tmp_path / "next").replace(tmp_path / "current")

    for release, version, scale in ("a", 1, 1), ("b", 1, 2), ("c", 2, np.nan), ("d", 3, 4):
        write_affine(tmp_path / f"{release}/m/{version}/model.zip", scale)
    point_at("a")
    watched = Watched(tmp_path / "current")
    for release, want in ("b", ("1", 2)), ("c", ("1", 2)), ("gone", ("1", 2)), ("d", ("3", 4)):
        point_at(release)
        watched.tick()
        assert watched.answer() == want
    assert list(watched.repository.versions("m")) == ["3"]


def test_settings_and_external_weights_count_as_the_models_files(tmp_path):
    def save(scale, folder):
        text = "g (float[N, 2] x) => (float[N, 2] y) { y = Add(x, w) }"
        model = onnx.load(write_onnx(folder / "model.onnx", text))
        weights = np.full(2, 9 + scale, "float32")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
        options = {"save_as_external_data": True, "location": "w.dat", "size_threshold": 0}
        onnx.save(model, folder / "model.onnx", **options)

    save(1, tmp_path / "m")
    save(7, tmp_path / "other")
    watched = Watched(tmp_path / "m")
    shutil.copy(tmp_path / "other/w.dat", tmp_path / "m")
    assert watched.answer() == ("1", 1)
    watched.tick()
    assert watched.answer() == ("1", 7)
    (tmp_path / "m/model.toml").write_text("[inputs.x]\nmean = -1\nstd = 1")
    watched.tick()
    assert watched.answer() == ("1", 8)


def test_the_sample_is_checked_at_each_load(tmp_path):
    folder = write_affine(tmp_path / "m/model.zip", 2).parent
    np.save(folder / "sample_input.npy", [[1.0, 2.0]])
    np.save(folder / "sample_output.npy", [[12.0, 24.0]])
    watched = Watched(tmp_path)
    write_affine(folder / "model.zip", 2.01)
    watched.tick()
    assert watched.answer() == ("1", 2)
    assert "on cpu: MISMATCH" in watched.error() and "should be 24" in watched.error()
    (folder / "model.toml").write_text("sample_atol = 0.03")
    watched.tick()
    assert watched.answer() == ("1", pytest.approx(2.01, abs=1e-5))
    (folder / "sample_input.npy").write_text("1, 2")
    watched.tick()
    assert "the sample does not run" in watched.error() and str(tmp_path) not in watched.error()


def test_an_unloaded_model_stays_so_until_it_is_loaded_and_is_let_go(tmp_path):
    watched = Watched(write_affine(tmp_path / "m.zip", 1).parent)
    engine = weakref.ref(watched.repository.find("m").queue.engine)
    assert watched.apply("m", "unload") is None
    wait_until(lambda: engine() is None)
    write_affine(tmp_path / "m.zip", 2)
    watched.tick()
    assert "m" not in watched.repository
    assert watched.apply("m", "load") is None
    assert watched.answer() == ("1", 2)


def test_loads_run_few_at_a_time(tmp_path, monkeypatch):
    together, counts, running = threading.Barrier(2), [], set()
    read = loader.read_blueprint

    def counted(files, *rest):
        running.add(files)
        together.wait(60)
        counts.append(len(running))
        blueprint = read(files, *rest)
        running.remove(files)
        return blueprint

    monkeypatch.setattr(loader, "read_blueprint", counted)
    for number in range(6):
        write_affine(tmp_path / f"{number}.zip")
    Watched(tmp_path, max_loads=2)
    assert (len(counts), max(counts)) == (6, 2)


PARTS = {
    "normalizer.bin": normalizer("STANDARDIZE", b"\0", [0, 0], [2, 2]),
    "labels.txt": b"a\nb",
    "model.toml": b"max_batch_size = 8",
}


def write_whole(folder, scale, without=None):
    write_affine(folder / "model.zip", scale)
    for name in PARTS.keys() - {without}:
        (folder / name).write_bytes(PARTS[name])


@pytest.mark.parametrize("empty", [False, True], ids=["gone", "empty"])
@pytest.mark.parametrize("name", PARTS)
@pytest.mark.parametrize("version", ["1", "2"])
def test_files_that_lack_a_part_are_held_back_until_it_comes(tmp_path, version, name, empty):
    write_whole(tmp_path / "m/1", 2)
    watched, folder = Watched(tmp_path), tmp_path / "m" / version
    write_whole(folder, 6)
    (folder / name).write_bytes(b"") if empty else (folder / name).unlink()
    watched.tick()
    assert watched.answer() == ("1", 1) and watched.report()[0].is_stale
    write_whole(folder, 6)
    watched.tick()
    assert watched.answer() == (version, 3) and not watched.report()[0].is_stale


def test_an_order_or_a_restart_takes_what_was_held_back(tmp_path):
    write_whole(tmp_path / "m/1", 2)
    watched = Watched(tmp_path)
    write_whole(tmp_path / "m/2", 6, without="normalizer.bin")
    watched.tick()
    assert "held back, since the normalizer is gone" in watched.error("2")
    assert Watched(tmp_path).answer() == ("2", 6)
    assert watched.apply("m", "load") is None
    assert watched.answer() == ("2", 6)


@pytest.mark.parametrize("name", PARTS)
def test_the_folders_file_does_not_stand_in_for_a_versions_own(tmp_path, name):
    write_whole(tmp_path / "m/1", 2)
    (tmp_path / "m" / name).write_bytes(PARTS[name])
    watched = Watched(tmp_path)
    write_whole(tmp_path / "m/2", 6, without=name)
    watched.tick()
    assert watched.answer() == ("1", 1) and "version's own" in watched.error("2")


def test_an_emptied_repository_unloads_nothing(tmp_path):
    for version in 1, 2:
        write_affine(tmp_path / f"models/m/{version}/model.zip", version)
    watched = Watched(tmp_path / "models")
    (tmp_path / "models").rename(tmp_path / "away")
    (tmp_path / "models/lost+found").mkdir(parents=True)
    watched.tick()
    assert watched.answer() == ("2", 2) and watched.report()[0].is_stale
    (tmp_path / "away/m").rename(tmp_path / "models/m")
    watched.tick()
    assert watched.answer() == ("2", 2) and not watched.report()[0].is_stale


def test_a_clash_of_names_blocks_only_those_two(tmp_path):
    write_affine(tmp_path / "m/3/model.zip", 3)
    watched = Watched(tmp_path)
    write_affine(tmp_path / "m.zip", 9)
    write_affine(tmp_path / "new.zip", 5)
    watched.tick()
    assert (watched.answer(), watched.answer("new")) == (("3", 3), ("1", 5))
    assert watched.report()[0].is_stale and "same name" in watched.apply("m", "load")
    assert watched.apply("new", "load") is None
    (tmp_path / "m.zip").unlink()
    watched.tick()
    assert [(v.version, v.error) for v in watched.report()[0].versions] == [("3", None)]


def test_a_path_that_is_away_does_not_stop_the_others(tmp_path):
    paths = [write_affine(tmp_path / f"{name}/{name}.zip", 1).parent for name in "ma"]
    watched = Watched(paths)
    shutil.rmtree(paths[1])
    write_affine(paths[0] / "m.zip", 2)
    watched.tick()
    assert (watched.answer(), watched.answer("a")) == (("1", 2), ("1", 1))


def test_the_external_data_of_a_constant_is_watched_too(tmp_path):
    def save(value, folder):
        text = """g (float[N, 2] x) => (float[N, 2] y)
            { w = Constant<value = float {0}>() y = Add(x, w) }"""
        model = onnx.load(write_onnx(folder / "model.onnx", text))
        model.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(np.float32(value)))
        options = {"location": "w.dat", "size_threshold": 0, "convert_attribute": True}
        onnx.save(model, folder / "model.onnx", save_as_external_data=True, **options)

    save(10, tmp_path / "m")
    save(16, tmp_path / "other")
    watched = Watched(tmp_path / "m")
    shutil.copy(tmp_path / "other/w.dat", tmp_path / "m")
    watched.tick()
    assert watched.answer() == ("1", 7)


def test_a_settings_file_that_is_cut_before_its_scaling_is_held_back(tmp_path):
    settings = write_affine(tmp_path / "m/model.zip").with_name("model.toml")
    settings.write_text("max_batch_size = 8\n[inputs.input]\nmean = 0\nstd = 2")
    watched = Watched(tmp_path)
    settings.write_text("max_batch_size = 8\n")
    watched.tick()
    assert watched.answer() == ("1", 1) and "scaling of the inputs" in watched.error()


def test_a_repository_that_is_filled_again_is_compared_with_what_it_served(tmp_path):
    write_whole(tmp_path / "m", 2)
    watched = Watched(tmp_path)
    for change in (
        lambda: shutil.rmtree(tmp_path / "m"),
        lambda: write_affine(tmp_path / "first.zip"),
        lambda: write_whole(tmp_path / "m", 2, without="normalizer.bin"),
    ):
        change()
        watched.tick()
    with pytest.raises(Unavailable, match="the normalizer is gone"):
        watched.answer()
    write_whole(tmp_path / "m", 2)
    watched.tick()
    assert watched.answer() == ("1", 1)
