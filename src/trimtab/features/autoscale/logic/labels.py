"""Many selectors against many pods, without trying each against each."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from trimtab.k8s.selectors import matches
from trimtab.k8s.workloads import Requirement


class LabelIndex:
    def __init__(self, labels: Mapping[str, Mapping[str, str]]) -> None:
        self._labels = labels
        self._having: dict[tuple[str, str], list[str]] = defaultdict(list)
        for name, own in labels.items():
            for pair in own.items():
                self._having[pair].append(name)

    def matching(self, selector: Sequence[Requirement]) -> list[str]:
        narrowed = (
            self._having.get((each.key, each.values[0]), [])
            for each in selector
            if each.operator == "In" and len(each.values) == 1
        )
        candidates = min(narrowed, key=len, default=self._labels)
        return [name for name in candidates if matches(self._labels[name], selector)]
