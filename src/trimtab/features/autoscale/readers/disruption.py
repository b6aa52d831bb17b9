"""How many replicas a workload needs so that its disruption budgets still allow an eviction."""

from trimtab.cluster.client.api import Client
from trimtab.cluster.client.http import HttpError
from trimtab.features.autoscale.logic.advice import Budget
from trimtab.k8s.pdb import Pdb, pdbs_path


async def read_budgets(client: Client, namespace: str) -> list[Budget] | None:
    """None if they may not be listed. A budget with maxUnavailable suits any number of replicas."""
    try:
        items = await client.list(pdbs_path(namespace), Pdb)
    except HttpError as error:
        if error.status != 403:
            raise
        return None
    return [
        Budget(each.metadata.name, selector, least)
        for each in items
        if (selector := each.selector) is not None and (least := each.spec.min_available)
    ]
