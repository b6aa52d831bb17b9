"""Defines and formats amounts of CPU (cores) and memory (bytes). None means unknown or unset."""

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Literal

from msgspec import Struct

from trimtab.base.quantity import Quantity

Resource = Literal["cpu", "memory"]
Side = Literal["requests", "limits"]

RESOURCES: tuple[Resource, ...] = ("cpu", "memory")
SIDES: tuple[Side, ...] = ("requests", "limits")
MI = 2**20
GI = 2**30

_FLOAT_NOISE_DIGITS = 6


class Amounts(Struct, frozen=True):
    """Holds an amount of CPU, in cores, and one of memory, in bytes."""

    cpu: float | None = None
    memory: float | None = None

    @classmethod
    def of(cls, amount: Callable[[Resource], float | None]) -> "Amounts":
        return cls(amount("cpu"), amount("memory"))

    def __getitem__(self, resource: Resource) -> float | None:
        if resource == "cpu":
            return self.cpu
        if resource == "memory":
            return self.memory
        raise KeyError(resource)

    def replace(self, resource: Resource, amount: float | None) -> "Amounts":
        if resource == "cpu":
            return Amounts(amount, self.memory)
        if resource == "memory":
            return Amounts(self.cpu, amount)
        raise KeyError(resource)

    def otherwise(self, fallback: "Amounts") -> "Amounts":
        """Returns these amounts, with each missing one taken from `fallback`."""
        return Amounts(
            fallback.cpu if self.cpu is None else self.cpu,
            fallback.memory if self.memory is None else self.memory,
        )


class Resources(Struct, frozen=True):
    """Holds a container's requests and limits."""

    requests: Amounts = Amounts()
    limits: Amounts = Amounts()

    def __getitem__(self, side: Side) -> Amounts:
        return self.requests if side == "requests" else self.limits

    def replace(
        self, resource: Resource, request: float | None, limit: float | None
    ) -> "Resources":
        return Resources(
            self.requests.replace(resource, request), self.limits.replace(resource, limit)
        )


@functools.lru_cache(maxsize=4096)
def parse_amount(resource: Resource, text: str) -> float:
    """Parses a quantity into cores or bytes. Like the scheduler, it rounds up to 1m or 1 byte."""
    quantity = Quantity.parse(text)
    return quantity.milli_value / 1000 if resource == "cpu" else quantity.value


def _rounded(resource: Resource, amount: float, whole: Callable[[float], int]) -> float:
    if resource == "cpu":
        return whole(round(amount * 1000, _FLOAT_NOISE_DIGITS)) / 1000
    return whole(round(amount / MI, _FLOAT_NOISE_DIGITS + 1)) * MI


def round_up(resource: Resource, amount: float) -> float:
    """Rounds up to a whole millicore or MiB, ignoring floating-point noise."""
    return _rounded(resource, amount, math.ceil)


def round_down(resource: Resource, amount: float) -> float:
    return _rounded(resource, amount, math.floor)


@functools.lru_cache(maxsize=4096)
def as_quantity(resource: Resource, amount: float) -> str:
    """Formats an amount as a quantity for a manifest, exact to the millicore or byte."""
    if resource == "cpu":
        millis = round(amount * 1000)
        return f"{millis}m" if millis % 1000 else str(Quantity(Fraction(millis // 1000)))
    mebibytes, rest = divmod(math.ceil(amount), MI)
    if not rest and mebibytes % 1024 and mebibytes % 125:  # no other unit is shorter
        return f"{mebibytes}Mi"
    whole = Fraction(math.ceil(amount))
    return min(str(Quantity(whole, "BinarySI")), str(Quantity(whole)), key=len)


def quantity_or_unset(resource: Resource, amount: float | None) -> str:
    return "not set" if amount is None else as_quantity(resource, amount)


def describe(resource: Resource, amount: float) -> str:
    """Formats an amount for people, rounded up to a whole millicore or MiB."""
    return as_quantity(resource, round_up(resource, amount))


def label(resource: Resource) -> str:
    """Returns the resource's name as it is written within a sentence."""
    return "CPU" if resource == "cpu" else resource
