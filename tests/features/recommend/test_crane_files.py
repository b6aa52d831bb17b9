import json

import pytest
import yaml

import trimtab
from tests.support.vectors import CRANE_WINDOW, subject_for
from trimtab.base.errors import InputError
from trimtab.features.recommend.readers.crane_files import load_crane_config
from trimtab.sizing.peers.crane_settings import CraneConfig

CONFIGURATION = """\
apiVersion: analysis.crane.io/v1alpha1
kind: RecommendationConfiguration
recommenders:
  - name: Replicas
    config: {cpu-target-utilization: "0.5", workload-min-replicas: "2"}
  - name: Resource
    acceptedResources: [{kind: Deployment, apiVersion: apps/v1}]
    config:
      oom-bump-ratio: 1.5
"""
CONFIG_MAP = {"kind": "ConfigMap", "data": {"config.yaml": CONFIGURATION, "notes": "{ not YAML"}}
DEFINITION = {"kind": "CustomResourceDefinition", "spec": {"schema": {"resourceSelectors": {}}}}


def rule(ratio="2", recommender="Resource", selector=None, **spec):
    return {
        "apiVersion": "analysis.crane.io/v1alpha1",
        "kind": "RecommendationRule",
        "metadata": {"name": "workloads"},
        "spec": {
            "runInterval": "24h",
            "resourceSelectors": [
                {"kind": "Deployment", "apiVersion": "apps/v1"} | (selector or {})
            ],
            "namespaceSelector": {"any": True},
            "recommenders": [{"name": recommender, "config": {"oom-bump-ratio": ratio}}],
        }
        | spec,
        "status": {"runNumber": 3},
    }


def labelled(operator, key, *values):
    expression = {"key": key, "operator": operator, "values": list(values)}
    return rule(selector={"labelSelector": {"matchExpressions": [expression]}})


def ratio_for_web(config):
    subject = subject_for(CRANE_WINDOW, api_version="apps/v1", labels={"tier": "front"})
    return config.settings_for(subject.workload).oom_bump_ratio


@pytest.fixture
def load(tmp_path):
    def load(*contents, overrides=None):
        paths = [tmp_path / f"crane-{n}.yaml" for n in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        return load_crane_config(paths, overrides or {})

    return load


@pytest.mark.parametrize(
    "content",
    [
        CONFIGURATION,
        CONFIG_MAP,
        json.dumps({"kind": "List", "items": [CONFIG_MAP]}),
        yaml.safe_dump_all([DEFINITION, None, CONFIG_MAP]),
        "oom-bump-ratio: 1.5\n",
        "\ufeff# tuned\r\n\r\noom-bump-ratio: '1.5'\r\n",
    ],
)
def test_every_form_gives_the_settings_of_the_resource_recommender_alone(load, content):
    assert load(content).describe() == CraneConfig().describe() | {"oom-bump-ratio": "1.5"}


def test_a_configuration_without_settings_gives_the_defaults(load):
    assert load("recommenders:\n- name: Resource\n  config:\n") == CraneConfig()


def test_a_later_file_overrides_an_earlier_one_and_the_command_line_both(load):
    assert ratio_for_web(load(CONFIGURATION, "oom-bump-ratio: 3")) == 3
    assert ratio_for_web(load(rule(), CONFIGURATION, overrides={"oom-bump-ratio": "4"})) == 4


@pytest.mark.parametrize(
    ("document", "matches"),
    [
        (rule(), True),
        (rule(namespaceSelector={"matchNames": ["blog", "shop"]}), True),
        (rule(namespaceSelector={"any": False, "matchNames": ["blog"]}), False),
        (rule(namespaceSelector=None), False),
        (rule(selector={"kind": "StatefulSet"}), False),
        (rule(selector={"apiVersion": "example.com/v1"}), False),
        (rule(selector={"name": "web"}), True),
        (rule(selector={"name": "we"}), False),
        (rule(selector={"labelSelector": {"matchLabels": {"tier": "front"}}}), True),
        (rule(selector={"labelSelector": {"matchLabels": {"tier": "back"}}}), False),
        (labelled("In", "team", "a"), False),
        (labelled("NotIn", "team", "a"), True),
        (labelled("NotIn", "tier", "front"), False),
        (labelled("Exists", "tier"), True),
        (labelled("DoesNotExist", "tier"), False),
    ],
)
def test_a_rule_applies_to_the_workloads_that_it_selects(load, document, matches):
    assert ratio_for_web(load(document, CONFIGURATION)) == (2 if matches else 1.5)


def test_a_rule_for_another_recommender_does_not_hide_a_later_one(load):
    rules = {"kind": "RecommendationRuleList", "items": [rule("9", "Replicas"), rule(), rule("3")]}
    assert ratio_for_web(load(rules)) == 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no RecommendationConfiguration"),
        ({"kind": "Deployment"}, "holds no RecommendationConfiguration"),
        ("oom-bump-ratio=1.5", "key: value"),
        ("oom-bump-ratio:", "needs one plain value"),
        ("oom-bump-ration: 2", "did you mean oom-bump-ratio"),
        ({"kind": "ConfigMap", "data": {"config.yaml": "recommenders: ["}}, "not valid YAML"),
        (rule(selector={"kind": "Deployment,StatefulSet"}), "kind"),
        (rule("high"), "oom-bump-ratio"),
        (rule() | {"kind": "RecomendationRule"}, "write it as a RecommendationRule"),
        (rule(namespaceSelector={"matchName": ["shop"]}), "matchName"),
        (rule(namespaceSelector={"any": "all"}), "true or false"),
    ],
)
def test_a_wrong_file_is_refused_with_its_name_and_the_cause(load, content, cause):
    with pytest.raises(InputError, match=rf"crane-0\.yaml.*{cause}"):
        load(content)


def configured(**config):
    return {"recommenders": [{"name": "Resource", "config": config}]}


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (CONFIGURATION.replace("    config:\n", "    configs:\n"), "recommenders[1].configs"),
        (configured(**{"oom-bump-ration": "2"}), "did you mean oom-bump-ratio"),
        (configured(**{"creation-cooldown": "soon"}), "creation-cooldown"),
        (configured(**{"history-completion-check": "true"}), "history-completion-check"),
        (configured() | {"recommenderPlugins": [{"name": "Mine"}]}, "Mine"),
        ({"kind": "RecommendationConfiguration", "recommenders": [None, {"name": "HPA"}]}, "HPA"),
        ({"recommenders": [rule()["spec"]["recommenders"][0], {"name": "Resource"}]}, "earlier"),
        (rule(recommender="Resources"), "Resources"),
        (rule("0.5"), "oom-bump-ratio"),
        (labelled("Equals", "tier", "front"), "Equals"),
    ],
)
def test_what_crane_accepts_loads_with_a_note_on_what_is_left_out(load, content, words):
    config = load(content)
    assert ratio_for_web(config) == 1.2 and words in config.notes[0].message


@pytest.mark.parametrize(
    ("content", "key", "value"),
    [
        ({"kind": "RecommendationConfiguration"}, "oom-bump-ratio", "1.2"),
        ("Recommenders:\n- Name: Resource\n  Config: {oom-bump-ratio: 2}", "oom-bump-ratio", "2"),
        (
            "recommenders:\n- name: Resource\n  config: {oom-protection: no}",
            "oom-protection",
            "false",
        ),
        (configured(**{"cpu-request-percentile": ""}), "cpu-request-percentile", "0.99"),
        (configured(**{"mem-request-margin-fraction": None}), "mem-request-margin-fraction", "0"),
        (
            configured(**{"specification-config": "1C 2Gi,2u4G"}),
            "specification-config",
            "1c2g,2c4g",
        ),
    ],
)
def test_values_are_read_as_crane_reads_them(load, content, key, value):
    assert load(content).describe()[key] == value


def test_the_report_has_the_note(tmp_path):
    (tmp_path / "crane.yaml").write_text(CONFIGURATION)
    options = {"strategy": "crane", "crane_config": [tmp_path / "crane.yaml"]}
    report = trimtab.recommend(demo=True, workloads="deployment/web", **options)
    assert "Replicas" in {note.code: note.message for note in report.notes}["not-carried-out"]
