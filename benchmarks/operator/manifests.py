"""Builds objects as large as a real cluster's, with what its controllers and kubelets add."""

import hashlib
import uuid
from typing import Any

Json = dict[str, Any]

TIME = "2025-01-01T00:00:00Z"
_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady")


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def metadata(kind: str, namespace: str, name: str, **more: Any) -> Json:
    uid = str(uuid.UUID(digest(kind, namespace, name)[:32]))
    scope = {"namespace": namespace} if namespace else {}
    return {"name": name, **scope, "uid": uid, "creationTimestamp": TIME, **more}


def reference(owner: Json) -> list[Json]:
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": "apps/v1", "kind": owner["kind"], **identity, "controller": True}]


def _outline(value: Any) -> Json:
    if isinstance(value, dict):
        return {f"f:{key}": _outline(each) for key, each in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        keyed = ((each.get("name") or each.get("type"), each) for each in value)
        return {f'k:{{"name":"{key}"}}': {".": {}, **_outline(each)} for key, each in keyed}
    return {}


def managed(manager: str, fields: Json) -> Json:
    """Builds one item of managedFields."""
    update = {"manager": manager, "operation": "Update", "apiVersion": "v1", "time": TIME}
    return {**update, "fieldsType": "FieldsV1", "fieldsV1": _outline(fields)}


def node(name: str, number: int) -> Json:
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "general-32",
        "topology.kubernetes.io/region": "west",
        "topology.kubernetes.io/zone": f"west-{number % 3}",
        **{f"pool.example.com/trait-{each}": f"value-{number % 7}" for each in range(10)},
    }
    capacity = {"cpu": "32", "memory": "128Gi", "pods": "110", "ephemeral-storage": "200Gi"}
    images = [f"example.com/image-{each}@sha256:{digest(each)}" for each in range(50)]
    status = {
        "capacity": capacity,
        "allocatable": capacity,
        "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": TIME}],
        "images": [{"names": [each], "sizeBytes": 10**8} for each in images],
    }
    own = metadata("Node", "", name, labels=labels, managedFields=[managed("kubelet", status)])
    return {"apiVersion": "v1", "kind": "Node", "metadata": own, "spec": {}, "status": status}


def container(name: str, image: str, millicores: int, mebibytes: int, variables: int) -> Json:
    probe = {"httpGet": {"path": "/healthz", "port": 8080, "scheme": "HTTP"}, "timeoutSeconds": 1}
    probe |= {"periodSeconds": 10, "successThreshold": 1, "failureThreshold": 3}
    return {
        "name": name,
        "image": f"example.com/{image}",
        "ports": [{"name": name, "containerPort": 8080, "protocol": "TCP"}],
        "env": [{"name": f"SETTING_{n}", "value": f"{image}-{n}"} for n in range(variables)],
        "resources": {
            "requests": {"cpu": f"{millicores}m", "memory": f"{mebibytes}Mi"},
            "limits": {"memory": f"{2 * mebibytes}Mi"},
        },
        "volumeMounts": [{"name": "settings", "mountPath": "/etc/settings", "readOnly": True}],
        "livenessProbe": probe,
        "readinessProbe": probe,
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "imagePullPolicy": "IfNotPresent",
        "securityContext": {"runAsNonRoot": True, "capabilities": {"drop": ["ALL"]}},
    }


def template(name: str, labels: Json, containers: list[Json]) -> Json:
    tolerated = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    spec = {
        "containers": containers,
        "volumes": [{"name": "settings", "configMap": {"name": name, "defaultMode": 420}}],
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
        "dnsPolicy": "ClusterFirst",
        "serviceAccountName": name,
        "schedulerName": "default-scheduler",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [
            {"key": f"node.kubernetes.io/{each}", **tolerated}
            for each in ("not-ready", "unreachable")
        ],
    }
    annotations = {"checksum/settings": digest(labels), "prometheus.io/scrape": "true"}
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": spec}


def controller(kind: str, namespace: str, name: str, pods: Json, replicas: int) -> Json:
    labels = pods["metadata"]["labels"]
    selector = {"matchLabels": {"app.kubernetes.io/name": labels["app.kubernetes.io/name"]}}
    spec = {"selector": selector, "template": pods}
    spec |= {} if kind == "DaemonSet" else {"replicas": replicas}
    own = metadata(kind, namespace, name, labels=labels, managedFields=[managed("helm", spec)])
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": own, "spec": spec}


def running(pod: Json) -> Json:
    """Returns the pod as it is once its kubelet has started it."""
    uid = pod["metadata"]["uid"]
    passed = {"status": "True", "lastProbeTime": None, "lastTransitionTime": TIME}
    statuses = [
        {
            **{key: each[key] for key in ("name", "image", "resources", "volumeMounts")},
            "state": {"running": {"startedAt": TIME}},
            "lastState": {},
            "ready": True,
            "started": True,
            "restartCount": 0,
            "imageID": f"{each['image']}@sha256:{digest(each['image'])}",
            "containerID": f"containerd://{digest(uid, each['name'])}",
        }
        for each in pod["spec"]["containers"]
    ]
    status = {
        "phase": "Running",
        "conditions": [{"type": each, **passed} for each in (*_CONDITIONS, "PodScheduled")],
        "hostIP": "10.0.0.1",
        "podIP": "10.1.0.1",
        "startTime": TIME,
        "containerStatuses": statuses,
        "qosClass": "Burstable",
    }
    return pod | {"status": status}


def pod_fields(pods: Json) -> list[Json]:
    status = running({"metadata": {"uid": ""}, "spec": pods["spec"]})["status"]
    return [managed("kube-controller-manager", pods), managed("kubelet", {"status": status})]


def pod(owner: Json, name: str, node: str, fields: list[Json], labels: Json) -> Json:
    pods = owner["spec"]["template"]
    own = metadata("Pod", owner["metadata"]["namespace"], name, **pods["metadata"])
    own |= {"labels": own["labels"] | labels, "ownerReferences": reference(owner)}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": own | {"managedFields": fields},
        "spec": pods["spec"] | {"nodeName": node},
        "status": {"phase": "Pending"},
    }
