"""Each side runs its own source, and the spread of their ratios is reported."""

import shutil
import subprocess

import pytest

from benchmarks import processes, sources
from benchmarks.bench import Bench, Failure
from benchmarks.rounds import LATENCY, THROUGHPUT
from benchmarks.sections import release
from benchmarks.servers.ours import Ndserve, NdserveJson
from benchmarks.workloads import make


@pytest.fixture
def work_folder(tmp_path, monkeypatch):
    for module in sources, processes:
        monkeypatch.setattr(module, "HOME", tmp_path)


def test_a_commit_that_is_not_in_the_history_is_skipped(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sources, "RELEASE", "0" * 40)
    bench = Bench(tmp_path, "cpu", rounds=1, seconds=1, peers=["release"], workloads=[])
    assert list(release.measure(bench)) == bench.failures == []
    assert "the release is skipped: " in capsys.readouterr().err


def test_the_release_is_extracted_afresh_and_imported(work_folder):
    if reason := sources.why_unavailable(sources.RELEASE):
        pytest.skip(reason)
    stray = sources.extract(sources.RELEASE) / "stray.py"
    stray.touch()
    sources.check_import(sources.extract(sources.RELEASE))
    assert not stray.exists()


def test_an_import_from_elsewhere_is_caught(tmp_path, work_folder):
    sources.check_import(sources.CHECKOUT)
    with pytest.raises(Failure):
        sources.check_import(tmp_path)


def test_a_server_runs_the_source_that_it_is_given(tmp_path):
    (package := tmp_path / "source" / "ndserve").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "__main__.py").write_text("print('the given source')")
    command = Ndserve("cpu", source=package.parent).prepare(make("mlp", tmp_path), tmp_path, 0)
    assert subprocess.check_output(command, cwd=tmp_path, timeout=30) == b"the given source\n"


@pytest.mark.skipif(not shutil.which("taskset"), reason="needs taskset")
def test_json_gets_the_right_answer(tmp_path):
    with processes.serving(NdserveJson("cpu", source=sources.CHECKOUT), make("mlp", tmp_path)):
        pass


@pytest.mark.parametrize(("starts", "spread"), [(4, " | "), (5, "0.500 to 0.500 | 0.500 to 0.500")])
def test_the_spread_needs_enough_starts(starts, spread):
    pair = {"checkout": [2], "release": [1]}
    start = dict.fromkeys((LATENCY, THROUGHPUT, release.READY, release.MEMORY), pair)
    commit, latency, *_ = release.tables({"mlp": {"commit": "abc", "starts": [start] * starts}})
    assert "`abc`" in commit
    assert latency.endswith(f"| 2.00 (2.00 to 2.00) | {starts} | 0.500x | {spread} |")
