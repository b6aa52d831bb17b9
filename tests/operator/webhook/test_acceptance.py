"""Whatever the figures, a pod that the API server would accept unsized is accepted sized."""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.fleet.api import ApiError
from tests.operator.webhook.site import TEMPLATE, Tenant, container, eventually, figures
from trimtab.k8s.crds.automation import SIZED_ANNOTATION

pytestmark = pytest.mark.lab

NAMESPACES, WORKLOADS = 20, 3
RESOURCES = ("cpu", "memory")
SCOPES = ((), (), ("NotBestEffort",), ("NotTerminating",), ("Terminating",))


def quantity(resource, hundreds):
    return f"{hundreds * 100}{'m' if resource == 'cpu' else 'Mi'}"


def some(draw, chance, *choices):
    return {r: quantity(r, draw.choice(choices)) for r in RESOURCES if draw.random() < chance}


def sizes(draw):
    shape = draw.choice(["none", "guaranteed", "any", "any", "any"])
    if shape == "guaranteed":
        return dict.fromkeys(("requests", "limits"), some(draw, 1, 2, 4))
    requests = some(draw, 1, 2, 3, 4)
    return {} if shape == "none" else {"requests": requests, "limits": some(draw, 0.95, 4, 6)}


def wild(draw, template):
    """Figures from before the namespace's rules changed."""
    limits = template.get("limits", {}) | some(draw, 0.6, 3, 8, 8, 10)
    requests = template.get("requests", {}) | some(draw, 0.8, 1, 1, 3, 4, 7)
    return {"requests": limits | requests, "limits": limits}


def restrict(draw, tenant):
    """Gives the containers' defaults."""
    defaults = {}
    if draw.random() < 0.4:
        most = some(draw, 1, 6, 8)
        defaults = {"requests": some(draw, 1, 3), "limits": most}
        rule = {"type": "Container", "min": some(draw, 0.5, 2), "max": most, "default": most}
        rule |= {"defaultRequest": defaults["requests"]}
        rule |= {"maxLimitRequestRatio": {r: "3" for r in RESOURCES if draw.random() < 0.4}}
        tenant.create("v1", "LimitRange", "containers", spec={"limits": [rule]})
    if draw.random() < 0.4:
        rule = {"type": "Pod", "min": some(draw, 0.5, 3, 4), "max": some(draw, 0.8, 10, 12)}
        tenant.create("v1", "LimitRange", "pods", spec={"limits": [rule]})
    if draw.random() < 0.6:
        side = draw.choice(["", "requests.", "limits."])
        hard = {side + r: amount for r, amount in some(draw, 0.8, 10, 14, 40).items()}
        used = {key: quantity(key.rpartition(".")[2], draw.choice([0, 4])) for key in hard}
        tenant.quota("compute", hard, used, scopes=draw.choice(SCOPES))
    elif draw.random() < 0.5:
        tenant.quota("count", {"pods": "0"}, scopes=["NotBestEffort"])
    return defaults


def cases(site, seed):
    draw = random.Random(seed)
    tenant = Tenant(site.api, allowQosChange=draw.random() < 0.3)
    defaults = restrict(draw, tenant)
    found = []
    for number in range(WORKLOADS):
        spec = {"containers": [container("app", sizes(draw))], "initContainers": []}
        if draw.random() < 0.4:
            role = draw.choice([{}, {"restartPolicy": "Always"}])
            spec["initContainers"].append(container("first", sizes(draw), **role))
        planned = []
        for each in (*spec["initContainers"], *spec["containers"]):
            own = each["resources"]
            template = {s: defaults.get(s, {}) | own.get(s, {}) for s in ("requests", "limits")}
            start = draw.choice([None, 0.4, 0.9])
            planned.append(figures(each["name"], template, wild(draw, template), start))
        workload = tenant.automate(tenant.controller("StatefulSet", f"w{number}", spec), *planned)
        for when in ("never", "before", "after"):
            sidecar = json.dumps(container("mesh", sizes(draw)))
            more = {"labels": {"inject": when}, "annotations": {"inject": sidecar}}
            found.append((tenant, workload, more))
    return found


def outcome(case):
    tenant, workload, more = case
    try:
        unsized = tenant.pod(workload, owned=False, **more)
    except ApiError as error:
        assert error.status in (403, 422)
        return "refused anyway"
    pod = tenant.pod(workload, **more)
    classes = unsized["status"]["qosClass"], pod["status"]["qosClass"]
    allowed = {"BestEffort", "Guaranteed"} if tenant.settings["allowQosChange"] else {"BestEffort"}
    assert classes[0] == classes[1] or classes[0] in allowed
    was_noted = SIZED_ANNOTATION in pod["metadata"]["annotations"]
    assert was_noted == (pod["spec"] != unsized["spec"])
    return "sized" if was_noted else "left"


def catch_up(site):
    """A watch keeps its order, so the webhook knows all once it knows the last of each kind."""
    tenant = Tenant(site.api)
    workload = tenant.sized_workload()
    tenant.create(
        "v1", "LimitRange", "a", spec={"limits": [{"type": "Pod", "min": {"cpu": "0.2"}}]}
    )
    tenant.quota("a", {"requests.memory": "300Mi"})
    eventually(lambda: tenant.size(workload), TEMPLATE)


def test_no_pod_is_refused_or_changes_its_class_for_being_sized(site, injectors):
    with ThreadPoolExecutor(4) as threads:
        made = list(threads.map(lambda seed: cases(site, seed), range(NAMESPACES)))
        catch_up(site)
        outcomes = Counter(threads.map(outcome, (case for each in made for case in each)))
    assert min(outcomes[each] for each in ("sized", "left", "refused anyway")) >= 15, outcomes
