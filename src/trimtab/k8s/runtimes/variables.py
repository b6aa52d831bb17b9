"""Follows a container's variables, through references and ConfigMaps, to its memory flags."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec import structs

from trimtab.k8s.runtimes import words
from trimtab.k8s.runtimes.model import (
    HeapFlag,
    HeapLocation,
    RuntimeClues,
    RuntimeName,
    UnknownCause,
    Variable,
)
from trimtab.k8s.runtimes.table import FLAG_VARIABLES, KNOWN_VARIABLES, RUNTIMES

# By name, the kept words of each key that matters. A ConfigMap that could not be read is absent.
ConfigMaps = Mapping[str, Mapping[str, tuple[str, ...]]]
_MOST_NESTED = 8
_SMALLEST_SHARE = 0.01


class Doubt(NamedTuple):
    """A reason why the spec may not show the heap. A weak one counts only if no heap is stated."""

    runtime: RuntimeName | None  # None if it holds for any
    cause: UnknownCause
    reason: str
    weak: bool = False


def holds_whole_value(variable: str) -> RuntimeName | None:
    """Returns the runtime whose heap is this variable's whole value, as Go's is GOMEMLIMIT's."""
    name = FLAG_VARIABLES.get(variable)
    return name if name and not RUNTIMES[name].flags else None


def config_map_keys(clues: RuntimeClues) -> Iterator[tuple[str, str]]:
    """Yields the name and key of each ConfigMap entry that could bear on the heap."""
    yield from ((v.object_name, v.key) for v in clues.variables if v.source == "config-map")
    if sources := [each for each in clues.sources if not each.secret]:
        texts = (*(w.text for w in clues.words), *(w for v in clues.variables for w in v.words))
        names = {*KNOWN_VARIABLES, *(name for text in texts for name in words.referenced(text))}
        names -= {each.name for each in clues.variables}
        for source in sources:
            for name in names:
                if name.startswith(source.prefix):
                    yield source.name, name.removeprefix(source.prefix)


def config_map_words(text: str) -> tuple[str, ...]:
    """Returns what may be kept of a ConfigMap's value. Kubernetes expands no reference in it."""
    if text.strip() and words.as_value(text.strip()) != words.COMPUTED:
        return (text.strip(),)
    return tuple(each for each in words.kept_words(text) if not words.REFERENCE.fullmatch(each))


class FlagSearch:
    """Collects a container's memory flags, and the reasons to think that some are hidden."""

    def __init__(self, clues: RuntimeClues, config_maps: ConfigMaps) -> None:
        self._clues, self._config_maps = clues, config_maps
        self._defined = {each.name: each for each in clues.variables}
        self.flags: list[HeapFlag] = []
        self.doubts: list[Doubt] = []
        self._followed: set[str] = set()
        self.ignored: list[HeapFlag] = []  # those of the flags that never reach the runtime
        for word in clues.words:
            before = len(self.flags)
            self._add_word(word.text, word.location, clues.program, 0)
            if word.ignored:
                self.ignored += self.flags[before:]
        self._add_variables()
        # The runtimes whose variables are set.
        self.present = [name for each, name in KNOWN_VARIABLES.items() if self._variable(each)]

    def _add_variables(self) -> None:
        for variable, name in FLAG_VARIABLES.items():
            if variable in RUNTIMES[name].variables:
                self._add_variable(variable, name, 0)
        before = len(self.flags)
        for variable in (*FLAG_VARIABLES, *self._defined):
            if variable in FLAG_VARIABLES or any(map(words.is_flag, self._defined[variable].words)):
                self._add_variable(variable, FLAG_VARIABLES.get(variable), 0)
        if self._clues.program:  # no start script passes these variables on
            self.ignored += self.flags[before:]

    def _variable(self, name: str) -> Variable | None:
        """Finds a variable as the kubelet does: in `env`, or else in the last of `envFrom`."""
        if name in self._defined:
            return self._defined[name]
        for source in reversed(self._clues.sources):
            key = name.removeprefix(source.prefix)
            is_read = not source.secret and name.startswith(source.prefix)
            if is_read and key in self._config_maps.get(source.name, ()):
                return Variable(name, "config-map", object_name=source.name, key=key)
        return None

    def _read(
        self, name: str, runtime: RuntimeName | None
    ) -> tuple[tuple[str, ...], HeapLocation] | None:
        """Returns a variable's kept words and their place, or notes why they cannot be read."""
        variable = self._variable(name)
        if variable is None:
            self._doubt_sources(name, runtime)
        elif variable.source == "value":
            text = " ".join(variable.words) if variable.whole else ""
            return variable.words, HeapLocation("env", name, text=text)
        elif variable.source == "secret":
            reason = f"may be set in {name}, which comes from the Secret {variable.object_name}"
            self.doubts.append(Doubt(runtime, "secret", reason))
        elif variable.source != "config-map":
            reason = f"depends on {name}, which comes from {variable.key}"
            self.doubts.append(Doubt(runtime, "unreadable", reason))
        elif (data := self._config_maps.get(variable.object_name)) is None:
            self.doubts.append(Doubt(runtime, "config-map", _unread(variable.object_name)))
        else:
            place = HeapLocation("config-map", name, 0, variable.object_name, variable.key)
            return data.get(variable.key, ()), place
        return None

    def _doubt_sources(self, name: str, runtime: RuntimeName | None) -> None:
        for source in self._clues.sources:
            if not name.startswith(source.prefix):
                continue
            if source.secret:
                reason = f"may be set in the Secret {source.name}, which envFrom names"
                self.doubts.append(Doubt(runtime, "secret", reason, weak=True))
            elif source.name not in self._config_maps:
                self.doubts.append(Doubt(runtime, "config-map", _unread(source.name), weak=True))

    def _add_variable(self, name: str, runtime: RuntimeName | None, depth: int) -> None:
        if name in self._followed or depth > _MOST_NESTED:
            return
        self._followed.add(name)
        whole, variable = holds_whole_value(name), self._defined.get(name)
        if whole and variable and variable.source == "limit":
            self._add_flag(f"$({name})", HeapLocation("env", name), whole)
        elif found := self._read(name, runtime):
            for word in found[0]:
                if not whole:
                    self._add_word(word, found[1], runtime, depth)
                elif word != "off":
                    self._add_flag(word, found[1], whole)

    def _add_word(
        self, word: str, location: HeapLocation, runtime: RuntimeName | None, depth: int
    ) -> None:
        variable, _, value = word.partition("=")
        if words.is_flag(word):
            self._add_flag(word, location, None)
        elif whole := holds_whole_value(variable):  # a shell assigns it
            self._add_flag(value, location, whole)
        elif word == words.OPTION_FILE:
            reason = f"may be set in a file of options that {location} names"
            self.doubts.append(Doubt("jvm", "script", reason))
        elif word == words.COMPUTED:
            self.doubts.append(Doubt(runtime, "script", f"may be set by a script in {location}"))
        else:
            for name in words.referenced(word):
                self._add_variable(name, runtime, depth + 1)

    def _add_flag(self, word: str, location: HeapLocation, whole: RuntimeName | None) -> None:
        flag = words.parse_flag(word, location, whole)
        if name := next(words.referenced(word), None):
            flag = self._expanded(flag, name, whole)
        self.flags.append(flag)

    def _expanded(self, flag: HeapFlag, name: str, whole: RuntimeName | None) -> HeapFlag:
        """Gives a flag such as `-Xmx$(HEAP)m` the value that it has with the variable filled in."""

        def filled_in(value: str) -> HeapFlag:
            text = words.REFERENCE.sub(lambda _: value, flag.token)
            parsed = words.parse_flag(text, flag.location, whole)
            return structs.replace(parsed, token=flag.token, rewritable=False)

        variable = self._defined.get(name)
        if variable and variable.source == "limit":
            share = (filled_in("1").size or 0) / variable.divisor
            usable = share if share >= _SMALLEST_SHARE else None
            return structs.replace(flag, share=usable, rewritable=False, from_limit=True)
        found = self._read(name, flag.runtime)
        return filled_in(found[0][0]) if found and len(found[0]) == 1 else flag


def _unread(config_map: str) -> str:
    return f"may be set in the ConfigMap {config_map}, which could not be read"
