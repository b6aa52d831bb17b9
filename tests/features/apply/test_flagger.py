"""`apply` on a workload under Flagger, whose objects are made by hand."""

import pytest

from tests.cluster.snapshot.objects import reference, unlisted

CANARY = reference(unlisted("flagger.app/v1beta1", "Canary", "web"))


@pytest.fixture
def flagged(shop):
    (web,) = shop.deploy(replicas=0)
    primary, pod = shop.deploy(name="web-primary", ownerReferences=[CANARY])
    shop.want("250m 512Mi")
    return web, primary, pod


def test_a_rollout_patches_only_the_edited_deployment(shop, flagged):
    done = shop.roll()
    assert done.status == 0
    assert list(map(shop.sizes, flagged)) == ["250m 512Mi", "1 1Gi", "1 1Gi"]
    assert "starts a canary" in " ".join(done.out.split())


def test_the_primarys_pods_are_not_resized_in_place(shop, flagged):
    done = shop.apply("--mode", "in-place")
    assert list(map(shop.sizes, flagged)) == ["1 1Gi"] * 3
    assert "Flagger" in done.out
