import pytest

from tests.support.vectors import CRANE_WINDOW, subject_for
from trimtab.base.errors import InputError
from trimtab.base.resources import GI, MI
from trimtab.base.times import DAY, MINUTE
from trimtab.sizing.peers.crane_settings import (
    CraneConfig,
    CraneRule,
    CraneSettings,
    ResourceSelector,
)


def workload(**fields):
    return subject_for(CRANE_WINDOW, **fields).workload


def rule(namespace, settings):
    return CraneRule(namespace, (ResourceSelector("Deployment"),), frozenset([namespace]), settings)


def test_the_defaults_are_cranes():
    settings = CraneConfig().settings_for(workload())
    assert (settings.history, settings.oom_history) == (7 * DAY, 7 * DAY)
    assert (settings.oom_protection, settings.oom_bump_ratio) == (True, 1.2)
    assert (settings.specification, settings.creation_cooldown) == (None, 3 * MINUTE)
    for each in (settings.cpu, settings.memory):
        assert (each.sample_interval, each.buckets.count) == (MINUTE, 1001)
        assert (each.half_life, each.equal_weights) == (None, False)


def test_values_are_read_in_cranes_spellings_and_as_quantities():
    settings = CraneSettings.parse(
        {
            "mem-model-history-length": "30d",
            "mem-histogram-bucket-size": "10Mi",
            "oom-protection": "F",
            "specification": " True ",
            "specification-config": "2c4g,1c2g",
        }
    )
    assert (settings.history, settings.memory.buckets.size) == (30 * DAY, 10 * MI)
    assert (settings.oom_protection, settings.specification) == (False, ((1, 2 * GI), (2, 4 * GI)))


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("cpu-request-percentile", "0"),
        ("cpu-request-percentile", "99"),
        ("cpu-request-percentile", "nan"),
        ("cpu-request-percentile", "0,99"),
        ("mem-request-margin-fraction", "-0.1"),
        ("mem-request-margin-fraction", "15"),
        ("cpu-target-utilization", "0"),
        ("cpu-target-utilization", "60"),
        ("cpu-sample-interval", "0"),
        ("cpu-sample-interval", "8d"),
        ("cpu-model-history-length", "168"),
        ("cpu-model-history-length", "50y"),
        ("cpu-histogram-bucket-size", "0"),
        ("mem-histogram-bucket-size", "100"),
        ("mem-histogram-max-value", "100"),
        ("cpu-histogram-bucket-ratio", "0.05"),
        ("cpu-histogram-half-life", "1ms"),
        ("cpu-sample-weight", "same"),
        ("oom-protection", "maybe"),
        ("oom-bump-ratio", "0.2"),
        ("specification-config", "1c512m"),
        ("creation-cooldown", ""),
    ],
)
def test_a_bad_value_is_refused_by_name(key, text):
    with pytest.raises(InputError, match=key):
        CraneConfig(overrides={key: text})


def test_an_unknown_key_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean mem-request-percentile"):
        CraneSettings.parse({"memory-request-percentile": "0.9"})


def test_a_key_of_cranes_that_is_not_used_here_is_accepted():
    config = CraneConfig({"history-completion-check": "true"})
    assert config.describe() == CraneConfig().describe()


def test_the_first_matching_rule_overrides_the_configuration_and_leaks_nowhere():
    rules = (rule("shop", {"oom-bump-ratio": "2"}), rule("shop", {"oom-protection": "false"}))
    config = CraneConfig({"oom-bump-ratio": "1.5", "creation-cooldown": "1m"}, rules)
    shop, blog = (config.settings_for(workload(namespace=each)) for each in ("shop", "blog"))
    assert (shop.oom_bump_ratio, shop.oom_protection, shop.creation_cooldown) == (2, True, MINUTE)
    assert blog.oom_bump_ratio == 1.5
    assert config.describe()["oom-bump-ratio"] == "1.5"


def test_the_command_line_overrides_a_rule():
    config = CraneConfig({}, (rule("shop", {"oom-bump-ratio": "2"}),), {"oom-bump-ratio": "3"})
    assert config.settings_for(workload()).oom_bump_ratio == 3
    assert config.describe()["oom-bump-ratio"] == "3"


def test_history_is_the_longest_that_any_rule_needs():
    assert CraneConfig({}, (rule("blog", {"cpu-model-history-length": "9d"}),)).history == 9 * DAY


def test_a_rule_that_conflicts_with_the_configuration_is_refused_at_once():
    rules = (rule("blog", {"cpu-sample-interval": "2h"}),)
    with pytest.raises(InputError, match="RecommendationRule 'blog'"):
        CraneConfig({"cpu-model-history-length": "1h"}, rules)
