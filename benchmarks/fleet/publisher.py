"""The fleet as Kubernetes objects."""

from datetime import UTC, datetime

from .api import Api
from .common import MI, TICK_MS, Json, Labels
from .model import NODE_BYTES, NODE_CORES, Container, Pod, Run, Workload, image
from .simulator import Simulator

GROUPS = {
    **dict.fromkeys(("Namespace", "Node", "Pod"), "v1"),
    **dict.fromkeys(("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"), "apps/v1"),
    **dict.fromkeys(("CronJob", "Job"), "batch/v1"),
    "HorizontalPodAutoscaler": "autoscaling/v2",
}


def quantities(amounts: dict[str, float]) -> Labels:
    return {
        resource: f"{round(amount * 1000)}m" if resource == "cpu" else f"{round(amount / MI)}Mi"
        for resource, amount in amounts.items()
    }


def controlled_by(kind: str, name: str, uid: str) -> Json:
    reference = {"apiVersion": GROUPS[kind], "kind": kind, "name": name, "uid": uid}
    return {"ownerReferences": [reference | {"controller": True, "blockOwnerDeletion": True}]}


class Publisher:
    """Creates the objects that exist at the end of the history, with their status."""

    def __init__(self, api: Api, sim: Simulator) -> None:
        self.api, self.sim = api, sim
        self.namespaces = {"kube-system"}

    def create(self, kind: str, metadata: Json, spec: Json, status: Json | None = None) -> str:
        manifest = {"apiVersion": GROUPS[kind], "kind": kind, "metadata": metadata, "spec": spec}
        created = self.api.create(manifest | ({"status": status} if status else {}))
        return str(created["metadata"]["uid"])

    def stamp(self, tick: int) -> str:
        return datetime.fromtimestamp(self.sim.clock[tick] / 1000, UTC).isoformat()

    def cluster(self) -> None:
        room = {"cpu": str(NODE_CORES), "memory": str(NODE_BYTES), "pods": "110"}
        for node in self.sim.nodes:
            status = {
                "capacity": room,
                "allocatable": room,
                "addresses": [{"type": "InternalIP", "address": node.address}],
                "conditions": [{"type": "Ready", "status": "True"}],
            }
            self.create(
                "Node",
                {"name": node.name, "labels": {"kubernetes.io/hostname": node.name}},
                {},
                status,
            )

    def workload(self, workload: Workload) -> None:
        if workload.namespace not in self.namespaces:
            self.namespaces.add(workload.namespace)
            self.create("Namespace", {"name": workload.namespace}, {})
        kind, now = workload.kind, self.sim.ticks
        labels = {"app.kubernetes.io/name": workload.name}
        meta = {"namespace": workload.namespace, "name": workload.name, "labels": labels}
        running = [pod for pod in workload.pods if pod.stopped == now]
        uid = self.create(kind, meta, *self._controller(workload, kind, labels, len(running)))
        for owner in workload.owners:
            if owner.kind == kind:
                owner.uid = uid
            elif owner.gone == now:
                own = labels | owner.labels
                child = (
                    meta
                    | {"name": owner.name, "labels": own}
                    | controlled_by(kind, workload.name, uid)
                )
                count = sum(pod.owner is owner for pod in running)
                owner.uid = self.create(
                    owner.kind, child, *self._controller(workload, owner.kind, own, count)
                )
        for pod in workload.pods:
            if pod.gone == now:
                owner = pod.owner
                child = meta | {"name": pod.name, "labels": labels | owner.labels}
                child |= controlled_by(owner.kind, owner.name, owner.uid)
                spec = self._pod_spec(workload) | {"nodeName": pod.node.name}
                pod.uid = self.create("Pod", child, spec, self._pod_status(workload, pod))
        if workload.hpa:
            target = {"type": "Utilization", "averageUtilization": 70}
            spec = {
                "scaleTargetRef": {"apiVersion": "apps/v1", "kind": kind, "name": workload.name},
                "minReplicas": 2,
                "maxReplicas": 5,
                "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
            }
            status = dict.fromkeys(("currentReplicas", "desiredReplicas"), len(running))
            self.create("HorizontalPodAutoscaler", meta, spec, status)

    def _controller(
        self, workload: Workload, kind: str, labels: Labels, count: int
    ) -> tuple[Json, Json]:
        """The spec and status of a controller with `count` running pods."""
        spec: Json = {
            "template": {"metadata": {"labels": labels}, "spec": self._pod_spec(workload)}
        }
        if kind == "CronJob":
            last = workload.owners[-1].born
            hour, minute = divmod((self.sim.start // TICK_MS + last) % workload.period, 60)
            hours = ",".join(map(str, range(hour, 24, workload.period // 60)))
            schedule = f"{minute} {'*' if workload.period == 60 else hours} * * *"
            status = {"lastScheduleTime": self.stamp(last)}
            return {"schedule": schedule, "jobTemplate": {"spec": spec}}, status
        if kind == "Job":
            pod = next(pod for pod in workload.pods if pod.owner.name == labels["job-name"])
            started = {"startTime": self.stamp(pod.born)}
            if count:
                return spec, started | {"active": 1}
            conditions = [
                {"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")
            ]
            return spec, started | {
                "succeeded": 1,
                "completionTime": self.stamp(pod.stopped),
                "conditions": conditions,
            }
        spec["selector"] = {"matchLabels": labels}
        if kind == "DaemonSet":
            counts = [f"{which}NumberScheduled" for which in ("current", "desired", "updated")]
            return spec, dict.fromkeys([*counts, "numberReady", "numberAvailable"], count)
        counts = ["replicas", "readyReplicas", "availableReplicas"]
        counts.append("fullyLabeledReplicas" if kind == "ReplicaSet" else "updatedReplicas")
        return spec | {"replicas": count}, dict.fromkeys(counts, count)

    def _pod_spec(self, workload: Workload) -> Json:
        containers = [
            {
                "name": container.name,
                "image": image(workload, container),
                "ports": [{"containerPort": 8080 + i}],
                "env": [
                    {"name": f"SETTING_{n}", "value": f"{workload.name}-{n}"} for n in range(8)
                ],
                "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080 + i}},
                "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
                "resources": self._resources(container),
            }
            for i, container in enumerate(workload.containers)
        ]
        return {
            "containers": containers,
            "volumes": [{"name": "scratch", "emptyDir": {}}],
            "restartPolicy": "OnFailure" if workload.kind == "CronJob" else "Always",
        }

    def _resources(self, container: Container) -> Json:
        return {"requests": quantities(container.requests), "limits": quantities(container.limits)}

    def _pod_status(self, workload: Workload, pod: Pod) -> Json:
        def ended(run: Run) -> Json:
            reason = run.reason or "Completed"
            code = {"Completed": 0, "Error": 1, "OOMKilled": 137}[reason]
            times = {"startedAt": self.stamp(run.born), "finishedAt": self.stamp(run.gone)}
            return {"terminated": {"reason": reason, "exitCode": code} | times}

        running = pod.stopped == self.sim.ticks
        statuses = []
        for usage in pod.usage:
            *earlier, last = usage.runs
            statuses.append(
                {
                    "name": usage.container.name,
                    "image": image(workload, usage.container),
                    "imageID": "",
                    "containerID": f"containerd://{last.container_id}",
                    "ready": running,
                    "resources": self._resources(usage.container),
                    "restartCount": len(earlier),
                    "state": {"running": {"startedAt": self.stamp(last.born)}}
                    if running
                    else ended(last),
                    "lastState": ended(earlier[-1]) if earlier else {},
                }
            )
        return {
            "phase": "Running" if running else "Succeeded",
            "hostIP": pod.node.address,
            "startTime": self.stamp(pod.born),
            "conditions": [
                {"type": kind, "status": str(running)} for kind in ("ContainersReady", "Ready")
            ],
            "containerStatuses": statuses,
        }
