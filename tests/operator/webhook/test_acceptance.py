"""Checks that any pod that the API server would accept unsized is also accepted sized."""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchmarks.fleet.api import ApiError
from tests.operator.webhook.support import TEMPLATE, Team, container, eventually, figures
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
    qos = draw.choice(["none", "guaranteed", "any", "any", "any"])
    if qos == "guaranteed":
        return dict.fromkeys(("requests", "limits"), some(draw, 1, 2, 4))
    requests = some(draw, 1, 2, 3, 4)
    return {} if qos == "none" else {"requests": requests, "limits": some(draw, 0.95, 4, 6)}


def outdated_sizes(draw, template):
    """Draws sizes that ignore the namespace's rules, as if published before those changed."""
    limits = template.get("limits", {}) | some(draw, 0.6, 3, 8, 8, 10)
    requests = template.get("requests", {}) | some(draw, 0.8, 1, 1, 3, 4, 7)
    return {"requests": limits | requests, "limits": limits}


def restrict(draw, team):
    """Adds random LimitRanges and quotas, and returns the containers' defaults."""
    defaults = {}
    if draw.random() < 0.4:
        most = some(draw, 1, 6, 8)
        defaults = {"requests": some(draw, 1, 3), "limits": most}
        rule = {"type": "Container", "min": some(draw, 0.5, 2), "max": most, "default": most}
        rule |= {"defaultRequest": defaults["requests"]}
        rule |= {"maxLimitRequestRatio": {r: "3" for r in RESOURCES if draw.random() < 0.4}}
        team.create("v1", "LimitRange", "containers", spec={"limits": [rule]})
    if draw.random() < 0.4:
        rule = {"type": "Pod", "min": some(draw, 0.5, 3, 4), "max": some(draw, 0.8, 10, 12)}
        team.create("v1", "LimitRange", "pods", spec={"limits": [rule]})
    if draw.random() < 0.6:
        side = draw.choice(["", "requests.", "limits."])
        hard = {side + r: amount for r, amount in some(draw, 0.8, 10, 14, 40).items()}
        used = {key: quantity(key.rpartition(".")[2], draw.choice([0, 4])) for key in hard}
        team.quota("compute", hard, used, scopes=draw.choice(SCOPES))
    elif draw.random() < 0.5:
        team.quota("count", {"pods": "0"}, scopes=["NotBestEffort"])
    return defaults


def cases(env, seed):
    draw = random.Random(seed)
    team = Team(env.api, allowQosChange=draw.random() < 0.3)
    defaults = restrict(draw, team)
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
            planned.append(figures(each["name"], template, outdated_sizes(draw, template), start))
        workload = team.automate(team.controller("StatefulSet", f"w{number}", spec), *planned)
        for when in ("never", "before", "after"):
            sidecar = json.dumps(container("mesh", sizes(draw)))
            more = {"labels": {"inject": when}, "annotations": {"inject": sidecar}}
            found.append((team, workload, more))
    return found


def outcome(case):
    team, workload, more = case
    try:
        unsized = team.pod(workload, owned=False, **more)
    except ApiError as error:
        assert error.status in (403, 422)
        return "refused anyway"
    pod = team.pod(workload, **more)
    classes = unsized["status"]["qosClass"], pod["status"]["qosClass"]
    allowed = {"BestEffort", "Guaranteed"} if team.settings["allowQosChange"] else {"BestEffort"}
    assert classes[0] == classes[1] or classes[0] in allowed
    was_noted = SIZED_ANNOTATION in pod["metadata"]["annotations"]
    assert was_noted == (pod["spec"] != unsized["spec"])
    return "sized" if was_noted else "unchanged"


def catch_up(env):
    """Waits until the webhook has seen a last object of each kind, and so all the earlier ones."""
    team = Team(env.api)
    workload = team.sized_workload()
    team.create("v1", "LimitRange", "a", spec={"limits": [{"type": "Pod", "min": {"cpu": "0.2"}}]})
    team.quota("a", {"requests.memory": "300Mi"})
    eventually(lambda: team.size(workload), TEMPLATE)


def test_no_pod_is_refused_or_changes_its_class_for_being_sized(env, injectors):
    with ThreadPoolExecutor(4) as threads:
        made = list(threads.map(lambda seed: cases(env, seed), range(NAMESPACES)))
        catch_up(env)
        outcomes = Counter(threads.map(outcome, (case for each in made for case in each)))
    assert min(outcomes[each] for each in ("sized", "unchanged", "refused anyway")) >= 15, outcomes
