"""`ndserve load`, as a user types it."""

import json
import os
import re
import signal
import socket
import subprocess
import time
from html.parser import HTMLParser
from pathlib import Path

import msgpack
import numpy as np
import pytest

from ndserve.cli.main import main
from tests.cli.load.scripted import reply, scripted
from tests.support.paths import MODELS
from tests.support.server import COMMAND, serving, unpack, wait_until

BRIEFLY = "--duration", "50ms", "--warm-up", "0", "--concurrency", "2"


@pytest.fixture
def load(tmp_path, monkeypatch, capsys):
    """Gives the exit status, the text, and the JSON report if there is one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NDSERVE_API_KEY", raising=False)

    def run(url, model, *flags):
        Path("r.json").unlink(missing_ok=True)
        with pytest.raises(SystemExit) as stop:
            main(["load", str(url), "--model", model, "--json=r.json", *BRIEFLY, *map(str, flags)])
        code, text = stop.value.code, "".join(capsys.readouterr())
        report = json.loads(Path("r.json").read_text()) if Path("r.json").exists() else None
        return (1, text + code, report) if isinstance(code, str) else (code, text, report)

    return run


def test_a_sweep_counts_just_what_the_server_does(load, server):
    before = server.metric("requests_total", model="digits", route="predict", code="200")
    code, text, report = load(server.base_url, "digits", "--concurrency", "1,2,5")
    after = server.metric("requests_total", model="digits", route="predict", code="200")
    assert code == 0 and [step["concurrency"] for step in report["steps"]] == [1, 2, 5]
    assert sum(step["succeeded"] for step in report["steps"]) + 1 == after - before
    assert len(re.findall(r"^ +[125] +- ", text, re.MULTILINE)) == 3 and "\r" not in text


@pytest.mark.parametrize(
    ("model", "flags", "described"),
    [
        ("tokens", [], "'input' float32 [1, 40]"),
        ("affine", ["--version", 1, "--format", "json"], "application/json"),
        ("sequence", ["--shape", "4x3x9"], "[4, 3, 9]"),
        ("sequence", ["--shape", "input=2,3,5", "--shape", "input_mask=2,5"], "[2, 5]"),
        ("pair <b>&é", ["--shape", "x=[6, 3]"], "'places' int64 [6, 2]"),
        ("sevens", ["--shape", "1,77"], "[1, 77]"),
        ("shapes", ["--detect", "--input", MODELS / "shapes/sample.png"], "image/png"),
    ],
)
def test_inputs_are_valid(load, server, model, flags, described):
    code, text, report = load(server.base_url, model, *flags)
    assert code == 0, text
    assert described in report["request"] and report["steps"][0]["failed"] == 0


def test_files_of_every_kind_are_taken(load, server):
    np.save("a.npy", [[1.0, 2.0]])
    np.savez("b.npz", input=np.array([[1, 2]], ">i4"))
    Path("c.json").write_text('{"inputs": [[1, 2]]}\r\n', "utf-8-sig")
    Path("d.bin").write_bytes(msgpack.packb({"inputs": [[1, 2]]}))
    for name in "a.npy", "input=a.npy", "b.npz", "c.json", "d.bin":
        code, text, report = load(server.base_url, "affine", "--input", name)
        assert code == 0 and report["steps"][0]["failed"] == 0, text


def test_each_request_has_the_prefix_the_key_and_the_files_values(load, monkeypatch):
    monkeypatch.setenv("NDSERVE_API_KEY", "first second")
    np.savez("x.npz", x=np.array([[3, 4]], ">f4"))
    with scripted(lambda number: reply()) as server:
        assert load(f"{server.url}/", "m", "--version", 7, "--input", "x.npz")[0] == 0
    path, headers, body = server.requests[-1]
    assert (path, headers["authorization"]) == ("/ml/models/m/predict?version=7", "Bearer first")
    assert unpack(msgpack.unpackb(body)["inputs"]["x"]).tolist() == [[3, 4]]


def test_https_and_keys(load, guarded):
    url, key = guarded.base_url, "--api-key=callers-secret"
    assert "--ca-file" in load(url, "affine", key)[1]
    assert "NDSERVE_API_KEY" in load(url, "affine", "--insecure")[1]
    assert "does it speak http?" in load(url.copy_with(scheme="http"), "affine")[1]
    code, text, report = load(url, "affine", key, "--ca-file", guarded.authority, "--html=r.html")
    assert code == 0 and report["steps"][0]["failed"] == 0
    assert "secret" not in text + Path("r.json").read_text() + Path("r.html").read_text()


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ([], 0, "(503: 1)"),
        (["--max-p99=1000s"], 3, "1 requests failed, which is 10%, over 0%"),
        (["--max-p99=1000s", "--max-failed=10%"], 0, ""),
        (["--max-p99=4", "--max-failed=10"], 3, "ms, over 4 ms"),
        (["--max-failed=0"], 3, "over 0%"),
        (["--min-rate=100", "--max-failed=10"], 3, "a second, under 100"),
    ],
)
def test_thresholds(load, flags, code, words):
    with scripted(lambda n: time.sleep(0.005) or reply(503 if n == 3 else 200)) as server:
        got, text, report = load(server.url, "m", "--rate=100", "--duration=0.1", *flags)
    assert (got, bool(report["missed"])) == (code, bool(code)) and words in text


def test_a_test_in_which_nothing_succeeds_fails(load):
    with scripted(lambda number: reply(503)) as server:
        code, text, _ = load(server.url, "m", "--html=r.html")
    assert code == 3 and "no request succeeded" in text


def test_the_rate_that_is_found_met_the_budget(load):
    with scripted(lambda number: time.sleep(0.01) or reply()) as server:
        code, text, report = load(server.url, "m", "--find-rate", "--max-p99=30s")
        assert code == 0 and "The highest rate with a p99 within 30000 ms" in text
        # Two connections cannot get more from a server that takes 10 ms.
        assert 0 < report["highest_rate"] == report["steps"][-1]["rate"] <= 200
        code, text, report = load(server.url, "m", "--find-rate", "--max-p99=5")
        assert (code, report["highest_rate"]) == (3, None) and "no rate meets" in text
        assert len(report["steps"]) < 11


def test_the_page_stands_alone_and_names_stay_text(load, server):
    flags = "--rate=100,200", "--max-p99=0.001", "--html=r.html"
    assert load(server.base_url, "pair <b>&é", *flags)[0] == 3
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(Path("r.html").read_text("utf-8"))
    assert texts.count("Load test of pair <b>&é") == 2 and "Missed:" in texts
    assert sum(tag == "svg" for tag, _ in tags) == 2 + 2 * 3
    assert not any(tag == "script" or more.keys() & {"src", "href"} for tag, more in tags)


@pytest.mark.parametrize(
    ("model", "flags", "words"),
    [
        ("afine", [], "did you mean 'affine'"),
        ("..", [], "no model can be named"),
        ("sevens", [], "pass --shape or --input"),
        ("affine", ["--shape=1,3"], "expected [-1, 2]"),
        ("affine", ["--shape=0,2"], "expected positive sizes"),
        ("affine", ["--shape=99999,99999"], "too large"),
        ("affine", ["--shape=imput=1,2"], "did you mean 'input'"),
        ("pair <b>&é", ["--shape=1,3"], "NAME=SIZES"),
        ("affine", ["--input=absent.npy"], "absent.npy: No such file"),
        ("affine", ["--input=in.json", "--html=in.json"], "would overwrite"),
        ("affine", ["--html=absent/r.html"], "absent/r.html: No such file"),
        ("affine", ["--html=r.json"], "the same file"),
        ("affine", ["--detect"], "a trial request"),
        ("affine", ["--task=detect"], "a trial request"),
        ("affine", ["--find-rate"], "--max-p99"),
        ("affine", ["--rate=5", "--concurrency=1,2"], "one number"),
        ("affine", ["--rate=1,000"], "write 1000"),
        ("affine", ["--rate=nan"], "a positive number"),
        ("affine", ["--duration=0"], "a time from 10ms"),
        ("affine", ["--concurrency=0"], "from 1 to 10000"),
        ("affine", ["--api-key=a\r\nb"], "the key"),
    ],
)
def test_a_mistake_is_named_before_any_load(load, server, model, flags, words):
    Path("in.json").write_text("[[1, 2]]")
    code, text, report = load(server.base_url, model, *flags)
    assert code in (1, 2) and words in text and report is None


def test_an_address_that_leads_to_no_ndserve(load):
    with socket.socket() as unused, scripted(None) as other:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert "no answer from" in load(f"http://{address}", "m")[1]
        assert "expected the server's address" in load(address, "m")[1]
        assert "hidden" not in load(f"http://me:hidden@{address}", "m")[1]
        assert "does not answer as ndserve does" in load(f"{other.url}/other", "m")[1]


def started(server, *flags, **streams):
    """A long test in a process of its own, once it sends requests."""
    before = server.metric("requests_total", route="predict")
    command = *COMMAND, "load", str(server.base_url), "--model=affine", "--json=-", "--rate=200"
    process = subprocess.Popen(
        [*command, "--duration=1m", "--warm-up=0", *flags], stdout=subprocess.PIPE, **streams
    )
    wait_until(lambda: server.metric("requests_total", route="predict") > before + 80)
    return process


def test_a_terminal_shows_progress_and_ctrl_c_keeps_the_figures(server):
    termios = pytest.importorskip("termios")
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    with started(server, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while not re.search(rb"\rat 200 a second .* \d+/60 s, [\d.]+/s, p99 .* 0 failed", shown):
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        report = json.load(process.stdout)
    os.close(ours)
    assert (process.returncode, report["stopped"]) == (130, "interrupted")
    assert report["steps"][0]["succeeded"] > 0


@pytest.mark.slow
def test_a_server_that_dies_ends_the_test_with_what_was_measured(folder):
    with serving(folder / "affine") as server, started(server, stderr=subprocess.PIPE) as process:
        server.process.kill()
        printed, complaint = process.communicate(timeout=40)
    [step] = json.loads(printed)["steps"]
    assert process.returncode == 1 and step["succeeded"] and step["failures"]["unsent"]
    assert b"stopped: the server takes no more connections" in complaint
    assert b"Traceback" not in complaint
