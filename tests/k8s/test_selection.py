"""Which objects a selector takes, which nodes suit a pod, and which quotas count it."""

import pytest

from tests.support.builders import container, node, quota
from trimtab.base.errors import InputError
from trimtab.k8s.admission import quota_covers
from trimtab.k8s.scheduling.node_filter import NodeIndex
from trimtab.k8s.selectors import matches, parse_selector
from trimtab.k8s.snapshot import Taint
from trimtab.k8s.workloads import PodSpec, Requirement, Toleration

LABELS = {"app": "web", "example.com/tier": "2"}


def suits(one, spec):
    return NodeIndex([one]).suitable(spec)[0]


@pytest.mark.parametrize(
    "text",
    ["app=web", "app == web", "x!=y", "app in (a, web),!x", "x notin (y)", "example.com/tier>1"],
)
def test_selectors_that_match(text):
    assert matches(LABELS, parse_selector(text))


@pytest.mark.parametrize("text", ["app=", "app!=web", "app,x", "!app", "app>1", "x in (y)"])
def test_selectors_that_do_not(text):
    assert not matches(LABELS, parse_selector(text))


@pytest.mark.parametrize("text", ["=web", "app=web,", "app in web", "app=a b", "app: web"])
def test_what_is_no_selector_is_refused(text):
    with pytest.raises(InputError, match="label selector"):
        parse_selector(text)


@pytest.mark.parametrize(
    ("taint", "tolerations", "expected"),
    [
        (Taint("gpu", "NoSchedule"), [], False),
        (Taint("gpu", "PreferNoSchedule"), [], True),
        (Taint("node.kubernetes.io/unschedulable", "NoSchedule"), [], True),
        (Taint("gpu", "NoSchedule", "a"), [Toleration("gpu", "Equal", "b")], False),
        (Taint("gpu", "NoSchedule"), [Toleration("gpu", "Exists", effect="NoExecute")], False),
        (Taint("gpu", "NoExecute", "a"), [Toleration(operator="Exists")], True),
    ],
)
def test_taints(taint, tolerations, expected):
    spec = PodSpec((), tolerations=tuple(tolerations))
    assert suits(node("1 1Gi", taints=(taint,)), spec) == expected


def test_one_affinity_term_is_enough():
    first, second = (parse_selector(text) for text in ("app=web,x", "app=web"))
    assert not suits(node("1 1Gi", labels=LABELS), PodSpec((), node_terms=(first,)))
    assert suits(node("1 1Gi", labels=LABELS), PodSpec((), node_terms=(first, second)))


@pytest.mark.parametrize(
    ("scope", "inside", "outside"),
    [
        (Requirement("Terminating", "Exists"), {"has_deadline": True}, {}),
        (Requirement("NotTerminating", "Exists"), {}, {"has_deadline": True}),
        (Requirement("NotBestEffort", "Exists"), {}, {"containers": (container(),)}),
        (Requirement("PriorityClass", "In", ("high",)), {"priority_class": "high"}, {}),
        (Requirement("PriorityClass", "NotIn", ("high",)), {}, {"priority_class": "high"}),
    ],
)
def test_quota_scopes(scope, inside, outside):
    scoped, usual = quota("1 -", scopes=[scope]), {"containers": (container("1 -"),)}
    assert quota_covers(scoped, PodSpec(**usual | inside))
    assert not quota_covers(scoped, PodSpec(**usual | outside))
