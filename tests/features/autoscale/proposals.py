"""Runs `advise` on built workloads and generated demand, and applies what it proposes."""

import numpy as np
from msgspec import structs

from tests.support.builders import Seen, settings, surroundings
from trimtab.base.times import DAY, MINUTE
from trimtab.features.autoscale.logic import advice
from trimtab.features.recommend.logic.namespaces import ExaminedWorkload
from trimtab.features.recommend.logic.workloads import plan_workload
from trimtab.k8s.pods import with_resources
from trimtab.sizing.hpa.metrics import HpaFlags
from trimtab.usage.profile import SLOT, SlotTotals

SETTINGS = advice.TuningSettings(0.01, MINUTE, HpaFlags())


def loads(cores, pods=4, hottest=1):
    """`hottest` is the busiest pod's usage over the mean."""
    cores, pods = np.array(cores), np.full(len(cores), pods)
    observed = np.full(len(cores), SLOT)
    return SlotTotals(np.arange(len(cores)), cores, pods, observed, hottest * cores / pods)


def daily(days, noise, seed=1):
    steps = np.arange(days * DAY // SLOT)
    wave = 3 + 2 * np.sin(2 * np.pi * steps * SLOT / DAY)
    return wave * np.random.default_rng(seed).lognormal(0, noise, len(steps))


def advise(web, used, pdbs=(), tuning=SETTINGS, *, around=None, seen=None, **options):
    """`options` are those of `recommend`, and `around` is the workload's `surroundings`."""
    findings = [(seen or Seen("1 1Gi")).findings(web, each) for each in web.spec.containers]
    sizing = settings(**options).for_workload(web)
    examined = ExaminedWorkload(web, findings, used, sizing, around or surroundings(web))
    rows = plan_workload(web, findings, surroundings(web), sizing).rows
    return advice.advise(examined, rows, pdbs, tuning)


def said(tuning, code=None):
    return " ".join(note.message for note in tuning.notes if code in (None, note.code))


def cost(replay):
    """At OpenCost's default prices."""
    return replay.core_hours * 0.031611 + replay.memory_byte_hours / 2**30 * 0.004237


def applied(web, tuning):
    """The workload once the proposal has been rolled out."""
    new, (autoscaler,) = tuning.proposed, web.autoscalers
    spec = with_resources(web.spec, [row.recommended for row in tuning.containers])
    metric = structs.replace(
        autoscaler.metrics[0], goal="AverageValue", target=round(new.target * 1000)
    )
    autoscaler = structs.replace(
        autoscaler, metrics=(metric,), min_replicas=new.min_replicas, max_replicas=new.max_replicas
    )
    pods = tuple(structs.replace(pod, spec=spec) for pod in web.pods)
    return structs.replace(web, spec=spec, pods=pods, autoscalers=(autoscaler,))
