"""Every family's boxes lie where its library puts them."""

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.console.actions import choose_file, read_boxes
from tests.libraries.catalogue import DETECTORS
from tests.libraries.photos import photo_file
from tests.libraries.stand_ins import write_for_wide_photo
from tests.support.server import serving


@pytest.mark.slow
def test_each_detectors_boxes_are_drawn_at_its_own_threshold(visit, tmp_path):
    answers = {name: write_for_wide_photo(name, tmp_path / name)[1] for name in DETECTORS}
    width = Image.open(photo_file("wide")).width
    with serving(tmp_path) as server:
        for name, found in answers.items():
            [want] = (answer["found"] for answer in found if answer["threshold"] is None)
            page = visit(name, base=str(server.base_url.join("/")))
            expect(page.get_by_role("heading", level=1)).to_have_text(name)
            choose_file(page, "Choose a picture", photo_file("wide"))
            expect(page.locator(".box")).to_have_count(len(want))
            drawn = np.array([corners for _, corners in read_boxes(page, width)])
            # A pixel of the screen covers about three of the photo.
            for box in want:
                assert np.abs(drawn - box["box"]).max(axis=1).min() < 3, name
        page.goto("about:blank")
