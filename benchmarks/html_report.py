"""The HTML report's size and speed: `python -m benchmarks.html_report`. Needs Debian's chromium.

The demo is the peer: its few rows cost what any page does, such as loading the chart library.
"""

import statistics
import tempfile
import time
from pathlib import Path

from tests.features.recommend.html.browser import chromium
from tests.features.recommend.html.studies import multiplied
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.output.html.page import render
from trimtab.features.recommend.workflow.study import study

RUNS = 5
# Milliseconds in the page's own clock, each up to the frame that shows the result.
MEASURE = """async () => {
  const frame = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const timed = async (act, finished = () => true) => {
    const start = performance.now();
    act();
    do await frame(); while (!finished());
    return performance.now() - start;
  };
  const all = (selector) => document.querySelectorAll(selector);
  const open = (index) => timed(
    () => all(".row button")[index].click(),
    () => all(".chart svg[viewBox]").length === 2 * (index + 1),
  );
  const type = (value) => timed(
    () => Object.assign(all("#search")[0], { value }).dispatchEvent(new Event("input")),
  );
  await frame();
  return {
    "first paint": performance.getEntriesByName("first-contentful-paint")[0]?.startTime ?? NaN,
    "ready": performance.now(),
    "first row": await open(0),
    "next row": await open(1),
    "sort": await timed(() => all("thead button")[4].click()),
    "search": await type("api"),
  };
}"""


def main() -> None:
    demo = study(RecommendOptions({"demo": True}))
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        for each in (demo, multiplied(demo, 3000)):
            file, started = Path(folder, "report.html"), time.process_time()
            size = file.write_bytes(render(each).encode())
            took = time.process_time() - started
            print(f"{len(each.report.containers):,} rows: {size / 1e6:.1f} MB in {took:.1f} CPU s")
            runs = []
            for _ in range(RUNS):
                page = browser.new_page()
                page.goto(file.as_uri())
                runs.append(page.evaluate(MEASURE))
                page.close()
            for step in runs[0]:
                print(f"  {step}: {statistics.median(run[step] for run in runs):,.0f} ms")


if __name__ == "__main__":
    main()
