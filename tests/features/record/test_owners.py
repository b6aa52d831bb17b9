import asyncio
import threading

import msgspec

from tests.usage.live import fake
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import Access
from trimtab.k8s.wire import convert
from trimtab.k8s.wire.schema import Pod
from trimtab.usage.live.pods import OwnerReader

JOBS = "/apis/batch/v1/namespaces/shop/jobs"


def owned(name, kind, owner):
    reference = {"kind": kind, "name": owner, "controller": True}
    return {"metadata": {"namespace": "shop", "name": name, "ownerReferences": [reference]}}


def owners_by_round(api, *rounds):
    """Each round has one pod for each of the Jobs that it names."""

    async def read():
        async with Client(Access("fake", api.url)) as client:
            reader, found = OwnerReader(client), []
            for jobs in rounds:
                pods = [convert.pod(msgspec.convert(owned("pod", "Job", job), Pod)) for job in jobs]
                rows = await reader.owner_rows(pods)
                last = {job: job for job in jobs} | {e.child.name: e.parent.name for e in rows}
                found.append([last[job] for job in jobs])
                reader.next_round()
            return found

    return asyncio.run(read())


def test_a_job_is_traced_to_its_cronjob_but_not_to_a_deployment():
    with fake.serving() as api:
        api.replies[f"{JOBS}/run"] = owned("run", "CronJob", "nightly")
        api.replies[f"{JOBS}/migration"] = owned("migration", "Deployment", "web")
        api.replies[f"{JOBS}/barred"] = 403
        assert owners_by_round(api, ["run", "migration", "barred"]) == [["nightly", "", "barred"]]


def test_an_owner_is_asked_for_once_and_forgotten_when_its_pods_are_gone():
    with fake.serving() as api:
        api.replies[f"{JOBS}/run"] = owned("run", "CronJob", "nightly")
        owners_by_round(api, ["run", "run"], ["run"], ["run"], [], ["run"])
        assert len(api.asked) == 2


def test_new_owners_are_asked_for_side_by_side():
    jobs, all_asked = ["a", "b", "c"], threading.Barrier(3, timeout=10)

    def reply():
        all_asked.wait()
        return owned("run", "CronJob", "nightly")

    with fake.serving() as api:
        api.replies |= {f"{JOBS}/{job}": reply for job in jobs}
        assert owners_by_round(api, jobs * 2) == [["nightly"] * 6]
        assert len(api.asked) == 3
