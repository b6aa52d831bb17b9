"""The work of planning grows in step with the number of workloads, however they are laid out."""

import cProfile

import pytest

from tests.features.apply.gitops.folders import Folder, deployment, patch
from tests.features.apply.gitops.test_kustomize import BASE, BY_PATH, K, overlay
from tests.features.recommend.output.samples import row
from trimtab.features.apply.output.file_changes import diff


def one_base(names):
    labelled = (
        deployment(name=n).replace("spec:", f"  labels: {{app: {n}}}\nspec:", 1) for n in names
    )
    return BASE | {"base/api.yaml": "---\n".join(labelled)}


def patches(names, entry="- path: {0}.yaml\n"):
    files = {f"{name}.yaml": patch(name=name) for name in names}
    return one_base(names) | overlay("patches:\n" + "".join(map(entry.format, names)), files)


def components(names):
    files = {f"{name}/{K}": f"kind: Component\n{BY_PATH}" for name in names}
    files |= {f"{name}/p.yaml": patch(name=name) for name in names}
    return one_base(names) | overlay(f"components: [{', '.join(names)}]\n", files)


def bases(names):
    files = {f"prod/{name}/{K}": "resources: [a.yaml]\n" for name in names}
    files |= {f"prod/{name}/a.yaml": deployment(name=name) for name in names}
    return files | {f"prod/{K}": f"resources: [{', '.join(names)}]\n"}


def tenants(names):
    files = dict(BASE)
    for name in names:
        files |= overlay(BY_PATH, {"p.yaml": patch().partition("        res")[0]}, name, name)
    return files


LAYOUTS = {
    "patches by name": patches,
    "patches by target": lambda n: patches(n, "- path: {0}.yaml\n  target: {{name: {0}}}\n"),
    "patches by label": lambda n: patches(
        n, "- path: {0}.yaml\n  target: {{kind: Deployment, labelSelector: app={0}}}\n"
    ),
    "new patches": lambda names: one_base(names) | overlay(),
    "components": components,
    "a base each": bases,
    "an overlay each": tenants,
}


def prepared(root, layout, size):
    """Writes a repository of `size` workloads, and returns the function that plans their edits."""
    names = [f"w{number}" for number in range(size)]
    folder = Folder(root).write(layout(names))
    if layout is tenants:
        return lambda: folder.plan(*(row(namespace=name) for name in names))
    return lambda: folder.plan(*map(row, names), at="prod")


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_each_further_workload_takes_as_many_function_calls(tmp_path, layout):
    def calls(size):
        plan_edits = prepared(tmp_path / str(size), layout, size)
        with cProfile.Profile() as profile:
            diff(plan := plan_edits())
        assert [each.state for each in plan.outcomes] == ["changed"] * size
        return sum(each.callcount for each in profile.getstats())

    calls(1)  # This fills the caches of imports and patterns.
    few, more, most = calls(10), calls(40), calls(70)
    assert most - more < 1.02 * (more - few)
