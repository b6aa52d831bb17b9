"""Tests which pods are evictable, from the JSON of a pod, and what earlier moves forbid."""

import msgspec
import pytest

from trimtab.base.resources import MI, Amounts
from trimtab.base.times import DAY, HOUR, MINUTE
from trimtab.cluster.guard.model import PastMove
from trimtab.features.rebalance.logic.evictable import EvictorInput, why_not_evictable
from trimtab.features.rebalance.logic.past_moves import back_offs, settled_at, worth_keeping
from trimtab.features.rebalance.model import (
    DEFAULT_PROTECTIONS,
    EXTRA_PROTECTIONS,
    Evictor,
)
from trimtab.features.rebalance.readers.related import RelatedObjects, VolumeClaim
from trimtab.features.rebalance.readers.traits import traits_of
from trimtab.k8s.scheduling.interpod import resolved_spec
from trimtab.k8s.wire import convert
from trimtab.k8s.wire import schema as api
from trimtab.k8s.workloads import NODE_NAME, PodTerm, Requirement, Spread

EVICT = {"descheduler.alpha.kubernetes.io/evict": ""}
RELUCTANT = {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}
MIRROR = {"kubernetes.io/config.mirror": "x"}
WEB = (Requirement("app", "In", ("web",)),)
OTHER = (Requirement("app", "In", ("other",)),)
NONE = Evictor(protections=frozenset())
FAST = Evictor(protections=frozenset({"PodsWithPVC"}), storage_classes=frozenset({"fast"}))


def read(kind="ReplicaSet", annotations=None, pdbs=(), **spec):
    owners = [{"apiVersion": "apps/v1", "kind": kind, "name": "o", "uid": "u", "controller": True}]
    metadata = {"namespace": "shop", "labels": {"app": "web"}, "annotations": annotations}
    metadata["ownerReferences"] = owners if kind else None
    pod = {"metadata": metadata, "spec": {"containers": [{"name": "app"}], **spec}}
    related = RelatedObjects(None)
    related.namespace_labels = {"shop": {"app": "web"}, "lab": {}}
    related.pdbs["shop"] = {f"shop/{number}": each for number, each in enumerate(pdbs)}
    related.claims = {
        ("shop", name): VolumeClaim(name or None, ((),)) for name in ("fast", "slow", "")
    }
    item = msgspec.convert(pod, api.Pod)
    pod = convert.pod(item)
    resolved = msgspec.structs.replace(pod, spec=resolved_spec(pod, related.namespace_labels))
    return resolved, traits_of(pod, item, related)


def refusal_code(evictor=None, ready=2, age=HOUR, terminating=False, **fields):
    pod, traits = read(**fields)
    pod = msgspec.structs.replace(pod, terminating=terminating)
    note = why_not_evictable(EvictorInput(pod, traits, ready, age, {}), evictor or Evictor())
    return note and note.code


def claim(name):
    return [{"persistentVolumeClaim": {"claimName": name}}]


def also(name):
    assert name in EXTRA_PROTECTIONS
    return Evictor(protections=DEFAULT_PROTECTIONS | {name})


# Each is protected for this reason, and freed by the `evict` annotation and by the last setting.
@pytest.mark.parametrize(
    ("code", "pod", "lifted"),
    [
        ("bare", {"kind": None, "evictor": NONE}, {"kind": "StatefulSet"}),
        ("priority", {"priority": 2_000_000_000}, {"evictor": NONE}),
        ("priority", {"priority": 5, "evictor": Evictor(priority_threshold=5)}, {"priority": 4}),
        ("local-storage", {"volumes": [{"emptyDir": {}}]}, {"evictor": NONE}),
        ("local-storage", {"volumes": [{"hostPath": {"path": "/"}}]}, {"evictor": NONE}),
        ("daemon", {"kind": "DaemonSet"}, {"evictor": NONE}),
        ("job", {"kind": "Job", "evictor": Evictor(spares_jobs=True)}, {"evictor": None}),
        (
            "job",
            {"kind": "Workflow", "restartPolicy": "Never", "evictor": Evictor(spares_jobs=True)},
            {"restartPolicy": "Always"},
        ),
        (
            "volume-claim",
            {"volumes": claim("slow"), "evictor": also("PodsWithPVC")},
            {"evictor": None},
        ),
        ("volume-claim", {"volumes": claim("fast"), "evictor": FAST}, {"volumes": claim("slow")}),
        ("volume-claim", {"volumes": claim(""), "evictor": FAST}, {"volumes": []}),
        ("no-budget", {"pdbs": [OTHER], "evictor": also("PodsWithoutPDB")}, {"pdbs": [()]}),
        (
            "resource-claim",
            {"resourceClaims": [{}], "evictor": also("PodsWithResourceClaims")},
            {"evictor": None},
        ),
        ("not-selected", {"evictor": Evictor(selector=OTHER)}, {"evictor": Evictor(selector=WEB)}),
        ("few-replicas", {"ready": 1}, {"evictor": Evictor(min_replicas=1)}),
        ("young", {"age": 9, "evictor": Evictor(min_age=10)}, {"age": 10}),
        ("young", {"age": None, "evictor": Evictor(min_age=0)}, {"evictor": None}),
        (
            "prefers-to-stay",
            {"annotations": RELUCTANT, "evictor": Evictor(obeys_preference=True)},
            {"evictor": None},
        ),
    ],
)
def test_each_protection_keeps_a_pod_until_it_is_lifted(code, pod, lifted):
    assert refusal_code(**pod) == code
    assert refusal_code(**pod | lifted) is None
    assert refusal_code(**pod | {"annotations": EVICT | pod.get("annotations", {})}) is None


@pytest.mark.parametrize(
    ("code", "pod"),
    [
        ("static", {"annotations": MIRROR}),
        ("static", {"annotations": {"kubernetes.io/config.source": "file"}}),
        ("terminating", {"terminating": True}),
        ("not-selected", {"evictor": Evictor(excluded=frozenset({"shop"}))}),
        ("not-selected", {"evictor": Evictor(namespaces=frozenset({"lab"}))}),
        ("not-selected", {"evictor": Evictor(namespace_selector=WEB)}),
        ("not-selected", {"evictor": Evictor(must_request=frozenset({"cpu"}))}),
        ("not-selected", {"evictor": Evictor(only=OTHER)}),
        ("opted-out", {"annotations": {"trimtab.dev/opt-out": "true"}}),
        ("do-not-disrupt", {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}),
        ("budget", {"pdbs": [WEB, ()]}),
        ("other-scheduler", {"schedulerName": "volcano"}),
        ("unknown-volume", {"volumes": claim("missing")}),
    ],
)
def test_the_evict_annotation_does_not_free_these(code, pod):
    assert refusal_code(**pod | {"annotations": EVICT | pod.get("annotations", {})}) == code


def test_the_priority_threshold_outlives_the_protection_of_critical_pods():
    evictor = Evictor(protections=frozenset(), priority_threshold=100)
    assert (refusal_code(evictor, priority=100), refusal_code(evictor)) == ("priority", None)


def test_a_pods_rules_are_read_as_the_scheduler_reads_them():
    selector = {"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "zone"}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    preferred = "preferredDuringSchedulingIgnoredDuringExecution"
    named = {"matchFields": [{"key": NODE_NAME, "operator": "In", "values": ["a"]}]}
    chosen = selector | {"namespaces": ["x"], "namespaceSelector": selector["labelSelector"]}
    ports = [{"hostPort": 80, "hostIP": "0.0.0.0"}, {"hostPort": 81, "hostIP": "10.0.0.1"}, {}]
    pod, traits = read(
        containers=[
            {"name": "a", "ports": ports},
            {"name": "b", "resources": {"requests": {"cpu": "1"}}},
        ],
        nodeSelector={"app": "web"},
        affinity={
            "nodeAffinity": {required: {"nodeSelectorTerms": [named]}},
            "podAffinity": {required: [selector, chosen, {"topologyKey": "zone"}]},
            "podAntiAffinity": {
                preferred: [{"weight": 7, "podAffinityTerm": selector | {"namespaceSelector": {}}}]
            },
        },
        topologySpreadConstraints=[
            selector
            | {"labelSelector": {}, "matchLabelKeys": ["app"], "maxSkew": 2}
            | {"whenUnsatisfiable": "DoNotSchedule"}
        ],
    )
    assert (traits.requests, traits.assumed) == ({"cpu": 1}, Amounts(0.1, 400 * MI))
    assert pod.spec.node_terms == ((*WEB, Requirement(NODE_NAME, "In", ("a",))),)
    assert pod.spec.host_ports == ("80/TCP", "10.0.0.1:81/TCP")
    assert [each.namespaces for each in pod.spec.affinity] == [("shop",), ("shop", "x")]
    assert pod.spec.preferred_pods == ((-7, PodTerm(WEB, None, "zone")),)
    assert pod.spec.spreads == (Spread(WEB, "zone", 2),)


def past(time, failed=True):
    return PastMove(
        id="", time=time, owner="u", node="a", destination="b", stopped_by=time, failed=failed
    )


def test_a_back_off_doubles_with_each_failure_up_to_a_day():
    for failures, length in ((1, 30 * MINUTE), (2, HOUR), (20, DAY)):
        moves = [past(0)] * failures
        assert back_offs(moves, length - 1).keys() == {"u", "a"}
        assert back_offs(moves, length) == {}
    assert back_offs([past(0, failed=False)], 1) == {}


def test_both_nodes_of_a_move_settle_and_old_moves_are_forgotten():
    assert settled_at([past(9), past(5)], 10) == {"a": 19, "b": 19}
    assert worth_keeping([past(0), past(0, failed=False)], DAY) == (past(0),)
    assert worth_keeping([past(0)], 3 * DAY) == ()


@pytest.mark.parametrize("value", ["false", " False", "no", "0", "flase", "", "true", "True"])
def test_only_an_evict_annotation_that_agrees_removes_a_protection(value):
    pod = {"annotations": dict.fromkeys(EVICT, value), "volumes": [{"emptyDir": {}}]}
    expected = None if value in ("", "true", "True") else "local-storage"
    assert refusal_code(ready=1, **pod) == expected
