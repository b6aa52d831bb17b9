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
from trimtab.features.pressure.workflow.reconciler import FOREIGN_TAINT
from trimtab.features.pressure.workflow.relief import Relief
from trimtab.k8s.rbac import Permission
from trimtab.usage.live.sampler import Sampler, Sampling

_TRIES = 5


async def release(access: Access, lease: tuple[str, str], say: Callable[[str], None]) -> None:
    """Stops the operator by taking its Lease, then removes the marks (`operator release`)."""
    async with Client(access) as client:
        # We run with the operator's permissions: if we may not taint, it cannot have either.
        may_taint = await Reviewer(client).allows(Permission("patch", "nodes", "taints"))
        if may_taint and (seconds := await seize(client, *lease)):
            say(f"took the Lease; waiting {seconds}s for its holder to stop")
            await asyncio.sleep(seconds)
        await lift_marks(client, say, leaving=True)


async def lift_marks(client: Client, say: Callable[[str], None], *, leaving: bool) -> None:
    """Removes our taint, condition and annotation from all nodes, or raises SourceError."""
    async with Sampler(client, Sampling()) as sampler:
        relief = Relief(sampler, Rules(), Fraction(0))
        for attempt in range(_TRIES):
            await asyncio.sleep(attempt)
            result = await relief.lift(leaving=leaving)
            notes = [(node.name, note) for node in result.nodes for note in node.notes]
            for node in (node for node, note in notes if note.code == "taint-lifted"):
                say(f"lifted the taint from {node}")
            remaining = {
                node: note.message
                for node, note in notes
                if note.code not in ("taint-lifted", FOREIGN_TAINT.code)
            }
            if not remaining:
                return
    raise SourceError(f"marks remain on {some_of(sorted(remaining))}: {remaining[min(remaining)]}")
