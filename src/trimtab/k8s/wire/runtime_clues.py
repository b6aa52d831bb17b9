"""Reduces a container's image, command and environment to the clues about its runtime and heap.

Variables and arguments may hold passwords, so only memory flags and variables' names are kept.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from trimtab.k8s.runtimes import words
from trimtab.k8s.runtimes.model import (
    CommandWord,
    HeapLocation,
    RuntimeClues,
    RuntimeName,
    Variable,
    VariableSource,
)
from trimtab.k8s.runtimes.table import (
    FLAG_VARIABLES,
    KNOWN_VARIABLES,
    OTHER_IMAGES,
    OTHER_SOFTWARE,
    PAKETO_VARIABLES,
    RUNTIMES,
)
from trimtab.k8s.runtimes.variables import holds_whole_value
from trimtab.k8s.wire import schema as api
from trimtab.k8s.wire.quantities import amounts

_Launcher = Literal["", "script", "program", "image", "paketo"]
_PROGRAMS = {each: name for name, rules in RUNTIMES.items() for each in rules.programs}
_LAUNCHERS = {each: name for name, rules in RUNTIMES.items() for each in rules.launchers}
_ANY_IMAGE = re.compile("|".join(f"{e.images}|{e.launcher_images}" for e in RUNTIMES.values()))
_SHELLS = ("sh", "bash", "ash", "dash", "zsh")
_WRAPPERS = (*_SHELLS, "exec", "env", "tini", "dumb-init", "gosu", "su-exec", "nice", "--")
_OPTIONS_NAME = re.compile("OPT|HEAP|MEM|JVM|JAVA|FLAGS", re.IGNORECASE)
_COMMAND_END = re.compile(r"(?<!\\)\n|;|&&|\|")


def clues_of(container: api.Container) -> RuntimeClues | None:
    """Returns the container's clues, or None if nothing in its spec could point to a runtime."""
    image, launcher = _of_image(container.image)
    has_more = container.env_from or container.command or container.args
    if not (image or has_more or _may_matter(container.env or ())):
        return None  # as for most containers
    line = _CommandLine(container)
    if line.program or line.launcher:
        launcher = "" if line.program else line.launcher
    if any(each.name.startswith(PAKETO_VARIABLES) for each in container.env or ()):
        image, launcher = "jvm", "paketo"
    is_other = not (image or line.program or line.launched) and _is_other_software(container)
    clues = RuntimeClues(
        line.program,
        line.launched or image,
        launcher,
        tuple(line.words),
        _variables(container, line.words),
        () if is_other else tuple(_sources(container.env_from or ())),
    )
    return None if clues == RuntimeClues() else clues


def _is_other_software(container: api.Container) -> bool:
    names = (_image_name(container.image)[1], _base(str((container.command or [""])[0])))
    return any(map(OTHER_SOFTWARE.fullmatch, names))


def _image_name(image: str) -> tuple[str, str]:
    """Returns an image's folder and the last part of its name, without a tag or digest."""
    folder, _, last = image.partition("@")[0].rpartition("/")
    return folder, last.partition(":")[0]


def _may_matter(env: Sequence[api.EnvVar]) -> bool:
    """Quickly rules out variables that say nothing about a runtime."""
    return any(
        each.name in KNOWN_VARIABLES or each.name.startswith(PAKETO_VARIABLES) for each in env
    ) or words.may_hold_flag(" ".join([str(each.value) for each in env]))


@functools.lru_cache(maxsize=4096)
def _of_image(image: str) -> tuple[RuntimeName | None, _Launcher]:
    folder, last = _image_name(image)
    if _ANY_IMAGE.fullmatch(last) and not OTHER_IMAGES.fullmatch(f"{folder}/{last}"):
        for name, rules in RUNTIMES.items():
            if re.fullmatch(rules.launcher_images, last):
                return name, "image"
            if re.fullmatch(rules.images, last):
                return name, ""
    return None, ""


class _CommandLine:
    """Reads a container's command and arguments, including a script that they give to `sh -c`."""

    def __init__(self, container: api.Container) -> None:
        self.program: RuntimeName | None = None
        self.launched: RuntimeName | None = None  # the runtime of a known launcher, such as npm
        self.launcher: _Launcher = ""
        self.words: list[CommandWord] = []
        self._has_command = bool(container.command)
        plain: list[tuple[str, HeapLocation]] = []
        in_shell = False
        for field in ("command", "args"):
            for index, text in enumerate(map(str, getattr(container, field) or ())):
                location = HeapLocation(field, index=index)
                if in_shell and not text.startswith("-"):
                    for command in _COMMAND_END.split(text):
                        self._read([(word, location) for word in words.split(command)])
                elif " " in text and not (self.program or plain):
                    plain += ((word, location) for word in words.split(text))
                else:
                    in_shell |= bool(re.fullmatch("-[a-z]*c[a-z]*", text)) and any(
                        _base(word) in _SHELLS for word, _ in plain
                    )
                    plain.append((text, location))
        self._read(plain)

    def _read(self, command: Sequence[tuple[str, HeapLocation]]) -> None:
        """Reads one command. The runtime's own options end at its main class or script."""
        runtime: RuntimeName | None = None
        expects_program, is_value, ended = True, False, False
        for word, location in command:
            if word == "\\":
                continue
            if not runtime and expects_program and _base(word) in _PROGRAMS:
                runtime = self.program = _PROGRAMS[_base(word)]
            elif not runtime:
                expects_program &= not self._read_other(word, location, expects_program)
            elif is_value:
                is_value = False
            elif ended:
                if words.is_flag(word):
                    self.words.append(CommandWord(words.kept(word) or "", location, ignored=True))
            elif kept := words.kept(word):
                self.words.append(CommandWord(kept, location))
            elif word.startswith(("`", "$(")):
                self.words.append(CommandWord(words.COMPUTED, location))
            else:
                is_value = word in RUNTIMES[runtime].options_with_value
                ended = word == "-jar" or not word.startswith("-")
        if runtime and not (self._has_command or ended or self.words):
            self.program = None  # it is the entrypoint's subcommand, as `node` is a CSI driver's

    def _read_other(self, word: str, location: HeapLocation, expects_program: bool) -> bool:
        """Reads a word that is not the runtime's option, and says whether it names a program."""
        variable, assigns, value = word.partition("=")
        if assigns and holds_whole_value(variable):
            self.words.append(CommandWord(f"{variable}={words.as_value(value)}", location))
        for part in words.split(word):
            kept = words.kept(part) or ""
            if words.is_flag(kept) or any(map(_OPTIONS_NAME.search, words.referenced(kept))):
                self.words.append(CommandWord(kept, location))
        if not expects_program or assigns or word.startswith("-") or _base(word) in _WRAPPERS:
            return False
        self.launched = self.launched or _LAUNCHERS.get(_base(word))
        if word.startswith("/cnb/"):
            self.launcher = "paketo"
        elif word.endswith(".sh"):
            self.launcher = "script"
        elif self._has_command or self.launched:
            self.launcher = self.launcher or "program"
        return not word.endswith(".sh")  # an entrypoint script often runs its arguments


def _base(word: str) -> str:
    return word.rpartition("/")[2]


def _variables(container: api.Container, line: Sequence[CommandWord]) -> tuple[Variable, ...]:
    """Returns the runtimes' variables, any others with memory flags, and those they refer to."""
    env = {each.name: each for each in container.env or ()}
    found: dict[str, Variable] = {}
    # Each is a variable's name, and whether its whole value is a flag's value.
    wanted = [(name, bool(holds_whole_value(name))) for name in env if _matters(env[name])]
    wanted += (each for word in line for each in _references(word.text))
    while wanted:
        name, is_value = wanted.pop()
        if name in env and name not in found:
            found[name] = variable = _variable(env[name], container.name, is_value)
            for word in variable.words:
                wanted += ((n, is_value or in_flag) for n, in_flag in _references(word))
    return tuple(found[name] for name in env if name in found)


def _matters(entry: api.EnvVar) -> bool:
    text = str(entry.value or "")
    return entry.name in KNOWN_VARIABLES or (
        "-" in text and any(map(words.is_flag, words.kept_words(text)))
    )


def _references(word: str) -> Iterator[tuple[str, bool]]:
    return ((name, not words.REFERENCE.fullmatch(word)) for name in words.referenced(word))


def _variable(entry: api.EnvVar, container: str, is_value: bool) -> Variable:
    name, source, text = entry.name, entry.value_from, str(entry.value or "").strip()
    if name in KNOWN_VARIABLES and name not in FLAG_VARIABLES:
        return Variable(name)
    if text or not source:
        kept = (words.as_value(text),) if is_value and text else words.kept_words(text)
        is_whole = " ".join(kept) == entry.value and "$" not in text and "@" not in text
        return Variable(name, words=kept, whole=is_whole)
    if reference := source.config_map_key_ref:
        return Variable(name, "config-map", object_name=reference.name, key=reference.key)
    if reference := source.secret_key_ref:
        return Variable(name, "secret", object_name=reference.name)
    field = source.resource_field_ref
    if field and field.resource == "limits.memory" and field.container_name in ("", container):
        return Variable(name, "limit", divisor=amounts({"memory": field.divisor}).memory or 1)
    return Variable(name, "other", key=field.resource if field else "the downward API")


def _sources(entries: Sequence[api.EnvFromSource]) -> Iterator[VariableSource]:
    for each in entries:
        if reference := each.config_map_ref or each.secret_ref:
            yield VariableSource(reference.name, not each.config_map_ref, each.prefix)
