"""Tests the pure logic that chooses the sizes of a new pod and writes its patch."""

import json

import pytest
from msgspec.structs import replace

from tests.operator.webhook.support import NEW_POD, TEMPLATE, figures, resources
from trimtab.base.resources import GI, Amounts, Resources
from trimtab.base.times import SECOND
from trimtab.k8s.runtimes.model import Runtime
from trimtab.k8s.snapshot import LimitRange, Quota
from trimtab.k8s.workloads import Container, PodSpec, Requirement
from trimtab.operator.webhook.logic.sizes import (
    ChosenSizes,
    IncomingSpec,
    QuotaHeadroom,
    QuotaReservations,
    SizingInputs,
    choose,
)
from trimtab.operator.webhook.review import patch_for

GUARANTEED = dict.fromkeys(("requests", "limits"), {"cpu": "1", "memory": "1Gi"})  # noqa: RUF024
LOWERED = GUARANTEED | {"requests": {"cpu": "100m", "memory": "1Gi"}}


def spec(written):
    return PodSpec((Container("app", resources(written)),))


def pod(written=TEMPLATE, **more):
    return IncomingSpec(spec(written), {"app": written}, **more)


def chosen(template=TEMPLATE, new_pod=NEW_POD, startup=None, **inputs):
    planned = [figures("app", template, new_pod, startup)]
    return choose(pod(template), SizingInputs(containers=planned, startup_cpu=True, **inputs))


def test_a_pod_of_another_template_or_with_resources_of_its_own_is_not_sized():
    inputs = SizingInputs(containers=[figures()])
    assert choose(pod(GUARANTEED), inputs) == "other-template"
    assert choose(pod(), SizingInputs(containers=[figures(), figures("gone")])) == "other-template"
    own = replace(spec(TEMPLATE), resources=Resources(Amounts(cpu=2)))
    assert choose(pod()._replace(spec=own), inputs) == "pod-resources"


@pytest.mark.parametrize(("heap", "reason"), [(GI // 8, "sized"), (GI, "partly-sized")])
def test_a_limit_is_never_lowered_under_the_heap_that_the_pod_states(heap, reason):
    template = {"requests": {"cpu": "1", "memory": "2Gi"}, "limits": {"memory": "2Gi"}}
    new = {"requests": {"cpu": "100m", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}
    app = Container("app", resources(template), runtime=Runtime("jvm", "fixed", heap))
    inputs = SizingInputs(containers=[figures("app", template, new)])
    choice = choose(pod(template)._replace(spec=PodSpec((app,))), inputs)
    limit = GI if reason == "sized" else 2 * GI
    assert (choice.reason, choice.sizes["app"].limits.memory) == (reason, limit)


def test_a_class_changes_only_from_best_effort_or_when_allowed():
    assert chosen(GUARANTEED, LOWERED) == ChosenSizes("qos")
    assert chosen(GUARANTEED, LOWERED, allow_qos_change=True).sizes == {"app": resources(LOWERED)}
    assert chosen(LOWERED, GUARANTEED, allow_qos_change=True) == ChosenSizes("qos")
    assert chosen({}, NEW_POD).sizes == {"app": resources(NEW_POD)}


def test_no_start_up_cpu_is_given_that_would_change_the_qos_class():
    choice = chosen(GUARANTEED, LOWERED, startup=1, allow_qos_change=True)
    assert choice == ChosenSizes("sized", {"app": resources(LOWERED)})


def test_start_up_cpu_gives_way_to_a_limit_range_and_to_an_hpa():
    most = LimitRange(name="a", scope="Container", maximum=Amounts(cpu=2))
    template, new = (each | {"limits": {"cpu": "2"}} for each in (TEMPLATE, NEW_POD))
    assert chosen(template, new, 2, limit_ranges=[most]).startup_cpu == {"app": 2}
    assert chosen(template, new, 3, limit_ranges=[most]) == (
        "partly-sized",
        {"app": resources(new)},
        {},
    )
    for pin, cores in ((("cpu", "app"), 0.5), (("cpu", None), 0.5), (("cpu", "other"), 2)):
        assert chosen(startup=2, hpa_scaled={pin}).sizes["app"].requests == Amounts(cores, GI / 2)


@pytest.mark.parametrize(
    ("used", "reserved", "pods_to_create", "raised"),
    [
        (3, 0, 1, True),
        (3.1, 0, 1, False),
        (None, 0, 1, False),
        (0, 1.6, 1, False),
        (0, 0, 5, False),
    ],
)
def test_a_raise_takes_at_most_half_of_a_quotas_headroom(used, reserved, pods_to_create, raised):
    def memory(gibibytes):
        return Resources(Amounts(memory=None if gibibytes is None else gibibytes * GI))

    headroom = QuotaHeadroom(
        [Quota("q", memory(4), memory(used))], memory(reserved), pods_to_create
    )
    assert chosen(headroom=headroom).sizes["app"].requests == Amounts(
        0.1, GI / 2 if raised else GI / 4
    )


def test_only_the_quotas_that_cover_a_pod_bind_it():
    def headroom(*scope):
        full = Resources(Amounts(memory=GI))
        return QuotaHeadroom([Quota("q", full, full, (Requirement(*scope),))])

    assert chosen(headroom=headroom("PriorityClass", "In", ("high",))).reason == "sized"
    assert chosen(headroom=headroom("PriorityClass", "NotIn", ("high",))).reason == "partly-sized"
    counting = QuotaHeadroom(
        [Quota("pods", Resources(), scopes=(Requirement("NotBestEffort", "Exists"),))]
    )
    assert chosen({}, NEW_POD, headroom=counting) == ChosenSizes("quota")


def test_a_reservation_expires():
    reservations = QuotaReservations()
    for now in (0, 4 * SECOND, 6 * SECOND):
        reservations.reserve("shop", spec(TEMPLATE), now)
    cores = [reservations.reserved("shop", s * SECOND).requests.cpu for s in (9, 11, 16)]
    assert cores == [1.5, 0.5, 0]
    assert reservations.reserved("other", 9 * SECOND).requests.cpu == 0


def test_a_second_call_changes_nothing_and_never_overrules_another_webhook():
    inputs, again = (
        SizingInputs(containers=[figures()]),
        pod(sized=spec(NEW_POD), has_annotations=True),
    )
    assert patch_for(again, choose(again, inputs)) == []
    assert choose(pod(sized=spec(GUARANTEED)), inputs) == "changed-by-others"


def test_the_patch_keeps_other_resources_and_spellings():
    written = {"requests": {"cpu": "0.5", "example.com/gpu": "1"}, "claims": [{"name": "fpga"}]}
    sizes = {"app": Resources(Amounts(0.5, GI))}
    change, note = patch_for(pod(written), ChosenSizes("sized", sizes))
    assert change["value"] == written | {"requests": written["requests"] | {"memory": "1Gi"}}
    assert json.loads(note["value"]["trimtab.dev/sized"])["containers"] == {
        "app": {"original": written}
    }


def test_under_a_memory_hpa_a_new_pod_gets_a_limit_that_was_raised_alone():
    template = {"requests": {"memory": "64Mi"}, "limits": {"memory": "64Mi"}}
    raised, scaled = template | {"limits": {"memory": "164Mi"}}, {("memory", None)}
    assert chosen(template, raised, hpa_scaled=scaled).sizes == {"app": resources(raised)}
    both = raised | {"requests": {"memory": "164Mi"}}
    assert chosen(template, both, hpa_scaled=scaled).sizes == {}
