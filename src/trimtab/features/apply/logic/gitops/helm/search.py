"""Finds, writes and proves the values for the workloads of one release.

The search is a generator, which yields whenever it needs Helm or the edited files. That way the
same step of every release can be done in one batch.
"""

import itertools
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from trimtab.base.notes import some_of
from trimtab.features.apply.logic.gitops.deployments.model import HelmRelease
from trimtab.features.apply.logic.gitops.file_cache import FileCache
from trimtab.features.apply.logic.gitops.helm import proof
from trimtab.features.apply.logic.gitops.helm.candidates import (
    CandidateKey,
    SoughtFigures,
    likely_keys,
    unlikely_keys,
)
from trimtab.features.apply.logic.gitops.helm.keys import (
    FIRST_MARKER,
    MARKER,
    KeyMap,
    KeyNotFound,
    NewValues,
    WantedFields,
)
from trimtab.features.apply.logic.gitops.helm.layers import ValuesEditor
from trimtab.features.apply.logic.gitops.helm.output import (
    ReleaseOutput,
    RenderedField,
    RenderedSource,
)
from trimtab.features.apply.logic.gitops.helm.values import (
    as_text,
    overriding,
    render_request,
)
from trimtab.features.apply.logic.gitops.manifests import HPA, SCALED_OBJECT, CannotEdit
from trimtab.features.apply.logic.gitops.parsing import FieldPath
from trimtab.features.apply.logic.gitops.yaml_edits import Splice, WithNewFlags
from trimtab.features.apply.model.rendering import HelmChart, HelmFailure, RenderRequest

T = TypeVar("T")
# A request is answered with its output. Splices are answered with the release as the edited files
# describe it, or with None if they no longer do.
Steps = Generator[RenderRequest | Sequence[Splice], Any, T]

_MOST_MARKER_RENDERS = 24  # for one release, however many markers its templates refuse
_MOST_FALLBACKS = 2  # searches for a more specific key


class _SideEffects(CannotEdit):
    """A trial of an edit has changed fields that should stay as they are."""

    def __init__(
        self, before: ReleaseOutput, after: ReleaseOutput, effects: Sequence[proof.OutputDifference]
    ) -> None:
        self.fields = [*dict.fromkeys(each.field for each in effects)]
        changed = (name for each in self.fields for name in before.describe_change(each, after))
        names = some_of([*dict.fromkeys(changed)], 3)
        harm = ", which would restart its pods" * all(each.is_checksum for each in effects)
        super().__init__(f"A trial of the edit also changed {names}{harm}. Change it by hand.")


class ValuesSearch:
    """Edits one release. Workloads are known by the numbers that `wanted` gives them."""

    def __init__(
        self,
        cache: FileCache,
        release: HelmRelease,
        request: RenderRequest,
        output: ReleaseOutput,
        editor: ValuesEditor,
        wanted: Mapping[int, WantedFields],
    ) -> None:
        self._cache, self.release, self._request = cache, release, request
        self._output, self._editor, self._wanted = output, editor, wanted
        self._marker_renders = 0
        self._renders_again = itertools.count()  # Helm's answer to an equal request is remembered.
        self._values: dict[int, NewValues] = {}  # of the workloads whose edits are proved
        self._problems: dict[int, CannotEdit] = {}
        self.splices: list[Splice] = []  # for all of those together

    def reason(self, number: int) -> str:
        """Says why a workload is left as it is, or returns "" if its edit is proved."""
        return "" if number in self._values else str(self._problems[number])

    def own_splices(self, number: int) -> list[Splice]:
        """Returns the proved splices in the files that a workload's own values are written to."""
        paths = {each.path for each in self._splices({number: self._values[number]})}
        return [each for each in self.splices if each.path in paths]

    @property
    def _pending(self) -> list[int]:
        return [number for number in self._wanted if number not in self._values]

    def run(self, chart: HelmChart, named: Iterable[FieldPath]) -> Steps[None]:
        """Tries ever less likely keys, until each workload is edited or none are left."""
        values, sought = self._editor.values, self._sought()
        keys = likely = likely_keys(values, named, sought)
        found = yield from self._render_markers(keys)
        if self._hides_users_keys(keys, found):
            in_use = [each for each in keys if values.at(*each.path).text]
            yield from self._edit((yield from self._render_markers(in_use)))
            self._problems.clear()
        yield from self._edit(found)
        unsuitable: set[FieldPath] = set()
        for _ in range(_MOST_FALLBACKS):
            blocked = [n for n in self._pending if not isinstance(self._problems[n], KeyNotFound)]
            used = found.keys_of([field for n in blocked for field in self._wanted[n]])
            if not used:
                break
            unsuitable |= {each.block or each.path for each in used}
            keys = [each for each in keys if (each.block or each.path) not in unsuitable]
            found = yield from self._render_markers(keys)
            yield from self._edit(found)
        if self._pending and (more := unlikely_keys(values, chart, sought, likely)):
            yield from self._edit((yield from self._render_markers([*likely, *more])))

    def _sought(self) -> SoughtFigures:
        containers, sizes, scaling, flags = set(), set(), set(), set[str]()
        for wanted in self._wanted.values():
            for field, value in wanted.items():
                text = self._output.at(field).text
                if isinstance(value, WithNewFlags):
                    flags.update(old for old, _ in value.flags)
                elif field.owner.kind in (HPA, SCALED_OBJECT):
                    scaling.add(text)
                else:
                    sizes.add(text)
                    containers.add(self._output.tree(field.owner).at(*field.path[:-3], "name").text)
        return SoughtFigures(containers, sizes, scaling, sorted(flags))

    def _hides_users_keys(self, keys: Iterable[CandidateKey], found: KeyMap) -> bool:
        """Says whether a marker at an unset key may have overridden the key that the user sets."""
        values, own = self._editor.values, self._editor.own_values
        from_unset = {
            self._output.at(field).text
            for wanted in self._wanted.values()
            for field in wanted
            if any(not values.at(*key.path).text for key in found.keys_of([field]))
        }
        unused = (each for each in keys if not found.fields.get(each))
        return any(own.at(*each.path).text in from_unset - {""} for each in unused)

    def _render_markers(self, keys: Sequence[CandidateKey]) -> Steps[KeyMap]:
        """Renders with a marker at each key. If the templates fail, each half is tried alone."""
        taken = set(MARKER.findall(self._output.text))
        numbers = (n for n in itertools.count(FIRST_MARKER) if str(n) not in taken)
        found, batches = KeyMap(), [list(zip(numbers, keys, strict=False))]
        while batches and self._marker_renders < _MOST_MARKER_RENDERS:
            if not (batch := batches.pop(0)):
                continue
            self._marker_renders += 1
            markers = {key.path: key.marker(number) for number, key in batch}
            layer = overriding(self._editor.values, markers, self._editor.strings)
            values = (*self._request.values, as_text(layer))
            text = yield self._request._replace(values=values, check_schema=False)
            if isinstance(text, str):
                output = ReleaseOutput(self._cache, self.release, text)
                found.read(output, {str(number): key for number, key in batch})
            else:
                batches += _halves(batch)
        return found

    def _edit(self, found: KeyMap) -> Steps[None]:
        """Proves the edits that these keys allow: all at once or, if that fails, one by one."""
        proposed = self._propose(found)
        if not proposed or not (problem := (yield from self._prove(proposed))):
            return
        groups = _sharing_keys(proposed)
        for group in groups:
            if len(groups) > 1:
                problem = yield from self._prove(group)
            if problem and (holding := self._holding_followers(found, problem)):
                held = {number: holding | new for number, new in group.items()}
                problem = problem if (yield from self._prove(held)) else None
            if problem:
                self._refuse(group, problem)

    def _holding_followers(self, found: KeyMap, problem: CannotEdit) -> NewValues:
        """Returns values that keep containers as they are, if those only followed an edited key."""
        fields = problem.fields if isinstance(problem, _SideEffects) else []
        present = {field: self._output.at(field).text or None for field in fields}
        try:
            return found.new_values(present, self._output, self._editor.values)
        except CannotEdit:
            return {}

    def _propose(self, found: KeyMap) -> dict[int, NewValues]:
        proposed: dict[int, NewValues] = {}
        for number in self._pending:
            try:
                new = found.new_values(self._from_values(number), self._output, self._editor.values)
                self._splices({number: new})
                proposed[number] = new
            except CannotEdit as error:
                self._refuse([number], error)
        count = 0
        while count != (count := len(proposed)):  # One that drops out may have shared a key.
            wanted = self._all_wanted(proposed)
            for number in list(proposed):
                try:
                    found.check_sharing(self._from_values(number), wanted, self._output)
                except CannotEdit as error:
                    self._refuse([number], error)
                    del proposed[number]
        return proposed

    def _refuse(self, numbers: Iterable[int], problem: CannotEdit) -> None:
        """Keeps the first reason for each workload, unless that was only a key not found."""
        for number in numbers:
            if isinstance(self._problems.get(number, KeyNotFound()), KeyNotFound):
                self._problems[number] = problem

    def _all_wanted(self, numbers: Iterable[int]) -> WantedFields:
        return {f: v for n in (*self._values, *numbers) for f, v in self._wanted[n].items()}

    def _is_patched(self, field: RenderedField) -> bool:
        source = self._output.at(field).source
        return source is not None and not isinstance(source, RenderedSource)

    def _from_values(self, number: int) -> WantedFields:
        return {f: value for f, value in self._wanted[number].items() if not self._is_patched(f)}

    def _splices(self, values: Mapping[int, NewValues]) -> list[Splice]:
        splices = self._editor.splices({p: v for each in values.values() for p, v in each.items()})
        for number in values:
            for field, value in self._wanted[number].items():
                if self._is_patched(field):
                    splices += self._editor.patch_splices(self._output.at(field), value)
        return splices

    def _prove(self, proposed: Mapping[int, NewValues]) -> Steps[CannotEdit | None]:
        """Keeps these edits if they are right together with the earlier ones, or says why not."""
        try:
            splices = self._splices(self._values | dict(proposed))
        except CannotEdit as error:
            return error
        release = yield splices
        if release is None:
            return CannotEdit("A trial of the edit made the values unreadable. Change it by hand.")
        text = yield render_request(release, self._request.namespace)
        if isinstance(text, HelmFailure):
            cause = text.reason.rstrip(".")
            return CannotEdit(f"Helm refuses the new values: {cause}. Change them by hand.")
        before, after = self._output, ReleaseOutput(self._cache, release, text)
        wanted = self._all_wanted(proposed)
        if missed := proof.missed(after, wanted):
            field = before.describe(missed[0])
            return CannotEdit(f"A trial of the edit did not set {field}. Change it by hand.")
        if effects := proof.side_effects(before, after, wanted):
            # This render comes last, so that any time in the output has moved on here too.
            again = yield self._request._replace(
                values=(*self._request.values, f"# {next(self._renders_again)}")
            )
            if isinstance(again, str):
                output = ReleaseOutput(self._cache, self.release, again)
                effects = proof.unexplained(effects, before, output)
        if effects:
            return _SideEffects(before, after, effects)
        self._values |= proposed
        self.splices = splices
        return None


def _halves(batch: list[tuple[int, CandidateKey]]) -> list[list[tuple[int, CandidateKey]]]:
    """Splits markers in two, and keeps those of one `resources` mapping together."""
    groups = [[*e] for _, e in itertools.groupby(batch, lambda e: e[1].block or e[1].path)]
    middle = len(groups) // 2
    halves = (groups[:middle], groups[middle:]) if middle else ()
    return [[each for group in half for each in group] for half in halves]


def _sharing_keys(proposed: Mapping[int, NewValues]) -> list[dict[int, NewValues]]:
    """Groups the workloads whose edits set the same key, and so stand or fall together."""
    groups: list[dict[int, NewValues]] = []
    for number, new in proposed.items():
        linked = [e for e in groups if any(new.keys() & other.keys() for other in e.values())]
        groups = [each for each in groups if each not in linked]
        groups.append({n: values for each in linked for n, values in each.items()} | {number: new})
    return groups
