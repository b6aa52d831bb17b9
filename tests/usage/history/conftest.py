import json

import pytest

import trimtab
from trimtab.features.recommend.workflow.history import HistoryReader


class Scan:
    """Runs `recommend`, and keeps the History of each namespace that it read."""

    def __init__(self):
        self.histories = {}

    def __call__(self, **options):
        self.histories.clear()
        return json.loads(trimtab.render(trimtab.recommend(**options), "json"))

    def profile(self, namespace, kind, workload, container):
        return self.histories[namespace].profiles[(kind, workload), container]


@pytest.fixture
def scan(monkeypatch):
    scan, read = Scan(), HistoryReader.read

    async def recorded(self, namespace, *args, **more):
        history = scan.histories[namespace.name] = await read(self, namespace, *args, **more)
        return history

    monkeypatch.setattr(HistoryReader, "read", recorded)
    return scan
