"""DeschedulerPolicy files, and the flags that stand in for one."""

import json
import re
from pathlib import Path

import pytest

from trimtab.base.errors import InputError
from trimtab.features.rebalance.model import DEFAULT_PROTECTIONS, QUERY, Evictor, Goal
from trimtab.features.rebalance.options import RebalanceOptions
from trimtab.features.rebalance.readers.descheduler_policy import read_policy
from trimtab.features.rebalance.settings import read_settings
from trimtab.k8s.workloads import Requirement

SAMPLE = Path(__file__).with_name("policy.yaml")
LOW, HIGH = "LowNodeUtilization", "HighNodeUtilization"
BOTH = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 70}}
USAGE = {"metricsProviders": [{"source": "KubernetesMetrics"}]}
BACKEND = {"metricsProviders": [{"source": "Prometheus", "prometheus": {"url": "http://store"}}]}
ASKED = {"source": "Prometheus", "prometheus": {"query": "load"}}


def policy(args=BOTH, plugin=LOW, evictor=None, **top):
    configs = [{"name": plugin, "args": args}, {"name": "DefaultEvictor", "args": evictor}]
    profile = {"name": "p", "pluginConfig": configs, "plugins": {"balance": {"enabled": [plugin]}}}
    head = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy"}
    return head | {"profiles": [profile]} | top


@pytest.fixture
def read(tmp_path):
    def read(document):
        text = document if isinstance(document, str) else json.dumps(document)
        (tmp_path / "policy.yaml").write_text(text)
        return read_policy(tmp_path / "policy.yaml")

    return read


def test_every_setting_of_a_policy_is_read():
    found = read_policy(SAMPLE)
    [strategy] = found.strategies
    assert strategy.goal == Goal(
        low={"cpu": 0.2, "memory": 0.225},
        high={"cpu": 0.7, "memory": 0.8},
        number_of_nodes=1,
        max_total=9,
        max_per_node=2,
        max_per_namespace=4,
    )
    assert strategy.evictor == Evictor(
        protections=DEFAULT_PROTECTIONS - {"PodsWithLocalStorage"} | {"PodsWithPVC"},
        storage_classes=frozenset({"fast"}),
        priority_threshold=10000,
        selector=(Requirement("tier", "In", ("front",)),),
        excluded=frozenset({"batch"}),
        min_replicas=3,
        min_age=300_000,
        obeys_preference=True,
    )
    assert (found.nodes, found.grace_seconds) == ((Requirement("pool", "In", ("web",)),), 60)
    assert "not run: RemoveDuplicates, PodLifeTime." in found.notes[0].message


def test_a_policy_is_found_in_its_config_map(read):
    wrapped = {"kind": "ConfigMap", "data": {"policy.yaml": SAMPLE.read_text()}}
    assert read(wrapped) == read_policy(SAMPLE)


def test_older_spellings_mean_the_same(read):
    old = policy(
        BOTH | {"metricsUtilization": {"metricsServer": True}},
        evictor={"evictDaemonSetPods": True, "ignorePodsWithoutPDB": True},
        metricsCollector={"enabled": True},
    )
    lists = {"defaultDisabled": ["DaemonSetPods"], "extraEnabled": ["PodsWithoutPDB"]}
    args = BOTH | {"metricsUtilization": {"source": "KubernetesMetrics"}}
    assert read(old) == read(policy(args, evictor={"podProtections": lists}, **USAGE))
    assert read(old).strategies[0].goal.measure == "usage"
    assert read(policy()).strategies[0].goal.measure == "requests"


def test_packing_and_deviation(read):
    args = {"thresholds": {"cpu": 20}, "evictionModes": ["OnlyThresholdingResources"]}
    [packing] = read(policy(args, HIGH, maxNoOfPodsToEvictTotal=0)).strategies
    assert (packing.goal.mode, packing.goal.max_total) == ("pack", 0)
    assert packing.evictor.must_request == {"cpu"}
    args = BOTH | {"thresholds": {"cpu": 90}, "useDeviationThresholds": True}
    assert read(policy(args)).strategies[0].goal.deviation


def measured(how, **top):
    return policy(BOTH | {"metricsUtilization": how}, **top)


def unquoted(document):
    """Writes each value that starts with = as plain YAML."""
    return re.sub(r'"=([^"]*)"', r"\1", json.dumps(document))


def with_profile(**fields):
    [profile] = policy()["profiles"]
    return policy(profiles=[profile | fields])


CONFIG = {"name": LOW, "args": BOTH}
# The descheduler reads each of these as it reads the second, or else as it reads the plain policy.
ALIKE = [
    (
        policy(evictor={"priorityThreshold": {"name": "", "value": 1000}}),
        policy(evictor={"priorityThreshold": {"value": 1000}}),
    ),
    (policy(evictor={"priorityThreshold": {"name": "", "value": None}}), None),
    (policy(BOTH | {"metricsUtilization": {"source": ""}}), None),
    (policy(BOTH | {"numberOfNodes": -1}), None),
    (policy(BOTH | {"evictableNamespaces": {"include": None, "exclude": [None, ""]}}), None),
    (policy(BOTH | {"thresholds": {"cpu": None}}), policy(BOTH | {"thresholds": {"cpu": 0}})),
    (
        policy(evictor={"labelSelector": {"matchLabels": {"a": None}}}),
        policy(evictor={"labelSelector": {"matchLabels": {"a": ""}}}),
    ),
    (policy(evictor={"minPodAge": "-5m"}), policy(evictor={"minPodAge": "0"})),
    (policy(evictor={"minPodAge": "+5m"}), policy(evictor={"minPodAge": "5m"})),
    (
        unquoted(
            policy(evictor={"ignorePvcPods": "=yes", "nodeFit": "=Off", "minReplicas": "=010"})
        ),
        policy(evictor={"ignorePvcPods": True, "minReplicas": 8}),
    ),
    (unquoted(policy(gracePeriodSeconds="=1_0")), policy(gracePeriodSeconds=10)),
    (
        policy(metricsProviders=[USAGE["metricsProviders"][0] | {"prometheus": {"authToken": {}}}]),
        None,
    ),
    (with_profile(plugins={"balance": {"enabled": [LOW, LOW]}, "presort": None}), None),
    (policy(profiles=[None, *policy()["profiles"]]), None),
    ({key: value for key, value in policy().items() if key != "kind"}, None),
]


@pytest.mark.parametrize(("written", "meant"), ALIKE)
def test_values_are_read_as_the_descheduler_reads_them(read, written, meant):
    assert read(written) == read(meant or policy())


GPU = {"thresholds": {"a.io/gpu": 1}, "targetThresholds": {"a.io/gpu": 2}}
BY_USAGE = policy(GPU | {"metricsUtilization": {"source": "KubernetesMetrics"}})
NOTED = {
    "maxNoOfPodsToEvict": policy(maxNoOfPodsToEvict=1),
    "profiles[0].nodeFit": with_profile(nodeFit=True),
    "plugins.evict": with_profile(plugins={"balance": {"enabled": [LOW]}, "evict": ["x"]}),
    f"later {LOW}": with_profile(pluginConfig=[CONFIG, {"name": LOW, "args": GPU}]),
    "Datadog": policy(metricsProviders=[{"source": "Datadog"}]),
    "gracePeriodSeconds": policy(gracePeriodSeconds=-1),
    "'kube-*'": policy(BOTH | {"evictableNamespaces": {"exclude": ["kube-*"]}}),
    "'CPU'": policy({key: {"CPU": 1} | each for key, each in BOTH.items()}),
    "a.io/gpu cannot be": policy(profiles=BY_USAGE["profiles"] + policy()["profiles"], **USAGE),
    "nodeSelector": json.dumps(policy(nodeSelector="a=b"))[:-1] + ', "nodeSelector": ""}',
    "later DeschedulerPolicy": f"{json.dumps(policy())}\n---\n{json.dumps(policy(GPU))}",
}


@pytest.mark.parametrize("words", NOTED)
def test_what_the_descheduler_tolerates_loads_with_a_note(read, words):
    found = read(NOTED[words])
    [strategy], [note] = found.strategies, found.notes
    assert words in note.message and strategy.goal.low["cpu"] == 0.2
    assert (found.nodes, found.grace_seconds) == ((), None)


def test_a_limit_may_be_as_large_as_in_the_descheduler(read):
    assert read(policy(maxNoOfPodsToEvictTotal=2**32)).strategies[0].goal.max_total == 2**32


def protecting(older=(), **lists):
    return policy(evictor={"podProtections": lists, **dict(older)})


WRONG = {
    "thresholds config is not valid: no resource threshold is configured": policy({}),
    "targetThresholds config is not valid: cpu threshold not in [0, 100] range": policy(
        BOTH | {"targetThresholds": {"cpu": 101}}
    ),
    f"{HIGH}: cpu threshold not in [0, 100] range": policy({"thresholds": {"cpu": "nan"}}, HIGH),
    "thresholds and targetThresholds configured different resources": policy(
        BOTH | {"thresholds": {"memory": 1}}
    ),
    "thresholds' cpu percentage is greater than targetThresholds'": policy(
        BOTH | {"thresholds": {"cpu": 71}}
    ),
    "only Exclude namespaces can be set, inclusion is not supported": policy(
        BOTH | {"evictableNamespaces": {"include": ["a"]}}
    ),
    "invalid eviction mode All": policy({"thresholds": {"cpu": 1}, "evictionModes": ["All"]}, HIGH),
    "neither metricsServer": measured({"source": "KubernetesMetrics", "metricsServer": True}),
    "nor prometheus": measured(ASKED | {"source": "KubernetesMetrics"}, **USAGE),
    "needs a query": measured({"source": "Prometheus"}, **BACKEND),
    "Prometheus is not configured": measured(ASKED, **USAGE),
    "cpu cannot be measured by query": measured(ASKED, **BACKEND),
    "names a source twice": policy(metricsProviders=USAGE["metricsProviders"] * 2),
    "metricsCollector and": policy(metricsCollector={"enabled": True}, **USAGE),
    "unknown field `targetThresholds`": policy(BOTH, HIGH),
    "no % or comma": policy({"thresholds": {"cpu": "20%"}}, HIGH),
    "defaultDisabled takes": protecting(defaultDisabled=["PodsWithPVC"]),
    "each once": protecting(extraEnabled=["PodsWithPVC"] * 2),
    "older switch": protecting({"ignorePvcPods": True}, extraEnabled=["PodsWithoutPDB"]),
    "both a value and a name": policy(evictor={"priorityThreshold": {"value": 1, "name": "a"}}),
    "<= 2000000000": policy(evictor={"priorityThreshold": {"value": 2_000_000_001}}),
    "only `apiVersion: descheduler/v1alpha2`": policy(apiVersion="descheduler/v1alpha1"),
    "holds 0 documents": ["a list"],
}


@pytest.mark.parametrize("words", WRONG)
def test_a_wrong_policy_is_refused_with_its_cause(read, words):
    with pytest.raises(InputError) as refusal:
        read(WRONG[words])
    assert words in str(refusal.value) and "policy.yaml" in str(refusal.value)


def goal(**options):
    return read_settings(RebalanceOptions(options)).policy.strategies[0].goal


def test_thresholds_from_flags():
    assert goal().low == goal().high == {"cpu": 0.7, "memory": 0.8}
    assert goal(high="CPU = 50%").high == {"cpu": 0.5, "memory": 0.8}
    assert goal(high="0.6, pods=100%").high == {"cpu": 0.6, "memory": 0.6, "pods": 1}
    assert goal(by="requests", high="a.io/gpu=50%").high["a.io/gpu"] == 0.5
    assert goal(pack=True).low == {"cpu": 0.3, "memory": 0.3}
    assert goal(pack=True, high="cpu=20%").low == {"cpu": 0.2, "memory": 0.3}
    assert goal(query="load", high="80%").low == {QUERY: 0.4}


def test_a_query_evicts_one_pod_for_each_node_unless_a_policy_sets_a_limit(tmp_path):
    assert goal(query="load").max_per_node == 1
    args = {key: {QUERY: each["cpu"]} for key, each in BOTH.items()} | {"metricsUtilization": ASKED}
    (tmp_path / "p").write_text(json.dumps(policy(args, maxNoOfPodsToEvictPerNode=2, **BACKEND)))
    assert goal(policy=tmp_path / "p").max_per_node == 2


def test_flags_narrow_a_policy_and_never_widen_its_limits():
    assert goal(policy=SAMPLE, max_evictions="20").max_total == 9
    assert goal(policy=SAMPLE, max_evictions="5", max_restarts="4").max_total == 4


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"high": "70"}, "--high: '70' is not a share"),
        ({"high": ""}, "--high"),
        ({"high": "a.io/gpu=5%"}, "is not measured here"),
        ({"low": "90%"}, "--low is above --high"),
        ({"low": "pods=10%"}, "--high does not"),
        ({"query": "load", "pack": True}, "neither --by nor --pack"),
        ({"policy": SAMPLE, "high": "50%"}, "--high has no effect with --policy"),
        ({"max_evictions": "1.5"}, "whole number"),
        ({"settle": "2h"}, "1h or less"),
        ({"namespace": [""]}, "-n"),
    ],
)
def test_wrong_flags_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        read_settings(RebalanceOptions(options))
