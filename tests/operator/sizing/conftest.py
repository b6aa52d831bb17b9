import asyncio

import pytest
from msgspec import structs

import trimtab
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.snapshot.reader import read_snapshot
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.workflow.request import read_request
from trimtab.operator.sizing.sizer import Sizer
from trimtab.usage.sources.prometheus.settings import read_backend_settings
from trimtab.usage.sources.recording.database import data_folder


class Passes:
    """Runs passes of a new Sizer, which takes the options of `trimtab.recommend`."""

    def __init__(self, snapshot, **options):
        self.snapshot, self.options = snapshot, options
        values = RecommendOptions(options)
        self.request = read_request(values)
        access, store = load_access(options["kubeconfig"], None), read_backend_settings(values)
        recorded = values.recorded
        self.sizer = Sizer(
            access, store, data_folder(values.data_dir), self.request, recorded=recorded
        )

    def restarted(self, **options):
        return Passes(self.snapshot, **self.options | options)

    def source(self):
        return asyncio.run(self.sizer.source(self.snapshot))

    def size(self, settings_for=None, **how):
        async def collect():
            chosen = settings_for or (lambda _: self.request.settings)
            return [each async for each in self.sizer.size(self.snapshot, chosen, **how)]

        return asyncio.run(collect())

    def rows(self, settings_for=None, **how):
        sized = self.size(settings_for, **how)
        assert [each.problem for each in sized] == [None] * len(sized)
        return by_name(row for each in sized for rows in each.rows.values() for row in rows)

    def recommended(self, **options):
        """The rows of a scan, without the three fields that only a whole report has."""
        rows = trimtab.recommend(**self.options | options, cache=False).containers
        return by_name(
            structs.replace(row, share=None, labels=None, track_record=None) for row in rows
        )


def by_name(rows):
    return {(row.namespace, row.kind, row.workload, row.container): row for row in rows}


def snapshot_of(kubeconfig, namespaces=()):
    async def read():
        async with Client(load_access(kubeconfig, None)) as client:
            return await read_snapshot(client, namespaces, None)

    return asyncio.run(read())


@pytest.fixture(scope="session")
def snapshot(fleet):
    return snapshot_of(fleet.kubeconfig)


@pytest.fixture
def passes(fleet, snapshot):
    """Makes Passes over the test cluster, in a window whose ends are not on the hour."""
    window = {"history": "26h", "at": fleet.truth["end"] - 5000}
    return lambda **more: Passes(snapshot, **{"kubeconfig": fleet.kubeconfig} | window | more)
