"""The pure rule: which sizes a new pod gets, and its patch."""

import json

import pytest
from msgspec.structs import replace

from tests.operator.webhook.site import NEW_POD, TEMPLATE, figures, resources
from trimtab.base.resources import GI, Amounts, Resources
from trimtab.base.times import SECOND
from trimtab.k8s.snapshot import LimitRange, Quota
from trimtab.k8s.workloads import Container, PodSpec, Requirement
from trimtab.operator.webhook.logic.patch import patch_for
from trimtab.operator.webhook.logic.quotas import Bookings, Room
from trimtab.operator.webhook.logic.sizes import Choice, IncomingSpec, Offer, choose

GUARANTEED = dict.fromkeys(("requests", "limits"), {"cpu": "1", "memory": "1Gi"})  # noqa: RUF024
LOWERED = GUARANTEED | {"requests": {"cpu": "100m", "memory": "1Gi"}}


def spec(written):
    return PodSpec((Container("app", resources(written)),))


def pod(written=TEMPLATE, **more):
    return IncomingSpec(spec(written), {"app": written}, **more)


def chosen(template=TEMPLATE, new_pod=NEW_POD, startup=None, **offer):
    planned = [figures("app", template, new_pod, startup)]
    return choose(pod(template), Offer(containers=planned, startup_cpu=True, **offer))


def test_a_pod_of_another_template_or_with_resources_of_its_own_is_left():
    offer = Offer(containers=[figures()])
    assert choose(pod(GUARANTEED), offer) == "other-template"
    assert choose(pod(), Offer(containers=[figures(), figures("gone")])) == "other-template"
    own = replace(spec(TEMPLATE), resources=Resources(Amounts(cpu=2)))
    assert choose(pod()._replace(spec=own), offer) == "pod-resources"


def test_a_class_changes_only_from_best_effort_or_with_leave():
    assert chosen(GUARANTEED, LOWERED) == Choice("qos")
    assert chosen(GUARANTEED, LOWERED, allow_qos_change=True).sizes == {"app": resources(LOWERED)}
    assert chosen(LOWERED, GUARANTEED, allow_qos_change=True) == Choice("qos")
    assert chosen({}, NEW_POD).sizes == {"app": resources(NEW_POD)}


def test_no_cpu_is_lent_for_a_start_that_would_keep_the_pod_in_another_class():
    choice = chosen(GUARANTEED, LOWERED, startup=1, allow_qos_change=True)
    assert choice == Choice("sized", {"app": resources(LOWERED)})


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
        assert chosen(startup=2, pinned={pin}).sizes["app"].requests == Amounts(cores, GI / 2)


@pytest.mark.parametrize(
    ("used", "booked", "unborn", "raised"),
    [
        (3, 0, 1, True),
        (3.1, 0, 1, False),
        (None, 0, 1, False),
        (0, 1.6, 1, False),
        (0, 0, 5, False),
    ],
)
def test_a_raise_takes_at_most_half_of_a_quotas_room(used, booked, unborn, raised):
    def memory(gibibytes):
        return Resources(Amounts(memory=None if gibibytes is None else gibibytes * GI))

    room = Room([Quota("q", memory(4), memory(used))], memory(booked), unborn)
    assert chosen(room=room).sizes["app"].requests == Amounts(0.1, GI / 2 if raised else GI / 4)


def test_only_the_quotas_that_cover_a_pod_bind_it():
    def room(*scope):
        full = Resources(Amounts(memory=GI))
        return Room([Quota("q", full, full, (Requirement(*scope),))])

    assert chosen(room=room("PriorityClass", "In", ("high",))).reason == "sized"
    assert chosen(room=room("PriorityClass", "NotIn", ("high",))).reason == "partly-sized"
    counting = Room([Quota("pods", Resources(), scopes=(Requirement("NotBestEffort", "Exists"),))])
    assert chosen({}, NEW_POD, room=counting) == Choice("quota")


def test_a_booking_lapses():
    bookings = Bookings()
    for now in (0, 4 * SECOND, 6 * SECOND):
        bookings.book("shop", spec(TEMPLATE), now)
    cores = [bookings.booked("shop", s * SECOND).requests.cpu for s in (9, 11, 16)]
    assert cores == [1.5, 0.5, 0]
    assert bookings.booked("other", 9 * SECOND).requests.cpu == 0


def test_a_second_call_changes_nothing_and_never_overrules_another_webhook():
    offer, again = Offer(containers=[figures()]), pod(sized=spec(NEW_POD), has_annotations=True)
    assert patch_for(again, choose(again, offer)) == []
    assert choose(pod(sized=spec(GUARANTEED)), offer) == "changed-by-others"


def test_the_patch_keeps_other_resources_and_spellings():
    written = {"requests": {"cpu": "0.5", "example.com/gpu": "1"}, "claims": [{"name": "fpga"}]}
    sizes = {"app": Resources(Amounts(0.5, GI))}
    change, note = patch_for(pod(written), Choice("sized", sizes))
    assert change["value"] == written | {"requests": written["requests"] | {"memory": "1Gi"}}
    assert json.loads(note["value"]["trimtab.dev/sized"])["containers"] == {
        "app": {"original": written}
    }
