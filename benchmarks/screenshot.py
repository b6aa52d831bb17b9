"""Makes docs/images/report.png: `python -m benchmarks.screenshot`. Needs Debian's chromium."""

import io
from pathlib import Path

from PIL import Image

from tests.features.recommend.html.browser import chromium, open_row
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.output.html.page import render
from trimtab.features.recommend.workflow.study import study

PICTURE = Path(__file__).parent.parent / "docs" / "images" / "report.png"
WIDTH = 1240
ROWS = 4
OPTIONS = {
    "demo": True,
    "group_by": "label:team",
    "cpu_price": 0.03,
    "memory_price": 0.004,
    "currency": "USD",
}


def main() -> None:
    text = render(study(RecommendOptions(OPTIONS)))
    with chromium() as browser:
        page = browser.new_page(viewport={"width": WIDTH, "height": 2000}, color_scheme="light")
        page.set_content(text)
        open_row(page, "shop/checkout/app")
        page.mouse.move(0, 0)
        height = page.locator(".row").nth(ROWS).bounding_box()["y"]
        shot = page.screenshot(clip={"x": 0, "y": 0, "width": WIDTH, "height": height})
    # A palette makes it a third of the size.
    Image.open(io.BytesIO(shot)).quantize(method=Image.Quantize.MAXCOVERAGE).save(
        PICTURE, optimize=True
    )
    print(f"{PICTURE}: {PICTURE.stat().st_size / 1000:.0f} KB")


if __name__ == "__main__":
    main()
