"""Reads from a render with markers which key sets which field, and works out the keys' values."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from decimal import Decimal

from trimtab.base.errors import InputError
from trimtab.base.notes import some_of
from trimtab.base.quantity import Quantity
from trimtab.features.apply.logic.gitops.helm.candidates import FIGURE, CandidateKey
from trimtab.features.apply.logic.gitops.helm.output import ReleaseOutput, RenderedField
from trimtab.features.apply.logic.gitops.helm.values import dotted, leaves
from trimtab.features.apply.logic.gitops.manifests import HPA, SCALED_OBJECT, CannotEdit
from trimtab.features.apply.logic.gitops.parsing import FieldPath, YamlNode
from trimtab.features.apply.logic.gitops.yaml_edits import Data, PlainScalar, WithNewFlags, as_data
from trimtab.k8s.runtimes.substitution import substituted

WantedFields = Mapping[RenderedField, str | None]  # None removes the field
NewValues = dict[FieldPath, Data]  # by their path in the values; None removes the key

# Markers have six digits, since Helm prints a larger number with an exponent.
FIRST_MARKER = 700_001
MARKER = re.compile(r"(?<![\d.])[78]\d{5}(?!\d)")
_METRICS_KEY = re.compile(r"(metrics|autoscalingTemplate|customRules)$", re.IGNORECASE)
_PERCENT_KEY = re.compile(r"percent|utili[sz]ation|^target(cpu|mem)", re.IGNORECASE)
_WHOLE_MARKER = re.compile(r"(?<![\w+/.])[78]\d{5}(?=[A-Za-z]{0,3}(?![\w+/=]))")


class KeyNotFound(CannotEdit):
    """None of the keys that were tried sets a field."""


class KeyMap:
    """Records which fields of the output each key's marker has reached."""

    def __init__(self) -> None:
        self.fields: dict[CandidateKey, list[RenderedField]] = defaultdict(list)
        self._keys: dict[RenderedField, list[CandidateKey]] = defaultdict(list)
        self._units: dict[RenderedField, str] = {}  # what the template writes after the value

    def read(self, marked: ReleaseOutput, markers: Mapping[str, CandidateKey]) -> None:
        for owner, manifests in marked.named.items():
            for path, node in leaves(manifests[0].tree):
                for number in MARKER.findall(node.text):
                    if key := markers.get(number):
                        field = RenderedField(owner, path)
                        self.fields[key].append(field)
                        self._keys[field].append(key)
                        self._units[field] = node.text.partition(number + key.after)[2].strip()
        for document in marked.other_documents:
            for key in {markers[n] for n in _WHOLE_MARKER.findall(document) if n in markers}:
                self.fields[key] += (RenderedField(e, ()) for e in marked.document_names(document))

    def keys_of(self, fields: Collection[RenderedField]) -> set[CandidateKey]:
        return {key for field in fields for key in self._keys.get(field, ())}

    def new_values(
        self, wanted: WantedFields, output: ReleaseOutput, values: YamlNode
    ) -> NewValues:
        """Returns the values that give one workload its wanted fields, or raises CannotEdit."""
        new: dict[FieldPath, str | None] = {}
        kept, converted = self._listed_metrics(wanted, output, values)
        first: dict[FieldPath, RenderedField] = {}
        for field, value in wanted.items():
            if field in converted:
                continue
            for path, text in self._values_for(field, value, output, values):
                other = first.setdefault(path, field)
                if not same_figure(new.setdefault(path, text), text):
                    raise CannotEdit(
                        f"The value {dotted(path)} sets both {output.describe(other)} and "
                        f"{output.describe(field)}, which need different sizes, and no more "
                        "specific value was found. Choose one size for both by hand."
                    )
            for key in self._keys.get(field, ()):
                kept |= _written_out(key, field, output, values)
        return {path: text for path, text in (kept | new).items() if text or values.at(*path).text}

    def _listed_metrics(
        self, wanted: WantedFields, output: ReleaseOutput, values: YamlNode
    ) -> tuple[NewValues, WantedFields]:
        """Moves an HPA's targets from keys that take a percentage to the chart's list of metrics.

        Returns the new values, if the chart has such a list, and the fields that they stand for.
        """
        fields = {f: value for f, value in wanted.items() if f.path[:2] == ("spec", "metrics")}
        for field in (each for each in fields if each.path[-1] == "averageUtilization"):
            for key in (e for e in self._keys.get(field, ()) if e.path[-1] != field.path[-1]):
                parent = key.path[:-1]
                nearby = [(*at, k) for at in (parent, parent[:-1]) for k in values.at(*at).mapping]
                lists = [each for each in nearby if values.at(*each).value == []]
                if path := next((e for e in lists if _METRICS_KEY.search(str(e[-1]))), None):
                    after = output.tree(field.owner).with_values(
                        {f.path: fields[f] for f in fields}
                    )
                    percentages = (k for k in values.at(*parent).mapping if _PERCENT_KEY.search(k))
                    new: NewValues = {(*parent, each): None for each in percentages}
                    return new | {path: as_data(after.at("spec", "metrics"))}, fields
        return {}, {}

    def _values_for(
        self, field: RenderedField, value: str | None, output: ReleaseOutput, values: YamlNode
    ) -> Iterator[tuple[FieldPath, str | None]]:
        keys = self._keys.get(field, [])
        if isinstance(value, WithNewFlags) and keys:
            yield from ((key.path, _with_flags(values.at(*key.path), value)) for key in keys)
        elif len(keys) == 1:
            yield keys[0].path, value and _in_unit(value, self._units[field], values, keys[0])
        elif path := self._beside(field):
            yield path, value
        elif field.owner.kind in (HPA, SCALED_OBJECT):
            raise KeyNotFound(
                f"No value of the chart sets {output.describe(field)}, which must change with "
                "this workload. Turn the chart's autoscaler off and deploy one of your own."
            )
        else:
            raise KeyNotFound(
                f"No value of the chart was found to set {output.describe(field)}. Change the "
                "chart, or set it with a patch after rendering."
            )

    def _beside(self, field: RenderedField) -> FieldPath | None:
        """Finds the key for a field of an autoscaler's metric that the values spell out whole."""
        item = field.path[:3]  # as in spec.metrics[0]
        for other, keys in self._keys.items() if field.owner.kind in (HPA, SCALED_OBJECT) else ():
            if other.owner == field.owner and other.path[:3] == item and field.path[3:]:
                pairs = enumerate(zip(field.path, other.path, strict=False))
                shared = next(n for n, (ours, theirs) in pairs if ours != theirs)
                rest = other.path[shared:]
                if keys[0].path[-len(rest) :] == rest:
                    return (*keys[0].path[: -len(rest)], *field.path[shared:])
        return None

    def check_sharing(
        self, own: WantedFields, all_wanted: WantedFields, now: ReleaseOutput
    ) -> None:
        """Raises CannotEdit if a key for `own` also sets a field that should not change alike."""
        for field, value in own.items():
            for key in self._keys.get(field, ()):
                unwilling = [
                    now.describe(other)
                    for other in self.fields[key]
                    if not _agrees(value, other, all_wanted, now)
                ]
                if unwilling:
                    raise CannotEdit(
                        f"The value {dotted(key.path)} also sets "
                        f"{some_of([*dict.fromkeys(unwilling)], 3)}, which should not change in "
                        "the same way, and no more specific value was found. Change it by hand."
                    )


def _agrees(
    value: str | None, other: RenderedField, wanted: WantedFields, now: ReleaseOutput
) -> bool:
    theirs = wanted.get(other, now.at(other).text or None)
    if isinstance(value, WithNewFlags):
        return isinstance(theirs, WithNewFlags) and theirs.flags == value.flags
    return bool(other.path) and same_figure(value, theirs)


def same_figure(one: str | None, other: str | None) -> bool:
    """Says whether two scalars are equal, or are two spellings of the same quantity."""
    try:
        return one == other or bool(one and other and _amount(one) == _amount(other))
    except InputError:
        return False


def _amount(text: str) -> int:
    return Quantity.parse(text.strip()).milli_value


def _in_unit(value: str, unit: str, values: YamlNode, key: CandidateKey) -> str:
    """Returns the value to write for a figure, to which the template may add a unit."""
    old = values.at(*key.path)
    if not unit:
        # A schema may demand a string, which a whole number of cores would no longer be.
        in_millicores = not old.style and old.text.endswith("m")
        return f"{value}000m" if in_millicores and value.isdigit() else value
    try:
        number = f"{Decimal(_amount(value)) / _amount(f'1{unit}'):f}"
    except InputError:
        raise KeyNotFound(f"The chart does not use {dotted(key.path)} as a quantity.") from None
    return number if old.style else PlainScalar(number)


def _with_flags(old: YamlNode, value: WithNewFlags) -> str:
    """Gives a key its new heap size, whether it holds whole flags or only a flag's figure."""
    text, flags = old.text, []
    for before, after in value.flags:
        if before in text and (changed := substituted(text, before, after)):
            text = changed
            flags.append((before, after))
    if flags:
        return WithNewFlags(text, tuple(flags))
    for before, after in value.flags:
        start, found, end = before.rpartition(text) if text else ("", "", "")
        figure = after.removeprefix(start).removesuffix(end)
        if found and FIGURE.fullmatch(figure) and after == f"{start}{figure}{end}":
            return figure
    raise KeyNotFound(
        f"The chart's values cannot express the heap setting {value.flags[0][1]}. Change the "
        "heap and the memory together by hand."
    )


def _written_out(
    key: CandidateKey, field: RenderedField, output: ReleaseOutput, values: YamlNode
) -> NewValues:
    """Returns a container's present resources, if they come from a preset or another fallback.

    Charts fall back only while the container's own key is empty, so setting one figure there would
    drop the others.
    """
    if key.block is None or any(node.text for _, node in leaves(values.at(*key.block))):
        return {}
    present = output.tree(field.owner).at(*field.path[:-2])
    return {(*key.block, *path): node.text for path, node in leaves(present) if node.text}
