"""Plain manifests: every byte but the values survives, and an unclear case changes nothing."""

import json

import pytest
import yaml

from tests.features.apply.gitops.folders import NOW, THEN, container, deployment, patch, resized
from tests.features.recommend.output.samples import resources, row
from trimtab.base.errors import InputError
from trimtab.features.apply.output.file_changes import diff
from trimtab.features.recommend.model.report import Cluster
from trimtab.k8s.workloads import Target

ANNOTATED = """\
%YAML 1.1
--- # café ☕ 🚀
apiVersion: v1
kind: ConfigMap
metadata: {name: api}
data:
  template: |
    resources: {requests: {cpu: 1000M}}
...
---
---
kind:   Deployment
apiVersion: "apps/v1"
spec:
    template:
        spec:
            containers:
                -   resources:   # sized in March
                        requests:

                            memory:   '1Gi'    # 🚀 peak
                            cpu: &cores "1000m"
                            nvidia.com/gpu: 1
                    name: app
                    image: app
metadata:
    name: api
# the end"""


@pytest.mark.parametrize("end", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_only_the_values_differ(folder, encoding, end):
    text = "\ufeff" * encoding.endswith("be") + ANNOTATED.replace("\n", end)
    folder.write({"all.yml": text.encode(encoding)}).apply(row())
    assert folder.contents() == {"all.yml": resized(text).encode(encoding)}


def test_cp1252_bytes_in_a_comment_or_another_field_are_kept(folder):
    text = ANNOTATED.replace("☕", "€").replace("🚀", "Zoë").replace("image: app", "image: é")
    plan = folder.write({"all.yml": text.encode("cp1252")}).plan(row())
    assert b"300Mi" in diff(plan).encode()
    folder.apply(row())
    assert folder.contents() == {"all.yml": resized(text).encode("cp1252")}


def test_a_files_ending_may_be_in_capitals(folder):
    folder.write({"APP.YAML": deployment()}).apply(row())
    assert folder.contents() == {"APP.YAML": resized(deployment()).encode()}


def test_a_file_with_too_many_values_is_named_and_skipped(folder, monkeypatch):
    monkeypatch.setattr("trimtab.features.apply.logic.gitops.parsing.MAX_FILE_VALUES", 100)
    folder.write({"api.yaml": deployment() + "x: [" + "a," * 100 + "]"})
    assert "api.yaml (it has over 100 keys and values" in folder.refusal(row())


# As written, the row's figures now and as recommended, and as it should be written then.
EDITS = {
    "an equal value keeps its spelling": (
        "resources: {requests: {cpu: 0.25, memory: 1024Mi}}\n",
        ("250m 1Gi", "250m 300Mi"),
        "resources: {requests: {cpu: 0.25, memory: 300Mi}}\n",
    ),
    "no resources": ("", ("- -", "250m 300Mi"), THEN),
    "empty resources": ("resources: {}\n", ("- -", "250m 300Mi"), THEN),
    "null resources": ("resources: null\n", ("- -", "250m 300Mi"), THEN),
    "commented-out resources": (
        "resources: # later\n# cpu: 1\n",
        ("- -", "250m -"),
        "resources: # later\n  requests:\n    cpu: 250m\n# cpu: 1\n",
    ),
    "a new value takes its neighbour's quotes": (
        "resources:\n  requests:\n    cpu: '250m' # ok\n",
        ("250m -", "250m 300Mi"),
        "resources:\n  requests:\n    cpu: '250m' # ok\n    memory: '300Mi'\n",
    ),
    "a new value in a flow mapping": (
        "resources: {limits: {memory: 1Gi}}\n",
        ("- - - 1Gi", "- 300Mi - 1Gi"),
        "resources: {limits: {memory: 1Gi}, requests: {memory: 300Mi}}\n",
    ),
    "a limit is removed, and its comment stays": (
        NOW + "  limits:\n    cpu: 2 # why\n    memory: 2Gi\n",
        ("1 1Gi 2 2Gi", "1 1Gi - 2Gi"),
        NOW + "  limits:\n    # why\n    memory: 2Gi\n",
    ),
    "the last limit is removed": (
        NOW + "  limits:\n    cpu: 2\n",
        ("1 1Gi 2 -", "1 1Gi"),
        NOW + "  limits: {}\n",
    ),
    "one limit gives way to another": (
        NOW + "  limits:\n    cpu: 2 # agreed\n",
        ("1 1Gi 2 -", "1 1Gi - 2Gi"),
        NOW + "  limits:\n    memory: 2Gi # agreed\n",
    ),
    "an anchor whose uses all want the same": (
        "resources:\n  requests: &same {cpu: 1, memory: 1Gi}\n  limits: *same\n",
        ("1 1Gi 1 1Gi", "1 2Gi 1 2Gi"),
        "resources:\n  requests: &same {cpu: 1, memory: 2Gi}\n  limits: *same\n",
    ),
    "a block scalar comes last": (
        "args:\n- |+\n  run\n\n",
        ("- -", "250m 300Mi"),
        THEN + "args:\n- |+\n  run\n\n",
    ),
}


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"], ids=["lf", "crlf", "cr"])
@pytest.mark.parametrize(("before", "figures", "after"), EDITS.values(), ids=EDITS)
def test_values_are_added_and_removed_in_the_files_style(folder, before, figures, after, end):
    before, after = (deployment(container(each)).replace("\n", end) for each in (before, after))
    assert folder.write({"api.yaml": before}).apply(row("api", *figures)) == {"api.yaml": after}


@pytest.mark.parametrize("indent", [None, 2, 4, "\t"])
def test_json_stays_json(folder, indent):
    before, after = (
        json.dumps(yaml.safe_load(deployment(container(each))), indent=indent)
        for each in ("resources: {requests: {cpu: 1}}\n", THEN + "  limits: {memory: 1Gi}\n")
    )
    folder.write({"api.json": before})
    assert folder.apply(row("api", "1 -", "250m 300Mi - 1Gi")) == {"api.json": after}


def test_containers_are_found_by_name_and_section(folder):
    sidecar = "      initContainers:\n      - {name: proxy, image: a, restartPolicy: Always}\n"
    text = deployment(container(name="other"), container()) + sidecar
    rows = row(position=1), row("api", "- -", "5m -", container="proxy", role="sidecar")
    assert folder.write({"api.yaml": text}).apply(*rows) == {
        "api.yaml": deployment(container(name="other"), container(THEN))
        + sidecar.replace("}", ", resources: {requests: {cpu: 5m}}}")
    }


def test_a_cronjob_within_a_list(folder):
    spec = yaml.safe_load(deployment())["spec"]
    job = {"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "api"}}
    text = yaml.dump({"kind": "List", "items": [job | {"spec": {"jobTemplate": {"spec": spec}}}]})
    folder.write({"list.yaml": text})
    assert folder.apply(row(kind="CronJob")) == {"list.yaml": resized(text)}


def test_a_rollout_with_no_template_is_changed_in_its_deployment(folder):
    folder.write({"api.yaml": deployment(name="held")})
    held = Target("apps/v1", "Deployment", "held")
    rollout = row(kind="Rollout", api_version="argoproj.io/v1alpha1", target=held)
    assert folder.apply(rollout) == {"api.yaml": resized(deployment(name="held"))}


def test_what_an_operator_or_an_injector_owns_is_named_and_not_written(folder):
    owned = row(target=None, notes={"change-at": "Change it in Postgres/db."})
    injected = row("web", role="injected", target=None, notes={"injected": "Ask the injector."})
    plan = folder.write({"a.yaml": deployment(), "b.yaml": deployment(name="web")}).plan(
        owned, injected
    )
    assert (plan.files, plan.complete) == ((), True)
    assert [each.reason for each in plan.outcomes] == [
        "Change it in Postgres/db.",
        "Ask the injector.",
    ]


def test_a_request_that_a_limit_implied_is_written(folder):
    limit = "resources:\n  limits:\n    memory: 1Gi\n"
    folder.write({"api.yaml": deployment(container(limit))})
    implied = row("api", "- 1Gi - 1Gi", "- 1Gi - 2Gi", declared=resources("- - - 1Gi"))
    after = limit.replace("1Gi", "2Gi") + "  requests:\n    memory: 1Gi\n"
    assert folder.apply(implied) == {"api.yaml": deployment(container(after))}


def test_lookalikes_are_passed_over(folder):
    folder.write(
        {
            "api.yaml": deployment(namespace="shop"),
            "anywhere.yaml": deployment(),
            "staging.yaml": deployment(namespace="staging"),
            "longer.yaml": deployment(name="api-gateway", namespace="shop"),
            "set.yaml": deployment(kind="StatefulSet", namespace="shop"),
            "group.yaml": deployment(version="example.com/v1", namespace="shop"),
            "patch.yaml": patch(namespace="shop"),
            "api.yaml.bak": deployment(namespace="shop"),
            "node_modules/api.yaml": deployment(namespace="shop"),
            "broken.yaml": "kind: [api, containers",
            "binary.yaml": bytes(range(256)),
            "empty.yaml": "",
        }
    )
    assert list(folder.apply(row())) == ["api.yaml"]


SHARED = NOW.replace("resources:", "resources: &shared")
BOMB = "".join(f"x{n + 1}: &x{n + 1} [{f'*x{n}, ' * 9}]\n" for n in range(9))
UNEDITABLE = {
    "twice": ({"a.yaml": deployment(), "b.yaml": deployment()}, "2 times: a.yaml:1, b.yaml:1"),
    "another namespace": (deployment(namespace="staging"), "There is one for staging"),
    "another kind": (deployment(kind="DEPLOYMENT"), "apiVersion 'apps/v1' and kind 'DEPLOYMENT'"),
    "another container": (deployment(container(name="web")), "no containers named app"),
    "another value": (deployment().replace("1Gi", "2Gi"), "2Gi at api.yaml:14, but 1Gi in the"),
    "a variable": (deployment().replace("1Gi", "${MEMORY}"), "api.yaml:14 is not a quantity"),
    "a doubled key": (deployment(container(NOW + NOW)), "api.yaml:15 sets resources twice"),
    "an alias": (
        deployment(container(SHARED), container("resources: *shared\n", "other")),
        "api.yaml:13 decides requests.cpu for Deployment api, and is shared, through an anchor",
    ),
    "a merge": (
        deployment(container(SHARED, "other"), container("resources: {<<: *shared}\n")),
        "is shared, through an anchor",
    ),
    "a folded value": (deployment().replace("1Gi", ">-\n              1Gi"), "folded lines"),
    "bad syntax": (deployment() + "\tx: 1\n", "Not read: api.yaml (line 15: not valid YAML"),
    "half a character": (deployment().encode("utf-16")[:-1], "api.yaml (it is damaged, or"),
    "deep nesting": (deployment() + "x: " + "[" * 101 + "]" * 101, "nests over 100 levels"),
    "nested aliases": (deployment() + "x0: &x0 a\n" + BOMB, "aliases expand to too many"),
    "a large file": (deployment() + "#" * 2**24, "api.yaml (it is over 16 MiB)"),
    "helm": (
        {"Chart.yaml": "name: api", "templates/api.yaml": deployment()},
        "give its values with --values",
    ),
}


@pytest.mark.parametrize(("files", "reason"), UNEDITABLE.values(), ids=UNEDITABLE)
def test_what_cannot_be_edited_safely_changes_nothing_and_says_why(folder, files, reason):
    folder.write(files if isinstance(files, dict) else {"api.yaml": files})
    assert reason in folder.refusal(row())


def test_one_file_for_two_namespaces_is_ambiguous(folder):
    folder.write({"api.yaml": deployment()})
    settled = row("api", "1 1Gi", "1 1Gi", namespace="staging")
    assert "each of shop, staging" in folder.refusal(row(), settled)


def test_a_workload_changes_wholly_or_not_at_all_and_holds_up_no_other(folder):
    stuck = deployment(container(), container(NOW.replace("1Gi", "5Gi"), "other"))
    folder.write({"all.yaml": f"{stuck}---\n{deployment(name='web')}"})
    plan = folder.plan(row(), row(container="other", position=1), row("web"))
    assert [each.state for each in plan.outcomes] == ["skipped", "changed"]
    assert plan.files[0].after == f"{stuck}---\n{resized(deployment(name='web'))}"


def test_a_link_and_its_file_are_one_definition(folder):
    folder.write({"api.yaml": deployment()})
    (folder.root / "link.yaml").symlink_to("api.yaml")
    (folder.root / "loop.yaml").symlink_to("loop.yaml")
    (folder.root / "again").symlink_to(".")
    assert folder.apply(row())["api.yaml"] == resized(deployment())
    assert (folder.root / "link.yaml").is_symlink()


def test_nothing_outside_the_folder_is_written(folder):
    folder.write({"api.yaml": deployment(), "deploy/README": ""})
    (folder.root / "deploy/api.yaml").symlink_to("../api.yaml")
    assert "is outside the folder" in folder.refusal(row(), at="deploy")


def test_a_folder_that_is_missing_or_too_large_is_refused(folder, monkeypatch):
    with pytest.raises(InputError, match="is not a folder"):
        folder.plan(row(), at="missing")
    monkeypatch.setattr("trimtab.features.apply.logic.gitops.file_cache.MAX_VALUES", 10)
    with pytest.raises(InputError, match="over 10 values; give --files a smaller folder"):
        folder.write({"api.yaml": deployment()}).plan(row())


class TestAUsageFileWithoutRequests:
    cluster = Cluster(source="file", name="usage.csv")

    def test_the_manifests_values_are_replaced(self, folder):
        text = deployment(container(NOW + "  limits: {memory: 2Gi}\n"))
        changed = folder.write({"api.yaml": text}).apply(row(now="- -"), cluster=self.cluster)
        assert changed == {"api.yaml": resized(text)}

    @pytest.mark.parametrize(
        ("limits", "fields", "reason"),
        [
            ("{memory: 2Gi}", {"then": "1 3Gi"}, "would be above its limit"),
            ("{cpu: 1, memory: 1Gi}", {}, "would no longer equal its limit"),
            ("{}", {"provisional": True}, "would be lowered on too little history"),
        ],
    )
    def test_what_sizing_would_have_held_back_is_skipped(self, folder, limits, fields, reason):
        folder.write({"api.yaml": deployment(container(f"{NOW}  limits: {limits}\n"))})
        assert reason in folder.refusal(row(now="- -", **fields), cluster=self.cluster)
