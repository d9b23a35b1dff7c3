"""Writes docs/console.png: the console with the example detector's boxes."""

from PIL import Image

from tests.console.actions import choose_file
from tests.console.browser import launched
from tests.support.paths import MODELS, ROOT
from tests.support.server import serving

TARGET = ROOT / "docs/console.png"

if __name__ == "__main__":
    with serving() as server, launched() as browser:
        page = browser.new_page(viewport={"width": 1180, "height": 900}, device_scale_factor=1.25)
        page.goto(str(server.base_url.join("/#model=shapes")))
        choose_file(page, "Choose a picture", MODELS / "shapes/sample.png")
        page.locator(".box").first.wait_for()
        boxes = page.get_by_role("group", name="Boxes").bounding_box()
        clip = {"x": 0, "y": 0, "width": 1180, "height": boxes["y"] + boxes["height"] + 8}
        page.screenshot(path=TARGET, clip=clip, full_page=True, animations="disabled")
    Image.open(TARGET).convert("RGB").save(TARGET, optimize=True)
