"""Notes on what a Snapshot lacks, and why."""

from collections.abc import Iterator, Mapping

from trimtab.base.notes import Note, some_of
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.snapshot.kinds import Kind


def left_out(kind: Kind, namespace: str, name: str, flaw: str) -> Note:
    return Note("unreadable-object", f"{kind.name} {namespace}/{name} was left out: {flaw}.")


def needs(what: str, verb: str, resource: str) -> Note:
    return Note("skipped-check", f"Skipped {what}: it needs `{verb}` on {resource}.")


def skipped(kind: Kind, refusals: Mapping[str, HttpError]) -> Iterator[Note]:
    """`refusals` are by namespace."""
    for status in {error.status for error in refusals.values()}:
        names = [name for name, error in refusals.items() if error.status == status]
        what = f"{kind.purpose} in {some_of(names)}"
        if status == 403:
            yield needs(what, "list", kind.resource)
        else:
            why = (
                f"{kind.api_version} {kind.plural} answered {status} ({refusals[names[0]].detail})"
            )
            yield Note("skipped-check", f"Skipped {what}: {why}.")
