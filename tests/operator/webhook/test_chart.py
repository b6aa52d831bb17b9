"""Tests the webhook's part of the chart, rendered and installed by real Helm."""

import pytest

from benchmarks.fleet.api import ApiError
from tests.chart.helm import CHART
from tests.lab.kubelab.common import run
from tests.operator.webhook.support import NAME, NAMESPACE
from tests.support.servers import require_program
from trimtab.cluster.guard.registration import CONFIGURATIONS, KEYS, host_of

pytestmark = pytest.mark.lab


def test_it_is_asked_only_about_new_pods_of_others_and_may_fail(chart):
    (configuration,) = (each for each in chart if "webhooks" in each)
    (hook,) = configuration["webhooks"]
    assert (hook["failurePolicy"], hook["timeoutSeconds"]) == ("Ignore", 2)
    assert [(r["operations"], r["resources"]) for r in hook["rules"]] == [(["CREATE"], ["pods"])]
    (spared,) = hook["namespaceSelector"]["matchExpressions"]
    assert (spared["operator"], spared["values"]) == ("NotIn", ["kube-system", NAMESPACE])
    assert host_of(configuration) == f"{NAME}.{NAMESPACE}.svc"


def test_an_upgrade_keeps_its_keys_and_turning_it_off_leaves_nothing(env):
    def upgrade(values):
        where = ("other", CHART, "--namespace=default", f"--kubeconfig={env.api.kubeconfig}")
        values = f"--set=image.repository=localhost/trimtab,{values}"
        quick = ("--install", "--skip-crds", "--disable-openapi-validation")
        run(require_program("helm"), "upgrade", *where, *quick, values)

    secret = "/api/v1/namespaces/default/secrets/other-trimtab-webhook"
    configuration = f"{CONFIGURATIONS}/zz-other-trimtab-webhook"
    upgrade("automation.enabled=true")
    try:
        env.api.patch(secret, {"data": {KEYS: "a2V5cw=="}})
        hook = {"name": "size.trimtab.dev", "clientConfig": {"caBundle": "YnVuZGxl"}}
        env.api.patch(configuration, {"webhooks": [hook]})
        upgrade("automation.enabled=true,automation.webhook.replicas=1")
        assert env.send("GET", secret)["data"] == {KEYS: "a2V5cw=="}
        (kept,) = env.send("GET", configuration)["webhooks"]
        assert kept["clientConfig"]["caBundle"] == "YnVuZGxl"
    finally:
        upgrade("automation.enabled=false")
    for path in (secret, configuration):
        with pytest.raises(ApiError, match="not found"):
            env.send("GET", path)
