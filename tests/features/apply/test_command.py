"""What is common to both modes: reports, the diff, the question and the warnings."""

import io
import shlex
import sys

import pytest

from tests.cluster.snapshot.objects import WINDOW, grant
from tests.features.apply.shop import said

LONG_AGO = ("2020-01-01T00:00:00Z", "2020-01-15T00:00:00Z")


class Keyboard(io.StringIO):
    """`meanwhile` happens while the question waits."""

    meanwhile = staticmethod(lambda: None)

    def isatty(self):
        return True

    def readline(self):
        self.meanwhile()
        return super().readline()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "say what to change"),
        ("--demo", "describe no cluster to change"),
        ("-n shop --observe 2d", "--observe: it is over a day"),
        ("-n shop --observe soon", "--observe: "),
        ("--report absent.json", "cannot read report absent.json"),
        ("--report r.json --min-cpu 1", "--min-cpu has no effect with --report"),
        ("-n shop --files . --mode rollout", "--mode has no effect with --files"),
    ],
)
def test_wrong_usage_is_refused(run, words, cause):
    assert cause in run("apply", *words.split()).refusal


def test_everywhere_must_be_typed(run):
    assert "say what to change" in run("apply", "--yes", ALL_NAMESPACES="true").refusal


def test_it_sizes_from_prometheus_as_recommend_does(shop, prometheus_with):
    web, pod = shop.deploy()
    other, _ = shop.deploy(name="other")
    shop.uses(pod["metadata"]["name"], 0.2, 300)
    words = ["apply", "-n", shop.name, "deploy/web", "--mode=rollout", "--observe=0", "--yes"]
    words += ["--prometheus", prometheus_with(shop.series).url, "--no-cache", "--at", WINDOW["at"]]
    words += ["--history=2h", "--min-history=30m", "--min-cpu=400m", "--resource=cpu"]
    assert shop.run(*words).status == 0
    assert (shop.sizes(web), shop.sizes(other)) == ("400m 1Gi", "1 1Gi")
    again = shop.run(*words)
    assert (again.status, again.out.splitlines()[-1]) == (0, "Nothing to change.")


def test_a_dry_run_shows_the_diff_and_leaves_no_trace(shop):
    web, *_ = shop.deploy(replicas=2)
    shop.want("250m 1Gi")
    done = shop.roll("--dry-run")
    assert done.status == 0
    assert "  - app requests.cpu: 1\n  + app requests.cpu: 250m\n" in done.out
    assert done.out.endswith("\n\n1 step: 1 ready.\n")
    assert shop.get(web)["metadata"]["generation"] == 1
    assert "no run is on record" in shop.undo().out


def test_only_a_yes_goes_ahead(shop, monkeypatch):
    _, pod = shop.deploy()
    shop.want("250m 1Gi")
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n"))
    unasked = shop.apply(yes=False)
    assert unasked.status == 2 and "add --yes" in unasked.err
    for answer, status, size in (("\n", 3, "1 1Gi"), ("", 3, "1 1Gi"), ("y\n", 0, "250m 1Gi")):
        monkeypatch.setattr(sys, "stdin", Keyboard(answer))
        assert (shop.apply(yes=False).status, shop.sizes(pod)) == (status, size)


def test_nothing_is_written_that_the_diff_did_not_show(shop, monkeypatch):
    web, pod = shop.deploy()
    shop.want("250m 1Gi")
    monkeypatch.setattr("trimtab.features.apply.workflow.proposal._FRESH_SECONDS", 0)
    keyboard, late = Keyboard("y\n"), []
    keyboard.meanwhile = lambda: late.append(shop.spawn(web, "late"))
    monkeypatch.setattr(sys, "stdin", keyboard)
    done = shop.apply(yes=False)
    assert done.status == 3 and "changed since the diff" in said(done)
    assert (shop.sizes(pod), shop.sizes(*late)) == ("250m 1Gi", "1 1Gi")


@pytest.mark.parametrize(
    ("cluster", "cause"),
    [
        ({"uid": "other"}, "from another cluster"),
        ({"uid": None, "server": "https://elsewhere.example"}, "from another cluster"),
        ({"source": "demo"}, "is of the demo"),
    ],
)
def test_another_clusters_report_is_refused(shop, cluster, cause):
    _, pod = shop.deploy()
    shop.want("250m 1Gi")
    shop.edit(lambda report: report["cluster"].update(cluster))
    assert cause in shop.apply().refusal
    assert shop.sizes(pod) == "1 1Gi"


def test_a_mistyped_namespace_is_put_down_to_the_report(shop):
    shop.deploy()
    shop.want("250m 1Gi")
    shop.edit(lambda report: report["containers"][0].update(namespace="shop/web"))
    assert "in the report, 'shop/web' is not a namespace's name" in shop.apply().refusal


def test_a_report_is_narrowed_by_name_and_by_label(shop):
    made = [shop.deploy(name=name, labels={"team": name})[0] for name in ("a", "b", "c")]
    shop.want(dict.fromkeys("abc", "250m 1Gi"))
    assert "the report has no deployment/d" in shop.roll("deploy/d").refusal
    assert "nothing in elsewhere" in shop.roll("-n", "elsewhere").refusal
    assert shop.roll("deploy/a").status == shop.roll("-l", "team=b").status == 0
    assert [shop.sizes(each) for each in made] == ["250m 1Gi", "250m 1Gi", "1 1Gi"]


def test_what_changed_since_the_report_is_skipped_and_the_rest_goes_on(shop):
    made = {name: shop.deploy(name=name)[0] for name in ("resized", "remade", "gone", "same")}
    shop.want(dict.fromkeys(made, "250m 1Gi"))
    shop.edit(lambda report: report["window"].update(start=LONG_AGO[0], end=LONG_AGO[1]))
    kubectl = lambda *words: shop.api.kubectl(*words, "-n", shop.name)  # noqa: E731
    kubectl("set", "resources", "deploy/resized", "--requests=cpu=2")
    kubectl(
        "delete",
        "deploy/remade",
        "deploy/gone",
        "rs/gone-5d8f7c9b6",
        "pod/gone-5d8f7c9b6-old0",
        "--force",
    )
    shop.controller("Deployment", "remade")
    done = shop.roll()
    assert done.status == 3
    for words in ("CPU request of app is 2, not 1", "made again", "has gone", "OLD: the usage"):
        assert words in said(done)
    assert [shop.sizes(made[name]) for name in ("resized", "remade", "same")] == [
        *("2 1Gi", "1 1Gi", "250m 1Gi")
    ]


def test_whoever_would_revert_the_change_is_named(shop):
    marks = {
        "argo": {"annotations": {"argocd.argoproj.io/tracking-id": "shop"}},
        "flux": {"labels": {"kustomize.toolkit.fluxcd.io/name": "shop"}},
        "helm": {"labels": {"app.kubernetes.io/managed-by": "Helm"}},
        "kafka": {"labels": {"app.kubernetes.io/managed-by": "strimzi-cluster-operator"}},
        "scaled": {},
    }
    for name, metadata in marks.items():
        shop.deploy(name=name, **metadata)
    shop.hpa("scaled", **marks["argo"])
    shop.want(dict.fromkeys(marks, "250m 1Gi"))
    done = shop.roll("--dry-run")
    assert done.status == 0 and max(map(len, done.out.splitlines())) <= 80
    blocks = [" ".join(block.split()) for block in done.out.split("\n\n")]
    warned = {b.rpartition("/")[2]: b for b in blocks if b.startswith("managed:")}
    assert warned.keys() == marks.keys()
    tools = {"argo": "Argo CD", "flux": "Flux", "helm": "Helm", "kafka": "strimzi-cluster-operator"}
    for name, tool in tools.items():
        assert f"{tool} manages it" in warned[name] and "--files DIR" in warned[name]
    assert "Argo CD manages its HorizontalPodAutoscaler" in warned["scaled"]


def test_permissions_to_one_namespace_are_enough_and_a_missing_one_is_named(shop):
    _, pod = shop.deploy()
    shop.want("250m 1Gi")
    shop.edit(lambda report: report["cluster"].update(server=shop.api.server))
    workloads = ("pods", "deployments", "replicasets", "horizontalpodautoscalers")
    reader = shop.user(*workloads, "scaledobjects", "namespaces", "configmaps")
    done = shop.apply("--kubeconfig", reader)
    assert done.status == 3 and 'cannot patch resource "pods/resize"' in said(done)
    assert shop.sizes(pod) == "1 1Gi"
    writes = {"configmaps": ["create", "get", "list", "update"], "pods/resize": ["patch"]}
    rules = [{"apiGroups": [""], "resources": [r], "verbs": verbs} for r, verbs in writes.items()]
    grant(shop.api, shop.name, reader.name.rpartition(".")[2], rules, shop.name)
    done = shop.apply("--kubeconfig", reader)
    assert (done.status, shop.sizes(pod)) == (0, "250m 1Gi")
    way_back = shlex.split(done.out.partition("To take it back: trimtab")[2])
    assert (shop.run(*way_back, "--yes").status, shop.sizes(pod)) == (0, "1 1Gi")


def test_a_short_history_lowers_nothing_and_says_so(shop):
    shop.deploy()
    shop.recommend({"web": "100m 100Mi"}, min_history="3d")
    text = said(shop.apply())
    assert "too little history to lower 1 container" in text and "Nothing to change" in text
