"""A recording keeps enough of a bare pod to group it after it is deleted."""

from tests.cluster.snapshot.objects import Space, container
from trimtab.base.tasks import run
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.k8s.attribution import Ownership
from trimtab.k8s.workloads import Owner
from trimtab.usage.live.pods import OwnerReader, pod_pages
from trimtab.usage.sources.recording.conversion import links_of


def test_deleted_pods_join_the_group_with_their_label_and_containers(api_server):
    then, now, labels = Space(api_server), Space(api_server), {"task": "ci"}
    then.pod("old", labels=labels)
    then.pod("dind", None, container(), container("docker"), labels=labels)
    then.pod("static", labels=labels, annotations={"kubernetes.io/config.mirror": "hash"})
    now.pod("new", labels=labels)

    async def record():
        async with Client(load_access(api_server.kubeconfig, None)) as client:
            pods = [pod async for page in pod_pages(client, [then.name]) for pod in page]
            return await OwnerReader(client).owner_rows(pods)

    (namespace,) = now.snapshot(job_label="task").namespaces
    ownership = Ownership(namespace, links_of(run(record()), "task"))
    found = [ownership.of(pod).workload for pod in ("old", "dind", "static")]
    assert found == [Owner("Pod", "task=ci"), None, None]
