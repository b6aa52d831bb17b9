"""Runs a gate around a block of Python (`trimtab.gate`) or around a command (`gate run`)."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from trimtab.base.errors import SourceError, TrimtabError
from trimtab.features.gate.logic.verdict import failure_text
from trimtab.features.gate.model import GateSummary
from trimtab.features.gate.options import GateOptions
from trimtab.features.gate.workflow.measurement import Measurement
from trimtab.features.gate.workflow.review import Review

_EXPECTED = ("unchecked", "node-mode", "kubemark")  # notes that follow from the options alone


class BudgetError(TrimtabError, AssertionError):
    """A usage budget or the baseline was exceeded. Test runners count it as a failure."""


class Gate:
    """Holds the result of a block. `summary` is set when the block ends, even if it fails."""

    summary: GateSummary | None = None


@contextmanager
def around_block(keywords: Mapping[str, object]) -> Iterator[Gate]:
    options = GateOptions.from_keywords(keywords, "gate")
    review, gate = Review(options), Gate()
    with Measurement(options, review.constraints) as measurement:

        def conclude(measured: GateSummary) -> GateSummary:
            gate.summary = review.judge(measured, measurement.budgets)
            review.save(gate.summary)
            return gate.summary

        try:
            yield gate
        except BaseException:
            with suppress(TrimtabError):  # the block's own exception comes first
                conclude(measurement.so_far())  # with no last round, so that Ctrl-C is quick
            raise
        summary = conclude(measurement.finish())
    if summary.verdict == "failed":
        raise BudgetError("\n".join([failure_text(summary), *(g.message for g in summary.gaps)]))
    if summary.verdict == "incomplete":
        raise SourceError("\n".join(gap.message for gap in summary.gaps))
    for note in (*summary.gaps, *(n for n in summary.notes if n.code not in _EXPECTED)):
        warnings.warn(f"trimtab: {note.message}", stacklevel=3)
