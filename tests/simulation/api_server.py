"""Fakes the API server in memory, behind the `request` method of trimtab's own Client.

It has what the operator and the guard rely on: lists, watches, resourceVersion and UID
preconditions, dry runs, JSON patches, resizes, evictions, the webhook and quota admission.
"""

import asyncio
import itertools
import re
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from email.utils import formatdate
from functools import cache
from types import SimpleNamespace

import msgspec

from trimtab.base.resources import RESOURCES, as_quantity, parse_amount
from trimtab.base.times import format_time
from trimtab.cluster.client.failures import HttpError
from trimtab.cluster.client.watching import WatchEvent, WatchPhase

_SERVED = {
    "v1": "Pod Node Namespace ConfigMap Event Service LimitRange ResourceQuota "
    "ReplicationController PersistentVolume PersistentVolumeClaim",
    "apps/v1": "Deployment ReplicaSet StatefulSet DaemonSet",
    "batch/v1": "Job CronJob",
    "autoscaling/v2": "HorizontalPodAutoscaler",
    "coordination.k8s.io/v1": "Lease",
    "rbac.authorization.k8s.io/v1": "Role RoleBinding ClusterRole ClusterRoleBinding",
    "policy/v1": "PodDisruptionBudget",
    "trimtab.dev/v1": "Policy ClusterPolicy Recommendation",
}
_KINDS = {
    re.sub("y$", "ie", kind.lower()) + "s": {"apiVersion": version, "kind": kind}
    for version, kinds in _SERVED.items()
    for kind in kinds.split()
}
_PATH = re.compile(
    r"/(?:api/v1|apis/[^/]+/[^/]+)(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?(?:/([^/]+))?"
)
_DOCUMENTS = {
    "/version": {"major": "1", "minor": "34", "gitVersion": "v1.34.3"},
    "/api/v1": {"resources": [{"name": "pods/resize", "kind": "Pod"}]},
}
_NOT_FOUND = "the server could not find the requested resource"

amount_of = cache(parse_amount)


def timestamp(seconds=None):
    return format_time(int(time.time() if seconds is None else seconds) * 1000)


def copy_of(item):
    return msgspec.json.decode(msgspec.json.encode(item))


def resources_of(pod):
    """Returns the `resources` of a pod's or a template's only container."""
    return pod["spec"]["containers"][0]["resources"]


def size_in(resources, side, resource):
    """Returns a request or a limit in cores or bytes, or 0 if it is not set."""
    return amount_of(resource, resources.get(side, {}).get(resource, "0"))


def request_of(pod, resource):
    return size_in(resources_of(pod), "requests", resource)


class FakeApiServer:
    """Stores objects by their plural, namespace and name. A stored object is never modified."""

    def __init__(self):
        self.webhook = None  # returns the JSON patch for a new pod
        self.before_request = lambda client: None
        self.after_write = []  # callbacks for the client, the action, and the old and new object
        self._objects = {plural: {} for plural in _KINDS}
        self._watches = defaultdict(list)
        self._versions = itertools.count(1)

    def get(self, plural, namespace, name):
        return self._objects[plural].get((namespace, name))

    def all(self, plural):
        return [item for _, item in sorted(self._objects[plural].items())]

    def put(self, plural, item):
        """Stores an object without any checks, unless it is unchanged."""
        metadata = item["metadata"]
        key = metadata.get("namespace", ""), metadata["name"]
        if item == (old := self._objects[plural].get(key)):
            return old
        version = next(self._versions)
        first = {"uid": f"uid-{version}", "creationTimestamp": timestamp(), "generation": 1}
        metadata = first | (old or item)["metadata"] | metadata | {"resourceVersion": str(version)}
        self._objects[plural][key] = item = _KINDS[plural] | item | {"metadata": metadata}
        self._announce(plural, key, msgspec.Raw(msgspec.json.encode(item)))
        return item

    def remove(self, plural, namespace, name):
        if self._objects[plural].pop((namespace, name), None):
            self._announce(plural, (namespace, name), None)

    def _announce(self, plural, key, json):
        for watch in self._watches[plural]:
            watch.put_nowait(WatchEvent(*key, json))
        if plural == "pods":
            self.count_quotas()

    def count_quotas(self):
        for quota in self.all("resourcequotas"):
            used = {f"requests.{r}": as_quantity(r, self.requested(r)) for r in RESOURCES}
            self.put("resourcequotas", quota | {"status": quota["spec"] | {"used": used}})

    def requested(self, resource):
        return round(sum(request_of(pod, resource) for pod in self._objects["pods"].values()), 3)

    def check_quota(self, name, more):
        """Refuses further requests that would exceed a quota, in the API server's own words."""
        for quota in self.all("resourcequotas"):
            hard = {r: amount_of(r, quota["spec"]["hard"][f"requests.{r}"]) for r in RESOURCES}
            used = {r: self.requested(r) for r in RESOURCES}
            if over := [r for r in more if more[r] > 0 and round(used[r] + more[r], 3) > hard[r]]:
                figures = ", ".join(
                    f"{label}: " + ",".join(f"requests.{r}={as_quantity(r, of[r])}" for r in over)
                    for label, of in (("requested", more), ("used", used), ("limited", hard))
                )
                why = f"exceeded quota: {quota['metadata']['name']}, {figures}"
                raise HttpError(403, f'pods "{name}" is forbidden: {why}')

    async def admit(self, pod, *, dry_run=False):
        """Returns a new pod as the webhook leaves it, or raises an HttpError if a quota is full."""
        if self.webhook:
            pod = _patched(pod, await self.webhook(pod, dry_run))
        self.check_quota(pod["metadata"]["name"], {r: request_of(pod, r) for r in RESOURCES})
        return pod

    # The rest is what trimtab's clients see.

    async def list_and_watch(self, client, path, seconds=None, named=""):
        """Stands in for `watching.list_and_watch`."""
        namespace, plural, _, _ = _PATH.fullmatch(path).groups()
        if plural not in _KINDS:
            yield HttpError(404, _NOT_FOUND)
            await asyncio.Future()
        events = asyncio.Queue()
        events.put_nowait(WatchPhase.LISTING)
        for key, item in sorted(self._objects[plural].items()):
            events.put_nowait(WatchEvent(*key, msgspec.Raw(msgspec.json.encode(item))))
        events.put_nowait(WatchPhase.LISTED)
        self._watches[plural].append(events)
        try:
            while True:
                event = await events.get()
                if isinstance(event, WatchPhase) or (
                    namespace in (None, event.namespace) and named in ("", event.name)
                ):
                    yield event
        finally:
            self._watches[plural].remove(events)

    @asynccontextmanager
    async def request(self, client, method, path, *, params=(), body=None, **_):
        """Stands in for `HttpClient.request`."""
        self.before_request(client)
        if path in _DOCUMENTS:
            reply = _DOCUMENTS[path]
        elif not (match := _PATH.fullmatch(path)) or match[2] not in _KINDS:
            raise HttpError(404, _NOT_FOUND)
        elif method == "GET":
            reply = self._read(*match.groups("")[:3], dict(params))
        else:
            sent, dry_run = msgspec.json.decode(body), "dryRun" in dict(params)
            reply = await self._write(client, method, *match.groups(""), sent, dry_run)

        async def chunks():
            yield msgspec.json.encode(reply)

        headers = {"Date": formatdate(time.time(), usegmt=True)} if method == "GET" else {}
        yield SimpleNamespace(status=200, headers=headers, content=SimpleNamespace(iter_any=chunks))

    def _read(self, namespace, plural, name, query):
        if name:
            return self._existing(plural, namespace, name)
        items = [
            item
            for item in self.all(plural)
            if namespace in ("", item["metadata"].get("namespace")) and _is_selected(item, query)
        ]
        return {"metadata": {"resourceVersion": "1"}, "items": items}

    def _existing(self, plural, namespace, name):
        if not (item := self.get(plural, namespace, name)):
            raise HttpError(404, f'{plural} "{name}" not found')
        return item

    async def _write(self, client, method, namespace, plural, name, subresource, sent, dry_run):
        old = self._existing(plural, namespace, name) if name else None
        if not old:
            new = await self._created(namespace, plural, sent, dry_run)
        elif method == "DELETE" or subresource == "eviction":
            _check_preconditions(old, sent.get("deleteOptions", sent).get("preconditions", {}))
            new = None
        else:
            new = _patched(old, sent) if method == "PATCH" else sent
            _check_preconditions(old, {"resourceVersion": new["metadata"]["resourceVersion"]})
            if subresource == "resize":
                self._admit_resize(old, new)
            elif plural == "recommendations":
                new["status"] = {k: v for k, v in new["status"].items() if v is not None}
        if not dry_run:
            new = self.put(plural, new) if new else self.remove(plural, namespace, name)
            for observe in self.after_write:
                observe(client, subresource or plural, old, new)
        return new or {"kind": "Status", "status": "Success"}

    async def _created(self, namespace, plural, item, dry_run):
        metadata = item["metadata"]
        metadata["namespace"] = namespace
        name = metadata.setdefault("name", f"{metadata.get('generateName')}x")
        if namespace:
            self._existing("namespaces", "", namespace)
        if plural == "pods":
            item = await self.admit(item, dry_run=dry_run)
        if self.get(plural, namespace, name):
            raise HttpError(409, f'{plural} "{name}" already exists')
        return item

    def _admit_resize(self, old, new):
        """Validates a resize, and notes it in the pod's managedFields."""
        before, after = resources_of(old), resources_of(new)
        if any(0 < size_in(after, "limits", r) < request_of(new, r) for r in RESOURCES):
            raise HttpError(422, "a request must be less than or equal to its limit")
        if _is_guaranteed(before) != _is_guaranteed(after):
            raise HttpError(422, "Pod QOS Class may not change as a result of resizing")
        more = {r: request_of(new, r) - request_of(old, r) for r in RESOURCES}
        self.check_quota(new["metadata"]["name"], more)
        entry = {"manager": "trimtab", "operation": "Update", "subresource": "resize"}
        entry["fieldsV1"] = {"f:spec": {"f:containers": {'k:{"name":"app"}': {}}}}
        entry = new["metadata"].setdefault("managedFields", [entry])[0]
        [fields] = entry["fieldsV1"]["f:spec"]["f:containers"].values()
        for side, r in itertools.product(after, RESOURCES):
            if size_in(before, side, r) != size_in(after, side, r):
                fields.setdefault("f:resources", {}).setdefault(f"f:{side}", {})[f"f:{r}"] = {}
        entry["time"] = timestamp()
        new["metadata"]["generation"] += 1


def _is_guaranteed(resources):
    return all(
        size_in(resources, "requests", r) == size_in(resources, "limits", r) for r in RESOURCES
    )


def _check_preconditions(item, wanted):
    if any(item["metadata"][key] != value for key, value in wanted.items()):
        raise HttpError(409, "the object has been modified")


def _is_selected(item, query):
    """Whether an object matches the label and field selectors of a list."""

    def field(path):
        value = item
        for key in path.split("."):
            value = value.get(key, {})
        return value or ""

    labels = item["metadata"].get("labels", {})
    for selector, value_of in (("labelSelector", labels.get), ("fieldSelector", field)):
        for term in filter(None, query.get(selector, "").split(",")):
            key, operator, value = re.fullmatch(r"([^!= ]+)(!=|=| in \(|)([^)]*)\)?", term).groups()
            matches = value_of(key) == value if operator else value_of(key) is not None
            if matches == (operator == "!="):
                return False
    return True


def _patched(item, operations):
    """Returns a copy of an object with a JSON patch applied."""
    item = copy_of(item)
    for each in operations:
        parent, keys = item, each["path"].split("/")[1:]
        *above, last = (key.replace("~1", "/").replace("~0", "~") for key in keys)
        try:
            for key in above:
                parent = parent[int(key) if isinstance(parent, list) else key]
            last = int(last) if isinstance(parent, list) else last
            if each["op"] == "remove":
                del parent[last]
            elif each["op"] != "test":
                parent[last] = each["value"]
            elif parent[last] != each["value"]:
                raise KeyError(last)
        except LookupError:
            raise HttpError(422, f"the patch does not apply at {each['path']}") from None
    return item
