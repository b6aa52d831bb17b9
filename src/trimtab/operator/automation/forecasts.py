"""Hands what a sizing pass has seen to automation, which runs in another thread."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from trimtab.features.apply.logic.desired import Name
from trimtab.k8s.crds.automation import Outcomes
from trimtab.k8s.workloads import Owner, Workload
from trimtab.operator.automation.logic.forecast import Outlook, look_ahead
from trimtab.operator.automation.logic.settings import Terms
from trimtab.operator.sizing.sizer import SizedNamespace, WitnessFor
from trimtab.sizing.estimates import Subject
from trimtab.sizing.settings import Settings
from trimtab.usage.profile import Profile

_ByWorkload = dict[Owner, dict[str, Outlook]]
_Counted = Mapping[str, Outcomes | None]  # by container


@dataclass
class _Lookout:
    """The witness of one namespace."""

    automated: Mapping[Owner, tuple[bool, _Counted]]  # with whether its CPU is hourly
    seen: _ByWorkload = field(default_factory=dict)

    def __call__(self, subject: Subject, profile: Profile, settings: Settings) -> None:
        key, container = subject.workload.key, subject.container.name
        if key in self.automated:
            hourly, counted = self.automated[key]
            self.seen.setdefault(key, {})[container] = look_ahead(
                subject, profile, settings.risk, hourly=hourly, counted=counted.get(container)
            )


class Outlooks:
    """Values are replaced whole, so no lock is needed."""

    def __init__(self) -> None:
        self.counted: dict[Name, _Counted] = {}  # automation's
        self._ready: dict[str, _ByWorkload] = {}

    def of(self, name: Name) -> Mapping[str, Outlook]:
        return self._ready.get(name.namespace, {}).get(name.key, {})

    def witnesses(self, terms_for: Callable[[Workload], Terms | None]) -> WitnessFor:
        def lookout(workloads: Sequence[Workload]) -> _Lookout:
            automated = {
                w.key: (terms.hourly_cpu, self.counted.get(Name(w.namespace, w.key), {}))
                for w in workloads
                if (terms := terms_for(w))
            }
            return _Lookout(automated)

        return lookout

    def take(self, sized: SizedNamespace) -> None:
        """Where history could not be read, the last outlooks stay, and grow stale."""
        if sized.problem:
            return
        seen = sized.witness.seen if isinstance(sized.witness, _Lookout) else {}
        ready = {
            key: {
                row.container: outlooks[row.container]._replace(daily=row.estimate)
                for row in sized.rows.get(key, ())
                if row.coverage is not None  # else it could not be sized
            }
            for key, outlooks in seen.items()
        }
        if ready:
            self._ready[sized.namespace.name] = ready
        else:
            self._ready.pop(sized.namespace.name, None)

    def clear(self) -> None:
        self._ready.clear()
