"""Tests the webhook's part of the chart, as rendered by real Helm."""

import pytest

from tests.operator.webhook.support import NAME, NAMESPACE
from trimtab.cluster.guard.registration import host_of

pytestmark = pytest.mark.lab


def test_it_is_asked_only_about_new_pods_of_others_and_may_fail(chart):
    (configuration,) = (each for each in chart if "webhooks" in each)
    (hook,) = configuration["webhooks"]
    assert (hook["failurePolicy"], hook["timeoutSeconds"]) == ("Ignore", 2)
    assert [(r["operations"], r["resources"]) for r in hook["rules"]] == [(["CREATE"], ["pods"])]
    (spared,) = hook["namespaceSelector"]["matchExpressions"]
    assert (spared["operator"], spared["values"]) == ("NotIn", ["kube-system", NAMESPACE])
    assert host_of(configuration) == f"{NAME}.{NAMESPACE}.svc"
