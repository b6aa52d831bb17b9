"""Gives one odd cluster to every feature, and compares their answers on owner and opt-out."""

import asyncio
import socket
from types import SimpleNamespace

import msgspec
import pytest

from tests.cluster.guard.cluster import READY, evict, outcomes, rollout, url
from tests.cluster.guard.conftest import new_space, own_server, space  # noqa: F401 (fixtures)
from tests.cluster.snapshot.objects import APPS, BATCH, Space, reference, template, unlisted
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.model import Caps, Rules
from trimtab.cluster.guard.plan import Ref, Step
from trimtab.cluster.snapshot.reader import read_snapshot
from trimtab.features.apply.readers.status import StandingReader
from trimtab.features.pressure.readers import read_tenants, workload_of
from trimtab.features.rebalance.readers.cluster import take_census
from trimtab.features.rebalance.workflow.proposal import step_for
from trimtab.k8s.annotations import OPT_OUT
from trimtab.operator.automation.logic.inputs import Case

pytestmark = pytest.mark.lab

CUSTOM = "odd.example.com/v1"
PLURALS = {"Prometheus": "prometheuses", "Proxy": "proxies", "Mesh": "meshes"}
YES, NO = {OPT_OUT: "true"}, {OPT_OUT: "false"}
# A pod's owners from the top down, and which of them is its workload. A Mesh is cluster-scoped.
CHAINS = {
    ("Deployment", "ReplicaSet"): "Deployment",
    ("CronJob", "Job"): "CronJob",
    ("Prometheus", "StatefulSet"): "StatefulSet",
    ("Mesh", "Proxy", "Deployment", "ReplicaSet"): "Deployment",
    ("Proxy", "ReplicaSet"): "Proxy",
    ("Proxy", "Job"): "Proxy",
    ("Deployment", "Job"): "Job",
    ("Prometheus",): "Prometheus",
}
CASES = [(chain, holder) for chain in CHAINS for holder in (None, "Namespace", "Pod", *chain)]


def install_custom_kinds(server):
    for kind, plural in PLURALS.items():
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True}
        spec = {
            "group": CUSTOM.partition("/")[0],
            "scope": "Cluster" if kind == "Mesh" else "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        }
        body = {"metadata": {"name": f"{plural}.{spec['group']}"}, "spec": spec}
        server.send("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", body)
    assert any(served(server) for _ in range(2000))


def served(server):
    reply = server.client.get(f"/apis/{CUSTOM}")
    return reply.is_success and len(reply.json()["resources"]) == len(PLURALS)


def add_owner(at, kind, owner, annotations):
    if kind in PLURALS:
        scope = "" if kind == "Mesh" else f"/namespaces/{at.name}"
        metadata = {"name": at.name, "annotations": annotations}
        if owner:
            metadata["ownerReferences"] = [reference(owner)]
        body = {"apiVersion": CUSTOM, "kind": kind, "metadata": metadata}
        return at.api.send("POST", f"/apis/{CUSTOM}{scope}/{PLURALS[kind]}", body)
    if kind == "CronJob":
        job = {"spec": {"template": template(restartPolicy="Never")}}
        spec = {"schedule": "0 * * * *", "jobTemplate": job}
        return at.add(BATCH, kind, at.name, spec, owner, annotations=annotations)
    if kind == "Job":
        return at.job(at.name, owner, annotations=annotations)
    return at.controller(kind, at.name, owner, annotations=annotations)


def add_chain(server, name, chain, holder):
    """Only `holder` opts out. Every other object says "false", which must not override that."""

    def annotations(kind):
        return YES if kind == holder else NO

    at, owners = Space(server, name, annotations=annotations("Namespace")), [None]
    for kind in chain:
        owners.append(add_owner(at, kind, owners[-1], annotations(kind)))
    pod = at.pod(
        "pod", owners[-1], status=READY, labels={"app": "any"}, annotations=annotations("Pod")
    )
    return SimpleNamespace(space=at, owners=dict(zip(chain, owners[1:], strict=True)), pod=pod)


async def ask_every_feature(client, names):
    """By namespace: each feature's eviction of the pod, and the workload of the snapshot."""
    census, tenants = await take_census(client), await read_tenants(client, "node-1")
    tenants = {each.ref.namespace: each for each in tenants.values()}
    reader, answers = StandingReader(client), {}
    for namespace in (await read_snapshot(client, names)).namespaces:
        name, tenant = namespace.name, tenants[namespace.name]
        [workload] = [each for each in namespace.workloads if each.pods]
        move = SimpleNamespace(namespace=name, pod="pod", node="node-1", reason="")
        workloads = {
            "pressure": await workload_of(client, tenant),
            "rebalance": step_for(move, census, None).workload,
        }
        if workload.target:  # apply and automation change no other
            standings = await reader.standings(namespace, [workload])
            workloads["apply and automation"] = standings[workload.key].workload
        steps = {
            feature: Step(action="evict", target=tenant.ref, workload=each, impact="restart")
            for feature, each in workloads.items()
        }
        guard = Guard(client, Rules())
        results = {feature: (await guard.preview([steps[feature]]))[0] for feature in steps}
        answers[name] = SimpleNamespace(workload=workload, results=results)
    return answers


def with_client(kubeconfig, work):
    async def main():
        async with Client(load_access(kubeconfig, None)) as client:
            return await work(client)

    return asyncio.run(main())


@pytest.fixture(scope="module")
def odd(own_server):  # noqa: F811
    """One namespace for each case, with what the features said of its pod."""
    server = own_server.api
    install_custom_kinds(server)
    size = {"cpu": "100", "memory": "100Gi", "pods": "110"}
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-1"}}
    server.create(node | {"status": {"allocatable": size, "conditions": READY["conditions"]}})
    cases = {case: add_chain(server, f"odd-{n}", *case) for n, case in enumerate(CASES)}
    names = [each.space.name for each in cases.values()]
    answers = with_client(own_server.kubeconfig, lambda client: ask_every_feature(client, names))
    yield {
        case: SimpleNamespace(**vars(e), **vars(answers[e.space.name])) for case, e in cases.items()
    }
    server.send("DELETE", "/api/v1/nodes/node-1")


@pytest.mark.parametrize("chain", CHAINS, ids="-".join)
def test_every_feature_names_the_same_workload(odd, chain):
    case, kind = odd[chain, None], CHAINS[chain]
    owner, name = case.owners[kind], case.space.name
    plural = PLURALS.get(kind, f"{kind.lower()}s")
    expected = Ref(owner["apiVersion"], kind, plural, name, name, owner["metadata"]["uid"])
    assert str(case.workload.key) == f"{kind}/{name}"
    named = {feature: result.step.workload for feature, result in case.results.items()}
    assert named == dict.fromkeys(named, expected)


@pytest.mark.parametrize("chain", CHAINS, ids="-".join)
def test_every_feature_obeys_an_opt_out_anywhere_on_the_chain(odd, chain):
    assert set(outcomes(odd[chain, None].results.values())) == {"ready"}
    for holder in ("Namespace", "Pod", *chain):
        for feature, result in odd[chain, holder].results.items():
            said = str(result.outcome), result.message.split(" ")[0]
            assert said == ("opted-out", holder), feature


@pytest.mark.parametrize("chain", [("Deployment", "ReplicaSet"), ("CronJob", "Job")], ids="-".join)
def test_false_on_a_workload_does_not_keep_automation_going(odd, chain):
    def reason(holder):
        unused = dict.fromkeys(("namespace", "nodes", "settings", "terms", "outlooks"))
        note = Case(
            workload=odd[chain, holder].workload, rules=Rules(), **unused
        ).reason_to_stand_back()
        return note and note.code

    assert [reason(each) for each in (None, "Namespace", chain[0])] == [None, *["opted-out"] * 2]


def test_features_share_the_cap_of_a_workload(odd, space):  # noqa: F811
    case = odd[("CronJob", "Job"), None]
    pressure, rebalance = (case.results[each].step for each in ("pressure", "rebalance"))
    second = case.space.pod("second", case.owners["Job"], status=READY)
    other = msgspec.structs.replace(rebalance, target=evict(second, second).target)
    settings = {"caps": {"restart": Caps(9, 1, 9)}, "cool_down": 0}
    assert space.apply(pressure, other, **settings) == ["done", "workload-cap"]


@pytest.mark.parametrize("holder", ["pod", "replicas"])
def test_a_rollout_does_not_replace_a_pod_that_opts_out(space, holder):  # noqa: F811
    web, pod = space.deployment(), space.pod("a")
    replicas = space.create("apps/v1", "ReplicaSet", "web-1", spec=web["spec"])
    set_owner(space, pod, replicas)
    assert outcomes(space.preview(rollout(web))) == ["ready"]
    space.annotate({"pod": pod, "replicas": replicas}[holder], OPT_OUT, "true")
    assert space.apply(rollout(web)) == ["opted-out"]


def test_an_opt_out_that_was_copied_to_a_replica_set_ends_with_the_deployments(space):  # noqa: F811
    """This server has no controllers, so the test writes what the Deployment controller would."""
    web, pod = space.deployment(), space.pod("a")
    copied = {"annotations": YES | {"deployment.kubernetes.io/revision": "1"}}
    replicas = space.create("apps/v1", "ReplicaSet", "web-1", copied, spec=web["spec"])
    set_owner(space, replicas, web)
    set_owner(space, pod, replicas)
    assert outcomes(space.preview(evict(pod, web))) == ["ready"]
    theirs = {"metadata": {"annotations": {OPT_OUT: "yes"}}}
    space.api.patch(f"{url(replicas)}?fieldManager=kubectl-annotate", theirs)
    assert outcomes(space.preview(evict(pod, web))) == ["opted-out"]


def set_owner(at, item, owner):
    at.api.patch(url(item), {"metadata": {"ownerReferences": [reference(owner)]}})


@pytest.mark.parametrize(
    "owner",
    [
        (APPS, "ReplicaSet", "gone"),
        ("absent.example.com/v1", "Thing", "a"),
        (CUSTOM, "Proxy", ".."),
    ],
    ids=lambda each: each[1],
)
def test_an_owner_that_does_not_exist_ends_the_chain(odd, space, owner):  # noqa: F811
    web = space.deployment()
    set_owner(space, web, unlisted(*owner))
    assert space.apply(rollout(web)) == ["done"]


def test_owners_that_own_each_other_end_the_chain(space):  # noqa: F811
    web, other = space.deployment(), space.deployment("other")
    set_owner(space, web, other)
    set_owner(space, other, web)
    assert space.apply(rollout(web)) == ["done"]


def test_an_owner_above_the_workload_need_not_be_readable(odd, space, tmp_path):  # noqa: F811
    web = space.deployment()
    set_owner(space, web, add_owner(space, "Proxy", None, YES))
    rules = [{"apiGroups": ["", "apps", "policy"], "resources": ["*"], "verbs": ["*"]}]
    assert outcomes(space.preview(rollout(web))) == ["opted-out"]
    assert outcomes(space.preview(rollout(web), via=space.user(rules, tmp_path))) == ["ready"]


@pytest.fixture
def broken_owner(space):  # noqa: F811
    """An object that cannot be read at v2, because its conversion webhook refuses connections."""
    group, crds = "broken.example.com", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    schema = {"served": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    versions = [schema | {"name": name, "storage": name == "v1"} for name in ("v1", "v2")]
    names = {"kind": "Db", "plural": "dbs"}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": versions}
    space.api.send("POST", crds, {"metadata": {"name": f"dbs.{group}"}, "spec": spec})
    paths = {name: f"/apis/{group}/{name}/namespaces/{space.name}/dbs" for name in ("v1", "v2")}
    assert any(space.api.client.get(f"/apis/{group}/v2").is_success for _ in range(2000))
    body = {"apiVersion": f"{group}/v1", "kind": "Db", "metadata": {"name": "db"}}
    item = space.api.send("POST", paths["v1"], body)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        config = {"url": f"https://127.0.0.1:{closed.getsockname()[1]}"}
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": config}
        conversion = {"strategy": "Webhook", "webhook": webhook}
        space.api.patch(f"{crds}/dbs.{group}", {"spec": {"conversion": conversion}})
        assert any(
            space.api.client.get(f"{paths['v2']}/db").status_code == 500 for _ in range(2000)
        )
        yield item | {"apiVersion": f"{group}/v2"}


def test_a_broken_owner_holds_back_routine_steps_but_not_an_emergency(space, broken_owner):  # noqa: F811
    web, pod = space.deployment(), space.pod("a")
    set_owner(space, web, broken_owner)
    routine = evict(pod, web)
    urgent = msgspec.structs.replace(routine, impact="emergency")
    db = Ref(broken_owner["apiVersion"], "Db", "dbs", space.name, "db", "its-uid")
    assert outcomes(space.preview(routine)) == ["rejected"]
    assert outcomes(space.preview(urgent)) == ["ready"]
    assert outcomes(space.preview(msgspec.structs.replace(urgent, workload=db))) == ["ready"]
    space.annotate(web, OPT_OUT, "true")
    assert outcomes(space.preview(urgent)) == ["opted-out"]
