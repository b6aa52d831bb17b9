"""Defines what a pod's spec says about a container's runtime and heap. Sizes are bytes.

Shards store these types, so keep the field names, and give each new field a default.
"""

from typing import Literal

from msgspec import Struct

RuntimeName = Literal["jvm", "go", "node"]
# `max` and `initial` are the heap's sizes, `ram` replaces the memory limit in the runtime's own
# arithmetic, and `off-heap` caps memory outside the heap. `small-max` is `max` for a small limit.
FlagRole = Literal["max", "small-max", "initial", "ram", "off-heap"]
UnknownCause = Literal["set-twice", "secret", "script", "config-map", "unreadable"]


class HeapLocation(Struct, frozen=True, omit_defaults=True):
    """The place of a heap flag, relative to its container."""

    field: Literal["env", "command", "args", "config-map"]
    variable: str = ""  # for `env` and `config-map`
    index: int = 0  # in `command` or `args`
    config_map: str = ""
    key: str = ""  # in the ConfigMap
    text: str = ""  # the value of an `env` variable, only if it is nothing but memory flags

    def __str__(self) -> str:
        if self.field == "config-map":
            return f"the key {self.key} of ConfigMap {self.config_map}"
        return self.variable or f"the container's {self.field}"


class HeapFlag(Struct, frozen=True, omit_defaults=True):
    """One memory flag, without the rest of its variable, which may hold passwords.

    It gives a `size` or a `share` of the memory limit, or neither if its value cannot be read.
    """

    runtime: RuntimeName
    role: FlagRole
    token: str  # as written, such as `-Xmx900m`, or `700MiB` for GOMEMLIMIT
    location: HeapLocation
    size: int | None = None
    share: float | None = None
    name: str = ""  # in its usual spelling, such as `-Xmx`
    rewritable: bool = True  # false if the token is not plain text in the pod's spec
    from_limit: bool = False  # it is a size that the downward API fills in from the memory limit


class Runtime(Struct, frozen=True, omit_defaults=True):
    """A container's managed runtime, and the setting that decides its largest heap."""

    name: RuntimeName
    heap: Literal["fixed", "share", "default", "unknown"] = "default"
    # The heap if it is `fixed`. If it is `unknown`, the largest heap that the spec states, if any.
    size: int | None = None
    share: float | None = None  # of the memory limit, from 0 to 1
    flag: HeapFlag | None = None  # None for a default, an unknown heap, or one from an annotation
    initial: tuple[HeapFlag, ...] = ()  # such as -Xms, which must never exceed the largest heap
    off_heap: int = 0  # the stated caps on memory outside the heap, added up
    cause: UnknownCause | None = None  # why the heap is `unknown`
    reason: str = ""  # completes the sentence "The heap ...", as in "is set in two places: ..."
    exact_share: bool = False  # the share holds at every limit, without the runtime's own bounds
    small_share: float | None = None  # the JVM's MinRAMPercentage, if it is stated


class Variable(Struct, frozen=True, omit_defaults=True):
    """An environment variable that may bear on the heap, without its other words."""

    name: str
    source: Literal["value", "config-map", "secret", "limit", "other"] = "value"
    words: tuple[str, ...] = ()  # for a `value`: the memory flags, and references to variables
    object_name: str = ""  # of the ConfigMap or Secret
    key: str = ""  # in the ConfigMap; for `other`, the field that gives the value
    whole: bool = False  # `words`, joined by spaces, is the whole value
    divisor: float = 1  # for a `limit`


class VariableSource(Struct, frozen=True, omit_defaults=True):
    """An entry of `envFrom`, which turns every key of a ConfigMap or Secret into a variable."""

    name: str
    secret: bool = False
    prefix: str = ""


class CommandWord(Struct, frozen=True, omit_defaults=True):
    """A memory flag, or a reference to a variable, in a container's command or arguments."""

    text: str
    location: HeapLocation
    ignored: bool = False  # it stands after the main class or script, so the runtime ignores it


class RuntimeClues(Struct, frozen=True, omit_defaults=True):
    """All that trimtab keeps of a container's image, command and environment."""

    program: RuntimeName | None = None  # the runtime that the command starts itself
    image: RuntimeName | None = None
    launcher: Literal["", "script", "program", "image", "paketo"] = ""  # what else starts it
    words: tuple[CommandWord, ...] = ()
    variables: tuple[Variable, ...] = ()
    sources: tuple[VariableSource, ...] = ()
