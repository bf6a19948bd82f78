"""Makes the README's picture from a run's report: python docs/screenshot.py RUN_DIR"""

import argparse
import io
import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN_DIR")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("report.png"))
    parser.add_argument("--width", type=int, default=1200)
    parser.add_argument("--sections", type=int, default=2, help="how many of the report's sections to show")
    options = parser.parse_args()
    if not (report := options.run / "report.html").is_file():
        parser.error(f"{report} does not exist")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        parser.error("Chromium is not on PATH. .ci/install-chromium installs it.")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_viewport_size({"width": options.width, "height": 800})
        page.goto(report.resolve().as_uri())
        last = page.locator("section").all()[: options.sections][-1].bounding_box()
        clip = {"x": 0, "y": 0, "width": options.width, "height": last["y"] + last["height"] + 14}
        picture = Image.open(io.BytesIO(page.screenshot(clip=clip, full_page=True)))
    picture.convert("RGB").quantize(256, Image.Quantize.MEDIANCUT).save(options.out, optimize=True)
    print(f"{options.out}: {picture.width} by {picture.height} pixels, {options.out.stat().st_size // 1024} KiB")


if __name__ == "__main__":
    main()
