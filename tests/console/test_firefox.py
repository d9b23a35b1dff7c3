"""The console's main path, in a second engine."""

import pytest

from tests.console.firefox import launched
from tests.deploy.support import tool
from tests.support.server import serving

pytestmark = pytest.mark.slow


def test_firefox_runs_a_sample_and_shows_each_view(tmp_path):
    with launched(tool("firefox-esr"), tmp_path) as send, serving() as server:

        def find(path):
            [element] = send("FindElement", using="xpath", value=path).values()
            return element

        send("Navigate", url=str(server.base_url.join("/#model=iris")))
        send("ElementClick", id=find("//button[.='Run a sample' and not(ancestor::*[@hidden])]"))
        species = (f"contains(., '{name}')" for name in ("setosa", "versicolor", "virginica"))
        find(f"//section[h2='Answer'][{' or '.join(species)}]")
        send("ElementClick", id=find("//a[.='Traffic']"))
        find("//section[h2='Live'][contains(., 'since the server started')]")
        send("ElementClick", id=find("//a[.='Network']"))
        send("ElementClick", id=find("//a[span='digits']"))
        find("//*[@class='graph']//*[local-name()='path']")
        assert send("GetElementText", id=find("//li[strong='conv2']")).startswith("conv2\nConv2D")
