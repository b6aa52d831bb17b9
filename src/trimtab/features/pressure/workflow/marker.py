"""Writes and removes one Node's taint, condition and annotations, through the guard."""

from collections.abc import Sequence

from msgspec.structs import replace

from trimtab.base.errors import SourceError
from trimtab.base.notes import Note
from trimtab.cluster.guard.model import Outcome, Step
from trimtab.cluster.guard.nodes import NodeGuard
from trimtab.features.pressure.logic import marks
from trimtab.features.pressure.logic.replacements import EVICTIONS, PastEviction, as_annotation
from trimtab.features.pressure.model import NodeWithMarks
from trimtab.k8s.annotations import opts_out

TAINT_LIFTED = "taint-lifted"


class NodeMarker:
    """Patches one Node, or only tries to without `apply`. Its methods return whether to go on."""

    def __init__(self, guard: NodeGuard, node: NodeWithMarks, apply: bool) -> None:
        self._guard, self._apply = guard, apply
        self.node = node  # with our patches
        self.notes: list[Note] = []
        self.complete = True
        self.raced = False  # someone else changed the Node meanwhile
        self.stopped = opts_out(node.annotations)  # by an opt-out or a pause

    async def annotate(self, state: marks.PressureState) -> bool:
        return await self._patch(marks.annotate(self.node, state))

    async def remember(self, evictions: Sequence[PastEviction], *, removing: bool = False) -> bool:
        step = marks.set_annotation(self.node, EVICTIONS, as_annotation(evictions))
        return await self._patch(step, removing=removing)

    async def mark(self, shortage: str, now: int) -> None:
        """Sets the taint and the condition."""
        await self._taint(shortage)
        await self._patch(marks.condition(self.node, shortage, now))

    async def unmark(self, *, forget: bool = False) -> None:
        """Removes our taint and condition.

        The annotation goes too, unless it holds evictions back and `forget` is not set.
        """
        if marks.ANNOTATION not in self.node.annotations:
            return
        try:
            state = marks.state_of(self.node)
        except SourceError:  # only trimtab writes the annotation, so the taint is ours too
            state = None
        lifted = (state and state.foreign_taint) or await self._taint(None)
        if lifted and await self._patch(marks.condition(self.node, None, 0), removing=True):
            kept = None
            if state and (state.awaited or state.futile) and not forget:
                kept = replace(state, watched_until=0)
            await self._patch(marks.annotate(self.node, kept), removing=True)

    async def _taint(self, shortage: str | None) -> bool:
        step = marks.taint(self.node, shortage)
        if (made := await self._patch(step, strict=True, removing=not shortage)) and step:
            verb = "set" if shortage else "lifted"
            message = f"The taint {'was' if self._apply else 'would be'} {verb}."
            self.notes.append(Note("taint-set" if shortage else TAINT_LIFTED, message))
        return made

    async def _patch(
        self, step: Step | None, *, strict: bool = False, removing: bool = False
    ) -> bool:
        """Applies a step to the Node.

        Unless `strict`, a dry run goes on after most refusals, so read-only users see the plan.
        """
        if not step:
            return True
        result = await self._guard.make(step, dry_run=not self._apply, removing=removing)
        if result.outcome == Outcome.DONE:
            self.node = marks.patched(self.node, step)
        if result.outcome in (Outcome.DONE, Outcome.READY):
            return True
        # If the step was already done, another process did it, and that one will also evict.
        if result.outcome in (Outcome.CHANGED_SINCE, Outcome.ALREADY_DONE):
            self.raced = self._apply
            self.notes.append(Note("changed-since", "The Node changed meanwhile."))
        elif result.outcome == Outcome.RATE_CAP:
            self.notes.append(Note("taint-cap", f"It gets no taint: {result.message}."))
        else:
            verb = "unmark" if removing else "mark"
            self.notes.append(Note(str(result.outcome), f"Cannot {verb} it: {result.message}."))
            self.complete &= not self._apply or result.outcome == Outcome.OPTED_OUT
            self.stopped |= result.outcome in (Outcome.PAUSED, Outcome.OPTED_OUT)
        return not (self._apply or strict or result.outcome == Outcome.OPTED_OUT)
