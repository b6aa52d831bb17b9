"""One test's namespace on a real API server, with builders for objects and steps."""

import asyncio
import json

from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.guard.guard import Guard
from trimtab.cluster.guard.model import Change, Named, Ref, Rules, Step

RESOURCES = ("containers", Named("app"), "resources")
IN_TEMPLATE = ("spec", "template", "spec", *RESOURCES)
CPU = (*IN_TEMPLATE, "requests", "cpu")
UTILIZATION = {"type": "Utilization", "averageUtilization": 50}
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


def ref(item):
    metadata, kind = item["metadata"], item["kind"]
    names = (metadata[key] for key in ("namespace", "name", "uid"))
    return Ref(item["apiVersion"], kind, f"{kind.lower()}s", *names)


def url(item):
    at = ref(item)
    root = "apis" if "/" in at.api_version else "api"
    return f"/{root}/{at.api_version}/namespaces/{at.namespace}/{at.resource}/{at.name}"


def rollout(item, *changes, old="1", new="250m"):
    changes = changes or (Change(CPU, old, new),)
    return Step(
        action="patch", target=ref(item), workload=ref(item), impact="restart", changes=changes
    )


def resize(pod, workload, old="1", new="250m", impact="resize"):
    changes = (Change(("spec", *RESOURCES, "requests", "cpu"), old, new),)
    return Step(
        action="resize", target=ref(pod), workload=ref(workload), impact=impact, changes=changes
    )


def evict(pod, workload, impact="restart"):
    """Allows a bare or lone pod to go, since that is what `Space.pod` makes."""
    return Step(
        action="evict",
        target=ref(pod),
        workload=ref(workload),
        impact=impact,
        allowed_losses=("bare-pod", "last-replica"),
    )


def convert(hpa, workload):
    new = {"type": "AverageValue", "averageValue": "0.5"}
    changes = (Change(("spec", "metrics", 0, "resource", "target"), UTILIZATION, new),)
    return Step(
        action="patch", target=ref(hpa), workload=ref(workload), impact="harmless", changes=changes
    )


def outcomes(results):
    return [str(each.outcome) for each in results]


def template(app, resources=None, annotations=None):
    resources = {"requests": {"cpu": "1"}} if resources is None else resources
    containers = [{"name": "side", "image": "x"}, {"name": "app", "image": "x"}]
    containers[1]["resources"] = resources
    metadata = {"labels": {"app": app}, "annotations": annotations}
    return {"metadata": metadata, "spec": {"containers": containers}}


class Space:
    def __init__(self, api, kubeconfig, name):
        self.api, self.kubeconfig, self.name = api, kubeconfig, name
        self.itself = api.create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        )

    def create(self, api_version, kind, name, metadata=None, **fields):
        metadata = {"namespace": self.name, "name": name, **(metadata or {})}
        return self.api.create(
            {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
        )

    def deployment(self, name="web", resources=None, **spec):
        selector = {"matchLabels": {"app": name}}
        spec = {"selector": selector, "template": template(name, resources), **spec}
        return self.create("apps/v1", "Deployment", name, spec=spec)

    def pod(self, name, app="web", node="one", annotations=None, status=READY, resources=None):
        parts = template(app, resources, annotations)
        spec = parts["spec"] | {"nodeName": node}
        statuses = [
            {"name": each["name"], "resources": each.get("resources", {}), "state": {"running": {}}}
            for each in spec["containers"]
        ]
        status = status | {"containerStatuses": statuses}
        return self.create("v1", "Pod", name, parts["metadata"], spec=spec, status=status)

    def hpa(self, name="web"):
        spec = {
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "maxReplicas": 5,
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": UTILIZATION}}],
        }
        return self.create("autoscaling/v2", "HorizontalPodAutoscaler", name, spec=spec)

    def pdb(self, allowed, app="web", name="budget", healthy=4):
        spec = {"selector": {"matchLabels": {"app": app}}, "minAvailable": 1}
        status = {"observedGeneration": 1, "disruptionsAllowed": allowed, "expectedPods": 4}
        status |= {"currentHealthy": healthy, "desiredHealthy": 1}
        return self.create("policy/v1", "PodDisruptionBudget", name, spec=spec, status=status)

    def user(self, rules, folder):
        """The kubeconfig of someone with these permissions in this namespace alone."""
        self.create("v1", "ServiceAccount", "user")
        self.grant(self.name, rules)
        path = f"/api/v1/namespaces/{self.name}/serviceaccounts/user/token"
        token = self.api.send("POST", path, {"spec": {}})["status"]["token"]
        return self.api.write_kubeconfig(folder / "user", "user", token)

    def grant(self, namespace, rules):
        group, where = "rbac.authorization.k8s.io", {"namespace": namespace}
        self.create(f"{group}/v1", "Role", self.name, where, rules=rules)
        subject = {"kind": "ServiceAccount", "namespace": self.name, "name": "user"}
        role = {"apiGroup": group, "kind": "Role", "name": self.name}
        self.create(
            f"{group}/v1", "RoleBinding", self.name, where, subjects=[subject], roleRef=role
        )
        first = {key: rules[0][f"{key}s"][0] for key in ("verb", "resource")}
        first |= {"group": rules[0]["apiGroups"][0], "name": rules[0].get("resourceNames", [""])[0]}
        spec = {"user": f"system:serviceaccount:{self.name}:user"}
        review = {"spec": spec | {"resourceAttributes": first | where}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        assert any(self.api.send("POST", path, review)["status"]["allowed"] for _ in range(2000))

    def get(self, item):
        return self.api.send("GET", url(item))

    def specs(self, *items):
        return [self.get(item)["spec"] for item in items]

    def cpu(self, item):
        spec = self.get(item)["spec"]
        containers = spec.get("template", {"spec": spec})["spec"]["containers"]
        return containers[1]["resources"]["requests"]["cpu"]

    def set_cpu(self, item, cpu):
        container = {"name": "app", "resources": {"requests": {"cpu": cpu}}}
        self.api.patch(url(item), {"spec": {"template": {"spec": {"containers": [container]}}}})

    def annotate(self, item, key, value):
        path = f"/api/v1/namespaces/{self.name}" if item is self.itself else url(item)
        self.api.patch(path, {"metadata": {"annotations": {key: value}}})

    def events(self):
        return self.api.send("GET", f"/api/v1/namespaces/{self.name}/events")["items"]

    def state(self, role, namespace="kube-system"):
        path = f"/api/v1/namespaces/{namespace}/configmaps?labelSelector=trimtab.dev/state={role}"
        return self.api.send("GET", path)["items"]

    def stored(self, role, key):
        pages = (json.loads(item["data"]["state.json"]) for item in self.state(role))
        return [each for page in pages for each in page[key]]

    def overwrite(self, item, text):
        path = "/api/v1/namespaces/{namespace}/configmaps/{name}".format_map(item["metadata"])
        self.api.patch(path, {"data": {"state.json": text}})

    def with_guard(self, work, via=None, **rules):
        """Each call is a fresh copy of trimtab, which knows only what the cluster holds."""

        async def main():
            async with Client(load_access(via or self.kubeconfig, None)) as client:
                return await work(Guard(client, Rules(**rules)))

        return asyncio.run(main())

    def results(self, *steps, **settings):
        async def work(guard):
            return await guard.carry_out(await guard.begin(), steps)

        return self.with_guard(work, **settings)

    def apply(self, *steps, **settings):
        return outcomes(self.results(*steps, **settings))

    def preview(self, *steps, **settings):
        return self.with_guard(lambda guard: guard.preview(steps), **settings)

    def undo(self, which=-1, **settings):
        async def work(guard):
            runs = await guard.runs([self.name])
            return await guard.undo(runs[which], runs) if runs else []

        return outcomes(self.with_guard(work, **settings))
