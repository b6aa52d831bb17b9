"""Writing a heap flag to manifests, together with the request and the limit."""

import pytest

from tests.features.apply.gitops.folders import NOW, container, deployment, resized
from tests.features.recommend.output.samples import report, row
from trimtab.features.apply.output.file_changes import diff, summary
from trimtab.k8s.runtimes.model import HeapLocation
from trimtab.sizing.model import Heap, HeapChange

VARIABLE, ARGUMENT = HeapLocation("env", "JAVA_OPTS"), HeapLocation("args", index=1)
ARGUMENTS = "args: [-Dp=hunter2, -Xmx2g, -jar, a.jar]\n"


def java(place=VARIABLE):
    changes = [HeapChange(place, f"{flag}2g", f"{flag}200m") for flag in ("-Xmx", "-Xms")]
    return row(heap=Heap(runtime="jvm", changes=tuple(changes[: 1 + (place == VARIABLE)])))


def env(value="-Xms2g -Xmx2g -Dp=$(P)hunter2"):
    return f"env:\n- name: P\n  value: x\n- name: JAVA_OPTS\n  value: {value}\n"


def shown(folder, heap, **more):
    plan = folder.plan(heap, **more)
    return diff(plan) + summary(report(heap), plan)


@pytest.mark.parametrize(
    "value",
    [
        "-Xms2g  -Xmx2g -Dp=hunter2 # not -Xmx3g",
        "'-Dp=hunter2 -Dq=''a'' -Xms2g -Xmx2g'",
        '"-Dp=\\"hunter2\\"\\n-Xms2g\\t-Xmx2g"',
        ">- # sized by hand\n    -Xms2g -Dp=hunter2\n    -Xmx2g",
        "|\n    -Dp=hunter2\n    -Xms2g\n    -Xmx2g",
    ],
)
def test_only_the_flags_change_and_only_they_are_shown(folder, value):
    text = deployment(container(env(value) + NOW))
    output = shown(folder.write({"a.yaml": text}), java())
    assert "… -Xmx200m …" in output
    assert "hunter2" not in output
    assert folder.apply(java()) == {"a.yaml": resized(text).replace("2g", "200m")}


@pytest.mark.parametrize("flags", [env("-Xms2g -Xmx3g"), env() + "args: [-Xmx3g]\n", ""])
def test_another_heap_in_the_manifest_leaves_its_sizes_alone(folder, flags):
    folder.write({"a.yaml": deployment(container(flags + NOW))})
    assert "is not the report's -Xmx2g" in folder.refusal(java())


def test_an_overlay_gets_its_own_heap_where_the_base_is_shared(folder, kustomize):
    for place, flags in ((VARIABLE, env()), (ARGUMENT, ARGUMENTS)):
        files = {
            "base/a.yaml": deployment(container(flags + NOW)),
            "base/kustomization.yaml": "resources: [a.yaml]\n",
            "prod/kustomization.yaml": "namespace: shop\nresources: [../base]\n",
            "test/kustomization.yaml": "namespace: test\nresources: [../base]\n",
        }
        folder.write(files)
        (before,) = kustomize([folder.root / "prod"])
        assert "hunter2" not in shown(folder, java(place)) + shown(folder, java(place), at="prod")
        assert list(folder.apply(java(place), at="prod")) == ["prod/kustomization.yaml"]
        assert kustomize([folder.root / "prod"]) == [resized(before).replace("2g", "200m")]


def test_a_variable_with_an_invalid_byte_is_not_rewritten(folder):
    text = deployment(container(env("-Xms2g -Xmx2g -Dp=café") + NOW))
    assert "invalid bytes" in folder.write({"a.yaml": text.encode("cp1252")}).refusal(java())
