"""Times the HTML report's filters at 3,000 rows: `python -m benchmarks.html_filter`.

Each time runs from the event to the end of the frame that shows the result. It needs chromium.
"""

import os
import statistics

from tests.features.recommend.html.browser import chromium
from tests.features.recommend.html.studies import multiplied
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.output.html.page import render
from trimtab.features.recommend.workflow.study import study

RUNS = 5
OPTIONS = {"demo": True, "group_by": "label:team", "cpu_price": 0.03, "memory_price": 0.004}
STEPS = {  # the control, what is set on it, and the event
    "pick a namespace": ("#pick-namespace", {"selectedIndex": 1}, "change"),
    "pick all namespaces": ("#pick-namespace", {"selectedIndex": 0}, "change"),
    "search": ("#search", {"value": "api"}, "input"),
    "clear the search": ("#search", {"value": ""}, "input"),
    "pick a group": ("#pick-group", {"selectedIndex": 2}, "change"),
    "pick a status": ("[value=oversized]", {}, "click"),
    "show all": ("#clear", {}, "click"),
}
TIMED = """async ([selector, properties, event]) => {
  const start = performance.now();
  Object.assign(document.querySelector(selector), properties).dispatchEvent(new Event(event));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}"""


def main() -> None:
    # Charts stay packed until a row opens, so they are left out.
    text = render(multiplied(study(RecommendOptions(OPTIONS)), 3000).report)
    with chromium() as browser:
        page = browser.new_page()
        page.set_content(text, timeout=0)
        page.wait_for_function("() => document.querySelector('#shown').textContent", timeout=0)
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")

        def cpu_ms() -> float:
            metrics = session.send("Performance.getMetrics")["metrics"]
            return 1000 * next(each["value"] for each in metrics if each["name"] == "ThreadTime")

        times: dict[str, list[tuple[float, float]]] = {step: [] for step in STEPS}
        for _ in range(RUNS):
            for step, action in STEPS.items():
                before = cpu_ms()
                times[step].append((page.evaluate(TIMED, list(action)), cpu_ms() - before))
    print(f"Median and slowest of {RUNS}, at a load average of {os.getloadavg()[0]:.1f}:")
    for step, runs in times.items():
        wall, cpu = (
            f"{statistics.median(each):.0f}, {max(each):.0f}" for each in zip(*runs, strict=True)
        )
        print(f"  {step}: wall {wall} ms; CPU of the page's thread {cpu} ms")


if __name__ == "__main__":
    main()
