"""Has the backend count usage samples again, wherever the cached counts show a possible gap."""

from collections import defaultdict
from collections.abc import Sequence

from trimtab.base.tasks import together
from trimtab.base.times import Span
from trimtab.usage.profiling.sample_counts import GapFinder, Recount, SampleCounts
from trimtab.usage.sources.prometheus.naming import MEMORY, LabelNames
from trimtab.usage.sources.prometheus.series import (
    NAMES_PER_REQUEST,
    Matcher,
    Selector,
    name_batches,
)
from trimtab.usage.sources.prometheus.translation import SchemeReader


async def has_more(
    backend: SchemeReader,
    names: LabelNames,
    selectors: Sequence[Selector],
    counts: SampleCounts,
    span: Span,
) -> bool:
    """Whether the backend now has more samples in `span` than `counts`, by counting alone."""
    by_metric = {selector.metric: selector for selector in selectors}
    gaps = GapFinder(counts, span, MEMORY)
    # The backend's index names the series of which nothing at all was read.
    wanted = [s for s in by_metric.values() if s.metric == MEMORY or gaps.is_lacking(s.metric)]
    found = await backend.label_sets(wanted, span)
    listed = ((each.get("__name__", ""), *names.subject_of(each)[1:]) for each in found)

    async def finds_more(recount: Recount, pods: list[str]) -> bool:
        metric, container, part = recount
        selector = by_metric[metric].narrowed(Matcher.any_of(names.pod, pods))
        own = {container} if container else set().union(*(containers[pod] for pod in pods))
        if len(own) <= NAMES_PER_REQUEST:
            # Prometheus finds a few named containers much sooner than all but some.
            others = (each for each in selector.matchers if each not in names.only_containers)
            selector = Selector(metric, (*others, Matcher.any_of(names.container, sorted(own))))
        by = (names.pod, names.container)
        totals: dict[tuple[str, str], float] = defaultdict(float)
        for labels, count in await backend.counts(selector, by, part):
            totals[names.subject_of(labels)[1:]] += count
        return any(total > gaps.counted((metric, *key), part) for key, total in totals.items())

    recounts = gaps.recounts(name for name in listed if all(name)).items()
    containers: dict[str, set[str]] = defaultdict(set)
    for _, pod, container in counts.series if recounts else ():
        containers[pod].add(container)
    asked = (finds_more(each, batch) for each, pods in recounts for batch in name_batches(pods))
    return any(await together(*asked))
