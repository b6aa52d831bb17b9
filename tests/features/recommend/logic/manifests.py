"""trimtab's values as objects on an API server."""

import uuid

from benchmarks.fleet.api import ApiError
from trimtab.base.resources import RESOURCES, SIDES, as_quantity


def quantities(amounts, prefix=""):
    return {prefix + r: as_quantity(r, amounts[r]) for r in RESOURCES if amounts[r] is not None}


def requirements(resources):
    return {side: given for side in SIDES if (given := quantities(resources[side]))}


def pod_spec(spec):
    manifest = {"resources": own} if (own := requirements(spec.resources)) else {}
    for each in spec.containers:
        entry = {"name": each.name, "image": "none", "resources": requirements(each.resources)}
        if each.role == "sidecar":
            entry["restartPolicy"] = "Always"
        section = "containers" if each.role == "main" else "initContainers"
        manifest.setdefault(section, []).append(entry)
    return manifest


class Place:
    """A namespace of its own."""

    def __init__(self, server):
        self.server, self.name = server, f"plan-{uuid.uuid4().hex[:8]}"
        server.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}})
        self.create("v1", "ServiceAccount", "default")

    def create(self, version, kind, name, *, metadata=None, dry_run=False, **fields):
        metadata = {"namespace": self.name, "name": name} | (metadata or {})
        manifest = {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}
        return self.server.create(manifest, dry_run)

    def limit_range(self, limit_range, name=None):
        item = {
            "type": limit_range.scope,
            "min": quantities(limit_range.minimum),
            "max": quantities(limit_range.maximum),
            "maxLimitRequestRatio": {
                r: str(ratio) for r in RESOURCES if (ratio := limit_range.max_ratio[r])
            },
            "default": quantities(limit_range.defaults.limits),
            "defaultRequest": quantities(limit_range.defaults.requests),
        }
        self.create("v1", "LimitRange", name or limit_range.name, spec={"limits": [item]})

    def quota(self, quota, used):
        """With the status that the quota controller would write."""
        hard, used = (
            quantities(each.requests, "requests.") | quantities(each.limits, "limits.")
            for each in (quota.hard, used)
        )
        expressions = [
            {"scopeName": each.key, "operator": each.operator, "values": each.values}
            for each in quota.scopes
        ]
        spec = {"hard": hard} | (
            {"scopeSelector": {"matchExpressions": expressions}} if expressions else {}
        )
        status = {"hard": hard, "used": {key: used.get(key, "0") for key in hard}}
        self.create("v1", "ResourceQuota", quota.name, spec=spec, status=status)

    def controller(self, workload, more=None):
        labels = {"app": workload.name}
        template = {"metadata": {"labels": labels}, "spec": pod_spec(workload.spec) | (more or {})}
        spec = {"selector": {"matchLabels": labels}, "template": template}
        spec["replicas"] = workload.replicas
        if workload.kind == "CronJob":
            template["spec"]["restartPolicy"] = "Never"
            spec = {"schedule": "@daily", "jobTemplate": {"spec": {"template": template}}}
        return self.create(workload.api_version, workload.kind, workload.name, spec=spec)

    def admit(self, spec):
        """The pod as the server would store it, or its refusal."""
        try:
            return self.create("v1", "Pod", "probe", spec=spec, dry_run=True)
        except ApiError as refusal:
            return refusal

    def pod_after(self, patch):
        """A dry run of the patch, and of a pod from the template that results."""
        target = patch.target
        path = f"/apis/{target.api_version}/namespaces/{self.name}/{target.kind.lower()}s"
        spec = self.server.patch(f"{path}/{target.name}", patch.merge(), dry_run=True)
        for key in patch.template_path:
            spec = spec[key]
        return self.create("v1", "Pod", "probe", spec=spec, dry_run=True)
