"""Gives one odd cluster to every feature, and compares owner, opt-out, request and node fit."""

import asyncio
import socket
from itertools import compress
from types import SimpleNamespace

import msgspec
import pytest

from tests.cluster.guard.cluster import READY, evict, outcomes, rollout, url
from tests.cluster.guard.conftest import new_space, own_server, space  # noqa: F401 (fixtures)
from tests.cluster.informers.support import running, until
from tests.cluster.snapshot.objects import (
    APPS,
    BATCH,
    Space,
    container,
    reference,
    template,
    unlisted,
)
from trimtab.base.resources import GI, Amounts
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.model import Caps, Ref, Rules, Step, pod_ref
from trimtab.cluster.informers.informer import InformerGroup
from trimtab.cluster.snapshot.reader import read_snapshot
from trimtab.features.apply.readers.status import LiveWorkloadReader
from trimtab.features.autoscale.readers import objects as autoscale
from trimtab.features.gate.readers.cluster import pod_locations
from trimtab.features.pressure.readers import read_pods, workload_of
from trimtab.features.rebalance.logic.scheduler import Scheduler
from trimtab.features.rebalance.readers.cluster import read_cluster
from trimtab.features.rebalance.workflow.proposal import step_for
from trimtab.k8s.annotations import OPT_OUT, opts_out
from trimtab.k8s.attribution import OwnerLink, Ownership
from trimtab.k8s.pods import pod_requests
from trimtab.k8s.scheduling.node_filter import NodeIndex
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.operator.automation.logic.free_capacity import FreeCapacity
from trimtab.operator.automation.logic.inputs import Inputs
from trimtab.operator.webhook.cache import ControllerInformers
from trimtab.operator.webhook.review import AdmissionRequest, read_pod
from trimtab.usage.live.pods import OwnerReader, pod_pages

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
# The init container runs beside the sidecar, so the pod reserves 2.5 cores, and 2 GiB once it runs.
ODD_SPEC = {
    "initContainers": [
        container("proxy", "500m", restartPolicy="Always"),
        container("warm", "2", "1Mi"),
    ],
    "nodeSelector": {"disk": "ssd"},
    "tolerations": [{"key": "spot", "operator": "Exists"}],
}
ODD_REQUEST = Amounts(2.5, 2 * GI)
# Each node's disk and taint. Only the first two suit that spec.
NODES = {"node-1": ("ssd", ""), "spot": ("ssd", "spot"), "db": ("ssd", "db"), "hdd": ("hdd", "")}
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
        "pod",
        owners[-1],
        spec=ODD_SPEC,
        status=READY,
        labels={"app": "any"},
        annotations=annotations("Pod"),
    )
    return SimpleNamespace(space=at, owners=dict(zip(chain, owners[1:], strict=True)), pod=pod)


async def ask_every_feature(client, cases):
    """By namespace: what each feature says of the pod, and the guard of each feature's eviction."""
    names = [each.space.name for each in cases]
    snapshot, rebalance = await read_snapshot(client, names), await read_cluster(client)
    on_disk = {each.namespace: each for each in (await read_pods(client, "node-1")).values()}
    informers = ControllerInformers(client)
    async with running(InformerGroup(informers.informers.values())) as group:
        await until(lambda: group.synced)
    answers, manifests = {}, {each.space.name: each.pod for each in cases}
    for namespace in snapshot.namespaces:
        name, candidate = namespace.name, rebalance.pods[namespace.name, "pod"]
        [workload] = [each for each in namespace.workloads if each.pods]
        [[listed]] = [page async for page in pod_pages(client, [name])]
        request = AdmissionRequest(
            "", name, object=msgspec.Raw(msgspec.json.encode(manifests[name]))
        )
        metadata, incoming = read_pod(request)
        pods = {
            "recommend": workload.pods[0],
            "rebalance": candidate.pod,
            "pressure": on_disk[name],
            "autoscale": (await autoscale.read_pods(client, name))[0],
            "top and record": listed,
            "webhook": incoming,
        }
        move = SimpleNamespace(namespace=name, pod="pod", node="node-1", reason="")
        workloads = {
            "pressure": await workload_of(client, on_disk[name]),
            "rebalance": step_for(move, rebalance, None).workload,
        }
        admitted = None
        if workload.target:  # apply, automation and the webhook change no other
            [live] = (
                await LiveWorkloadReader(client).read_workloads(namespace, [workload])
            ).values()
            workloads["apply and automation"] = live.workload
            if not workload.batch:  # they never resize a CronJob's pods
                [pods["apply and automation"]] = live.pods
            admitted, _ = informers.workload(name, informers.find(name, metadata.owner))
        guard, results = Guard(client, Rules()), {}
        for feature, each in workloads.items():
            step = Step(action="evict", target=pod_ref(listed), workload=each, impact="restart")
            step = msgspec.structs.replace(step, allowed_losses=("last-replica",))
            [results[feature]] = await guard.preview([step])
        answers[name] = SimpleNamespace(
            workload=workload,
            results=results,
            specs={feature: pod.spec for feature, pod in pods.items()},
            admitted=admitted,
            recorded=recorded_workload(namespace, await OwnerReader(client).owner_rows([listed])),
            gate=(await pod_locations(client, [name]))[0].controller,
            nodes=snapshot.nodes,
            candidate=candidate,
        )
    return answers


def recorded_workload(namespace, rows):
    """Attributes the pod by the recording alone, as if the pod and its direct owner were gone."""
    workloads = tuple(msgspec.structs.replace(each, pods=()) for each in namespace.workloads)
    links = [OwnerLink(each.child, each.parent) for each in rows]
    return Ownership(Namespace(namespace.name, workloads), links).of("pod").workload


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
    for name, (disk, taint) in NODES.items():
        node = {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"disk": disk}},
        }
        server.create(node | {"status": {"allocatable": size, "conditions": READY["conditions"]}})
        taints = [{"key": taint, "effect": "NoSchedule"}] if taint else None
        server.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": taints}})
    cases = {case: add_chain(server, f"odd-{n}", *case) for n, case in enumerate(CASES)}
    answers = with_client(
        own_server.kubeconfig, lambda client: ask_every_feature(client, cases.values())
    )
    yield {
        case: SimpleNamespace(**vars(e), **vars(answers[e.space.name])) for case, e in cases.items()
    }
    for name in NODES:
        server.send("DELETE", f"/api/v1/nodes/{name}")


@pytest.mark.parametrize("chain", CHAINS, ids="-".join)
def test_every_feature_agrees_on_owner_opt_out_request_and_fit(odd, chain):
    case, kind = odd[chain, None], CHAINS[chain]
    owner, name = case.owners[kind], case.space.name
    plural = PLURALS.get(kind, f"{kind.lower()}s")
    expected = Ref(owner["apiVersion"], kind, plural, name, name, owner["metadata"]["uid"])
    assert str(case.workload.key) == f"{kind}/{name}"
    named = {feature: result.step.workload for feature, result in case.results.items()}
    assert named == dict.fromkeys(named, expected)
    assert (case.recorded, case.gate) == (case.workload.key, chain[-1])
    assert bool(case.admitted) == (chain in (("Deployment", "ReplicaSet"), ("CronJob", "Job")))
    if case.admitted:
        assert case.admitted.uid == expected.uid
        for holder in (None, *chain):  # the webhook reads the pod's and the Namespace's separately
            assert opts_out(odd[chain, holder].admitted.annotations) == bool(holder)

    assert set(outcomes(odd[chain, None].results.values())) == {"ready"}
    for holder in ("Namespace", "Pod", *chain):
        for feature, result in odd[chain, holder].results.items():
            said = str(result.outcome), result.message.split(" ")[0]
            assert said == ("opted-out", holder), feature

    requests = {feature: pod_requests(spec) for feature, spec in case.specs.items()}
    assert requests == dict.fromkeys(requests, ODD_REQUEST)
    assert Amounts(**case.candidate.traits.requests) == ODD_REQUEST

    nodes = case.nodes
    fits = {feature: NodeIndex(nodes).suitable(spec) for feature, spec in case.specs.items()}
    fits["scheduler"] = Scheduler(nodes, [case.candidate], packs=False).suitable(0)
    fits["automation"] = [
        FreeCapacity(Snapshot((), (n,))).fit(case.specs["recommend"]) for n in nodes
    ]
    for feature, mask in fits.items():
        assert {each.name for each in compress(nodes, mask)} == {"node-1", "spot"}, feature


@pytest.mark.parametrize("chain", [("Deployment", "ReplicaSet"), ("CronJob", "Job")], ids="-".join)
def test_false_on_a_workload_does_not_keep_automation_going(odd, chain):
    def reason(holder):
        unused = dict.fromkeys(("namespace", "nodes", "settings", "automation", "forecasts"))
        note = Inputs(
            workload=odd[chain, holder].workload, rules=Rules(), **unused
        ).reason_to_skip()
        return note and note.code

    assert [reason(each) for each in (None, "Namespace", chain[0])] == [None, *["opted-out"] * 2]


def test_a_pdb_on_one_replica_of_a_stateful_set_binds_only_that_one(odd, own_server):  # noqa: F811
    at, label = Space(own_server.api, "numbered"), "statefulset.kubernetes.io/pod-name"
    owner = at.controller("StatefulSet", "db")
    for name in ("db-0", "db-1"):
        at.pod(name, owner, labels={"app": "any", label: name})
    at.add(
        "policy/v1", "PodDisruptionBudget", "one", {"selector": {"matchLabels": {label: "db-1"}}}
    )
    pods = with_client(own_server.kubeconfig, read_cluster).pods
    assert [pods[at.name, name].traits.pdbs for name in ("db-0", "db-1")] == [(), ("numbered/one",)]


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
