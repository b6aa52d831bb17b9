"""Where a value is written: in which layer, and around anchors."""

import pytest
import yaml

from tests.features.apply.gitops.folders import NOW, THEN, deployment, of, resized
from tests.features.apply.helm_values.releases import (
    API,
    VALUES,
    application,
    chart,
    release,
    sized_by,
    under,
)
from tests.features.recommend.output.samples import row

PAIR = deployment(sized_by(".Values.app.resources"), sized_by(".Values.proxy.resources", "proxy"))
APP, PROXY = row(), row(container="proxy", position=1)
ANCHORED = under("app", NOW.replace("resources:", "resources: &small"))
SHAPES = {
    "mapping": ANCHORED + "proxy:\n  resources: *small # the same\n",
    "container": under("app", f"tag: a\n{NOW}").replace("app:", "app: &app") + "proxy: *app\n",
    "merge": under("app", NOW).replace("app:", "app: &app") + "proxy:\n  <<: *app\n  tag: b\n",
    "scalar": under("app", NOW.replace("1Gi", "&m 1Gi")) + under("proxy", NOW.replace("1Gi", "*m")),
}


def test_each_value_is_edited_in_the_layer_that_decides_it(folder):
    cpu = "parameters:\n- {name: resources.requests.cpu, value: 1000m}\n"
    first, app = NOW.replace("1Gi", "2Gi"), application("a.yaml", "b.yaml", "c.yaml", helm=cpu)
    files = {"a.yaml": first, "b.yaml": NOW, "c.yaml": "tag: a\n", "app.yaml": app}
    assert folder.write(chart(API) | files).apply(row()) == {
        "b.yaml": NOW.replace("1Gi", "300Mi"),
        "app.yaml": resized(app),
    }


def test_a_file_that_another_cluster_reads_is_overridden(folder):
    files = chart(API) | {"common.yaml": NOW}
    for each in ("prod-eu", "test"):
        files[f"{each}/app.yaml"] = application("common.yaml", f"{each}/v.yaml", cluster=each)
        files[f"{each}/v.yaml"] = "tag: a\n"
    assert folder.write(files).apply(row(), **of("test")) == {"test/v.yaml": f"tag: a\n{THEN}"}


def test_a_release_without_a_file_of_its_own_gets_inline_values(folder):
    files = chart(API) | {"common.yaml": NOW}
    files |= {f"{e}/app.yaml": application("common.yaml", cluster=e) for e in ("prod-eu", "test")}
    inline = application("common.yaml", cluster="test", helm=under("valuesObject", THEN))
    assert folder.write(files).apply(row(), **of("test")) == {"test/app.yaml": inline}


def test_a_limit_of_the_chart_is_removed_with_null(folder):
    folder.write(release(API, values=NOW, defaults="resources: {limits: {cpu: 2, memory: 1Gi}}"))
    changed = folder.apply(row(now="1 1Gi 2 1Gi", then="250m 300Mi - 1Gi"))
    assert changed == {VALUES: THEN + "  limits:\n    cpu: null\n"}


def test_filling_in_a_null_does_not_bring_back_what_it_hid(folder):
    folder.write(release(API, values="resources: null\n", defaults="resources: {limits: {cpu: 2}}"))
    changed = yaml.safe_load(folder.apply(row(now="- -"))[VALUES])
    assert changed["resources"]["limits"] == {"cpu": None}


@pytest.mark.parametrize("shape", SHAPES)
def test_an_alias_stays_if_both_containers_get_one_size(folder, shape):
    folder.write(release(PAIR, values=SHAPES[shape]))
    assert folder.apply(APP, PROXY) == {VALUES: resized(SHAPES[shape])}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("wanted", [APP, PROXY], ids=["anchor", "alias"])
def test_a_size_never_spreads_through_an_anchor(folder, shape, wanted):
    (file,) = folder.write(release(PAIR, values=SHAPES[shape])).plan(wanted).files
    expected = yaml.safe_load(SHAPES[shape])
    expected[wanted.container] = expected[wanted.container] | yaml.safe_load(THEN)
    assert yaml.safe_load(file.after) == expected
    assert file.after.count("#") == SHAPES[shape].count("#")


def test_a_values_file_that_cannot_be_read_is_named(folder):
    reason = folder.write(release(API, values=NOW.replace("  ", "\t"))).refusal(row())
    assert VALUES in reason and "line 2" in reason
