"""The text page's snippet for OpenAI's and Cohere's clients, which have their own environment."""

import os
import subprocess

import pytest

from tests.support.encoders import write_encoder
from tests.support.manual import ADDRESS, blocks
from tests.support.paths import ROOT
from tests.support.server import serving

PYTHON = ROOT / ".ci/tools/clients/bin/python"


@pytest.mark.slow
@pytest.mark.skipif(not PYTHON.exists(), reason="needs `make clients`")
def test_the_snippet_embeds_and_reranks(tmp_path):
    embedder = write_encoder(tmp_path / "minilm")
    reranker = write_encoder(tmp_path / "reranker", "rerank")
    logits = [reranker.logits(["capital of France", city])[0] for city in ("Rome", "Paris")]
    order = sorted(range(2), key=lambda index: -logits[index])
    [snippet] = blocks("text.md", "python", "OpenAI's and Cohere's clients")
    with serving(tmp_path) as server:
        script = snippet.replace(ADDRESS, str(server.base_url).rstrip("/"))
        printed = subprocess.check_output(
            [PYTHON, "-c", script], env=os.environ | {"no_proxy": "*"}, text=True
        )
    assert printed.splitlines() == [str(len(embedder.embed("Hello."))), str(order)]
