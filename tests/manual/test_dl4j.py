"""The DL4J guides, with their Java run in real DL4J.

`python -m tests.manual.test_dl4j` writes docs/examples/, for readers who follow them without Java.
"""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.manual.reader import Reader
from tests.manual.steps import find_steps
from tests.oracle.jvm import _native_platform, missing_tools
from tests.support.manual import blocks, section
from tests.support.paths import MODELS, ROOT

PROJECT = Path(__file__).parent / "dl4j"
GUIDES = ("dl4j.md", "dl4j-pipelines.md")


def write_program():
    def find_snippets(place):
        return "".join(blocks(place[1], "java", place[2]))

    return re.sub(r"// (\S+\.md): (.*)", find_snippets, (PROJECT / "Guides.java").read_text())


def run_program(folder):
    shutil.copytree(MODELS, folder / "models")
    (folder / "Guides.java").write_text(write_program())
    options = [f"-Djavacpp.platform={_native_platform()}", f"-Dmdep.outputFile={folder}/classpath"]
    maven = ["mvn", "-B", "-q", "dependency:build-classpath", *options]
    subprocess.run(maven, cwd=PROJECT, check=True)
    java = ["java", "-Xmx512m", "-cp", (folder / "classpath").read_text(), "Guides.java"]
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run(java, cwd=folder, env=env, check=True, timeout=600)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guides")
    run_program(folder)
    return folder


@pytest.mark.parametrize("page", GUIDES)
def test_the_program_has_all_the_java_of_a_guide(page):
    program = write_program()
    assert [text for text in blocks(page, "java") if text not in program] == []


@pytest.mark.live
@pytest.mark.slow
@pytest.mark.skipif(bool(missing_tools()), reason="running DL4J needs mvn and java on the PATH")
@pytest.mark.parametrize("page", GUIDES)
def test_what_a_guides_java_saves_gives_the_guides_answers(page, saved):
    with Reader(saved) as reader:
        for step in find_steps(section(page)):
            # The guides copy files only for a reader who has not run their Java.
            if not step.text.startswith("cp "):
                reader.follow(step)


def write_examples():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run_program(folder)
        # The guide takes this network from models/.
        (folder / "digits/model.zip").unlink()
        for name in "digits", "sensors", "churn", "reviews":
            shutil.copytree(folder / name, ROOT / "docs/examples" / name, dirs_exist_ok=True)


if __name__ == "__main__":
    write_examples()
