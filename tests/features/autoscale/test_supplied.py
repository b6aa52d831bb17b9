"""Replies that no real metrics adapter gives, from a scripted server."""

import msgspec
import pytest
from aiohttp import web

from tests.cluster.client.helpers import client_for, in_loop, serving
from trimtab.features.autoscale.readers.namespace import read_supplied
from trimtab.k8s.autoscaling import Metric
from trimtab.k8s.wire.autoscalers import Hpa
from trimtab.sizing.hpa.metrics import Scale


@pytest.mark.parametrize("body", [b"<html>", b'{"items": [{"value": "\xff"}]}'])
@in_loop
async def test_a_garbled_reply_leaves_the_metric_unknown(tmp_path, body):
    async def answer(_):
        return web.Response(body=body)

    declared = {"type": "External", "external": {"metric": {"name": "queue"}}}
    hpa = msgspec.convert({"metadata": {"namespace": "shop"}, "spec": {"metrics": [declared]}}, Hpa)
    metric = Metric("queue", "Value", 1000, "External")
    async with serving(answer) as url, client_for(tmp_path, {"server": url}) as client:
        found = await read_supplied(client, hpa, 0, metric, Scale(1, 1, "app=web"), [])
    assert "could not be read" in found.unknown
