"""`operator release`: stops the operator, and takes every mark of `pressure` off the nodes."""

import asyncio
from collections.abc import Callable
from fractions import Fraction

from trimtab.base.errors import SourceError
from trimtab.base.notes import some_of
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import Access
from trimtab.cluster.guard.dismissal import seize
from trimtab.cluster.guard.model import Rules
from trimtab.cluster.permissions import Reviewer
from trimtab.features.pressure.logic.explaining import FOREIGN_TAINT
from trimtab.features.pressure.workflow.relief import Relief
from trimtab.k8s.rbac import Permission
from trimtab.usage.live.sampler import Sampler, Sampling

_TRIES = 5


async def release(access: Access, lease: tuple[str, str], say: Callable[[str], None]) -> None:
    async with Client(access) as client:
        # An operator with these same rights cannot have been tainting.
        may_taint = await Reviewer(client).allows(Permission("patch", "nodes", "taints"))
        if may_taint and (seconds := await seize(client, *lease)):
            say(f"took the Lease; waiting {seconds}s for its holder to stop")
            await asyncio.sleep(seconds)
        await lift_marks(client, say, leaving=True)


async def lift_marks(client: Client, say: Callable[[str], None], *, leaving: bool) -> None:
    """Raises SourceError if some remain."""
    async with Sampler(client, Sampling()) as sampler:
        relief = Relief(sampler, Rules(), Fraction(0))
        for attempt in range(_TRIES):
            await asyncio.sleep(attempt)
            result = await relief.lift(leaving=leaving)
            remarks = [(node.name, note) for node in result.nodes for note in node.notes]
            for node in (node for node, note in remarks if note.code == "taint-lifted"):
                say(f"lifted the taint from {node}")
            left = {
                node: note.message
                for node, note in remarks
                if note.code not in ("taint-lifted", FOREIGN_TAINT.code)
            }
            if not left:
                return
    raise SourceError(f"marks remain on {some_of(sorted(left))}: {left[min(left)]}")
