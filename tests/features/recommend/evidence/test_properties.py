"""What holds for any weeks: holidays, plateaus, bursts, crash loops, gaps and partial scrapes.

The cache's property is in tests/usage/history. Those of the estimate are in tests/sizing/risk.
"""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from msgspec import structs

from tests.support.builders import NOW, WINDOW, report_of, workload
from trimtab.base.resources import GI, MI, RESOURCES, SIDES, Amounts, Resources
from trimtab.base.series import Rates, Readings
from trimtab.base.times import DAY, HOUR, MINUTE
from trimtab.k8s.workloads import Container, Incident
from trimtab.usage.samples import PodUsage

STEP = 5 * MINUTE
TIMES = np.arange(NOW - 14 * DAY + STEP, NOW + 1, STEP)
DAYS = (TIMES - NOW) / DAY
SEEDS = range(150)


@dataclass(frozen=True)
class Weeks:
    size: Resources
    cpu: np.ndarray
    memory: np.ndarray
    scraped: np.ndarray  # a row for each pod, all of which ran throughout
    looping: np.ndarray
    options: dict

    def row(self):
        web = workload(Container("app", self.size), replicas=len(self.scraped))
        hours = np.unique(TIMES[self.looping] // HOUR * HOUR).tolist()
        state = {
            "running": ("app",),
            "started": WINDOW.start - DAY,
            "unhealthy": "is in CrashLoopBackOff" * bool(self.looping[-1]),
        }
        pods = [structs.replace(pod, **state) for pod in web.pods]
        loops = tuple(Incident(time, "web-0", "app", "crash-loop", "crashed") for time in hours)
        pods[0] = structs.replace(pods[0], incidents=loops)
        usage = [
            PodUsage(
                pod.name,
                Rates(TIMES[seen], self.cpu[seen], np.full(seen.sum(), STEP)),
                Readings(TIMES[seen], self.memory[seen]),
            )
            for pod, seen in zip(pods, self.scraped, strict=True)
            if seen.any()
        ]
        web = structs.replace(web, pods=tuple(pods))
        return report_of([web], {"web/app": usage}, **self.options).containers[0]

    def without_some_history(self, random):
        scraped = self.scraped.copy()
        for _ in range(1 + (random.random() < 0.3)):
            lost = random.choice(
                [
                    -random.uniform(0, 10) > DAYS,
                    stretch(random, 9),
                    stretch(random, 2),
                    random.uniform(0.1, 0.7) > DAYS % 1,
                    random.uniform(1, 5) > DAYS % 7,
                ]
            )
            scraped[random.integers(len(scraped)) if random.random() < 0.3 else ..., lost] = False
        return replace(self, scraped=scraped)


def stretch(random, longest):
    end = 1 if random.random() < 0.3 else -random.uniform(0, 10)
    return (min(end, 0) - random.uniform(0.1, longest) < DAYS) & (end > DAYS)


def weeks(random):
    def sometimes(share, mask):
        return mask & (random.random() < share)

    load = 1 + random.uniform(0, 3) * np.sin(np.pi * DAYS) ** 4
    load[sometimes(0.5, (DAYS + random.integers(7)) % 7 < 2)] *= 0.3
    load[sometimes(0.3, stretch(random, 5))] *= 0.1
    load[sometimes(0.3, random.random(len(DAYS)) < 0.02)] *= 10
    cpu = load * random.lognormal(-2.5, 1) * random.lognormal(0, 0.1, len(DAYS))
    filling = np.clip((DAYS + random.uniform(2, 20)) / random.uniform(1, 6), 0.2, 1)
    memory = np.floor(filling * load**0.1 * random.lognormal(6, 0.7) * MI)
    looping = sometimes(0.2, stretch(random, 10))
    cpu[looping], memory[looping] = 0.01, 20 * MI
    requests = Amounts(random.integers(50, 4000) / 1000, int(random.integers(64, 8192)) * MI)
    if random.random() < 0.3:  # about what it uses, so that its limits bind
        requests = Amounts(round(np.median(cpu), 3), int(np.median(memory) / MI + 1) * MI)
    roomy = Amounts(2 * requests.cpu, requests.memory + GI)
    limits = [Amounts(), roomy, requests][random.integers(3)]
    cpu = np.minimum(cpu, limits.cpu or np.inf)
    memory = np.minimum(memory, 0.97 * (limits.memory or np.inf))
    options = {"limits": "fit"} if random.random() < 0.3 else {}
    scraped = np.ones((random.integers(1, 4), len(DAYS)), bool)
    return Weeks(Resources(requests, limits), cpu, memory, scraped, looping, options)


def share_kept(row):
    """The least share of any request or limit that the advice leaves."""
    pairs = ((row.current[s][r], row.recommended[s][r]) for s in SIDES for r in RESOURCES)
    return min(new / old for old, new in pairs if old)


@pytest.mark.parametrize("seed", SEEDS)
def test_removing_history_never_makes_a_cut_deeper_than_the_rule_allows(seed):
    random = np.random.default_rng(seed)
    less = weeks(random).without_some_history(random)
    useful = less.scraped.all(axis=0) & ~less.looping
    newest = TIMES[less.scraped.any(axis=0)].max(initial=0)
    unseen = any(TIMES[each].max(initial=0) < newest - HOUR for each in less.scraped)
    brief = less.scraped.any(axis=0).sum() * STEP < 21 * HOUR
    kept = share_kept(less.row())
    if unseen or brief or less.looping[-1] or newest < NOW - DAY - HOUR:
        assert kept >= 1
    elif len(np.unique(TIMES[useful] // HOUR % 168)) < 0.9 * 168:
        assert kept >= 0.5


def test_the_generated_weeks_allow_cuts_of_every_depth():
    kept = []
    for seed in SEEDS:
        random = np.random.default_rng(seed)
        kept.append(share_kept(weeks(random).without_some_history(random).row()))
    counts, _ = np.histogram(kept, [0, 0.5, 1, np.inf])
    assert min(counts) >= 5


@pytest.mark.parametrize("seed", SEEDS)
def test_applying_the_advice_and_asking_again_changes_nothing(seed):
    random = np.random.default_rng(seed)
    first = weeks(random)
    first = first.without_some_history(random) if seed % 2 else first
    again = replace(first, size=first.row().recommended).row()
    assert again.recommended == again.current
