"""Tests the annotations that override the guess of a runtime and its heap."""

import pytest

from tests.k8s.runtimes.test_detection import GI, SECRET, container
from trimtab.base.errors import InputError
from trimtab.k8s.runtimes.overrides import check_runtime_annotation, with_runtimes
from trimtab.k8s.snapshot import Namespace
from trimtab.k8s.workloads import Pod, PodSpec, Workload


def runtime(given, annotations, in_pod=None):
    workload = Workload(
        namespace="shop",
        kind="Deployment",
        name="web",
        spec=PodSpec((given,)),
        annotations={f"trimtab.dev/{key}": text for key, text in annotations.items()},
        pods=(Pod("web-1", PodSpec((in_pod or given,))),),
    )
    return with_runtimes(Namespace("shop", (workload,)), {}).workloads[0].spec.containers[0].runtime


def test_an_annotation_names_the_runtime_and_its_heap():
    found = runtime(container(), {"runtime": " Java", "heap": "75%"})
    assert (found.name, found.heap, found.share) == ("jvm", "share", 0.75)


def test_an_annotation_for_one_container_wins_and_spares_the_others():
    java = container(image="openjdk")
    assert runtime(java, {"runtime": "jvm", "runtime.app": "none"}) is None
    assert runtime(java, {"runtime.proxy": "none"}).name == "jvm"


def test_a_heap_annotation_counts_only_where_the_spec_does_not_show_the_heap():
    hidden = runtime(container(JAVA_OPTS=SECRET), {"heap": "1Gi"})
    assert (hidden.heap, hidden.size, hidden.flag) == ("fixed", GI, None)
    assert runtime(container(JAVA_OPTS="-Xmx2g"), {"heap": "1Gi"}).size == 2 * GI


@pytest.mark.parametrize("template", [container(), container(image="openjdk")])
def test_a_heap_that_admission_injects_into_the_pods_is_seen_but_not_rewritten(template):
    found = runtime(template, {}, in_pod=container(JAVA_TOOL_OPTIONS="-Xmx1g"))
    assert (found.size, found.flag.rewritable) == (GI, False)


@pytest.mark.parametrize(
    ("key", "text", "says"),
    [
        ("runtime.app", "rust", "choose from jvm, go, node and none"),
        ("heap", "900m", "such as 900Mi"),
        ("heap", "150%", "not a heap"),
        ("runtimes", "jvm", "did you mean trimtab.dev/runtime"),
    ],
)
def test_a_bad_annotation_is_an_error(key, text, says):
    with pytest.raises(InputError, match=says):
        check_runtime_annotation(f"trimtab.dev/{key}", text)
