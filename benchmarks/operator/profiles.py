"""Stores a full-size Profile for every container of a cluster, as a refresh would have.

A few hundred synthetic histories go through the real reducer, and are then dealt out. Each
container still gets its own copy on disk, and is loaded and sized by itself.
"""

import argparse
from collections.abc import Iterator
from itertools import cycle, pairwise
from pathlib import Path

import numpy as np

from trimtab.base.resources import MI
from trimtab.base.series import Floats, Ints, Rates, Readings
from trimtab.base.tasks import run
from trimtab.base.times import DAY, HOUR, MINUTE, SECOND, Span
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.snapshot.reader import read_snapshot
from trimtab.features.recommend.options import RecommendOptions
from trimtab.features.recommend.workflow.history import SETTLING, whole_hours
from trimtab.features.recommend.workflow.request import read_request
from trimtab.features.recommend.workflow.scan import now
from trimtab.k8s.attribution import Attribution, OwnerLink
from trimtab.k8s.snapshot import Namespace, Snapshot
from trimtab.k8s.workloads import Owner
from trimtab.operator.sizing.sources import ChosenBackend, choice_name, save_choice
from trimtab.usage.cache.database import Cache, Cached, identity_of
from trimtab.usage.profile import Profile
from trimtab.usage.profiling.history import History, PodPresence
from trimtab.usage.profiling.reduce import reduce_usage
from trimtab.usage.samples import ContainerKey, PodUsage
from trimtab.usage.sources.prometheus.settings import read_backend_settings

PODS = 10
SCRAPE = 30 * SECOND
DISTINCT = 200

Revisions = list[Span]
SyntheticHistory = tuple[Profile, Revisions]


def write_profiles(
    snapshot: Snapshot, cache_dir: Path, prometheus: str, distinct: int = DISTINCT
) -> None:
    """Fills the cache of an operator with this --cache-dir and --prometheus, and no --history."""
    values = RecommendOptions({"prometheus": prometheus})
    window = read_request(values).window(now())
    histories = cycle([synthetic_history(seed, window) for seed in range(distinct)])
    choice = ChosenBackend(prometheus, identity_of("benchmark", snapshot.uid))
    cache = Cache(cache_dir, choice.identity)
    settled = whole_hours(Span(window.start, window.end - SETTLING))
    for namespace in snapshot.namespaces:
        cache.save(namespace.name, Cached(settled, _history(namespace, histories), window))
        if cache.problem:
            raise SystemExit(cache.problem)
    save_choice(cache_dir, choice_name(snapshot.uid, read_backend_settings(values), None), choice)


def synthetic_history(seed: int, window: Span) -> SyntheticHistory:
    """Makes the Profile of ten pods, which up to five rollouts replace."""
    random = np.random.default_rng(seed)
    times = np.arange(window.start + SCRAPE, window.end - SCRAPE, SCRAPE)
    cores, memory = _demand(random, times)
    noise = random.uniform(0.05, 0.35)
    rollouts = random.choice(len(times) - 2, random.integers(6), replace=False) + 1
    pods, revisions = [], []
    for revision, (first, stop) in enumerate(pairwise((0, *sorted(rollouts), len(times)))):
        own, count = times[first:stop], stop - first
        revisions.append(Span(int(own[0]), int(own[-1]) + 1))
        for number in range(PODS):
            rates = cores[first:stop] * random.lognormal(random.normal(0, 0.08), noise, count)
            rates[: 4 if revision else 0] *= 3  # start-up
            used = memory[first:stop] * random.normal(random.uniform(0.9, 1), 0.01, count)
            scraped = own + number * SECOND
            usage = Rates(scraped, rates, np.full(count, SCRAPE)), Readings(scraped, used.round())
            starts = (int(own[0]) - SCRAPE,) if revision else ()
            pods.append(PodUsage(f"{revision}-{number}", *usage, str(revision), starts=starts))
    return reduce_usage(pods, window), revisions


def _demand(random: np.random.Generator, times: Ints) -> tuple[Floats, Floats]:
    """Draws cores and bytes from a mix of a daily cycle, weekends, growth, drift and bursts."""
    days = (times - times[0]) / DAY

    def maybe(chance: float, most: float) -> float:
        return random.uniform(0, most) * (random.random() < chance)

    def varying(step: int, draws: Floats) -> Floats:
        return np.asarray(np.interp(days, np.arange(len(draws)) * step / DAY, draws))

    hours = int(days[-1] * 24) + 2
    shape = 1 + maybe(0.6, 0.7) * np.sin(2 * np.pi * (days + random.random()))
    shape *= 1 - maybe(0.3, 0.6) * (days % 7 >= 5)
    shape *= 1 + maybe(0.15, 0.1) * days
    shape *= varying(HOUR, random.lognormal(0, 0.1, hours))
    bursts = 1 + maybe(0.3, 5) * varying(
        5 * MINUTE, (random.random(hours * 12) < 0.01).astype(float)
    )
    cores, memory = random.lognormal(-2, 1), random.lognormal(5.7, 0.8) * MI
    return cores * shape * bursts, memory * (0.8 + 0.2 * shape)


def _history(namespace: Namespace, histories: Iterator[SyntheticHistory]) -> History:
    profiles, pods, links = {}, {}, set()
    for workload in namespace.workloads:
        live = next((pod.owner.name for pod in workload.pods if pod.owner), workload.name)
        for container in workload.spec.containers:
            profile, stays = next(histories)
            names = [*(f"{workload.name}-7c9d4f5b{n}" for n in range(len(stays) - 1)), live]
            memory = dict(zip(names, profile.memory.values(), strict=True))
            profiles[ContainerKey(workload.key, container.name)] = profile._replace(memory=memory)
            for name, stay in zip(names, stays, strict=True):
                replica_set = Owner("ReplicaSet", name)
                links.add(OwnerLink(replica_set, workload.key))
                for pod in (f"{name}-x2x4{number}" for number in range(PODS)):
                    pods[pod] = PodPresence((stay,), Attribution(workload.key, name))
                    links.add(OwnerLink(Owner("Pod", pod), replica_set))
    return History(profiles, pods, frozenset(links))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kubeconfig", type=Path, required=True)
    parser.add_argument("--cache-dir", type=Path, required=True)
    parser.add_argument("--prometheus", required=True, help="the URL that the operator will get")
    args = parser.parse_args()

    async def read() -> Snapshot:
        async with Client(load_access(args.kubeconfig, None)) as client:
            return await read_snapshot(client, (), None)

    write_profiles(run(read()), args.cache_dir, args.prometheus)


if __name__ == "__main__":
    main()
