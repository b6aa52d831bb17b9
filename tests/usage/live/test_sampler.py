import asyncio
import ssl
import threading
import time

import pytest
import trustme

from tests.usage.live import fake
from tests.usage.live.fake import measured, summary, summary_path
from trimtab.base.errors import InputError
from trimtab.base.tasks import ticks
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.credentials import BearerToken
from trimtab.cluster.client.kubeconfig import Access
from trimtab.cluster.client.tls import Tls
from trimtab.usage.live.model import ContainerSample, Disk, Kubelet, NodeSample, PodSample, Reading
from trimtab.usage.live.sampler import Sampler, Sampling
from trimtab.usage.live.summary import YoungRates


def one_round(access, kubelets, **sampling):
    async def read():
        async with Client(access) as client, Sampler(client, Sampling(**sampling)) as sampler:
            return await sampler.summaries(kubelets, disks=True)

    return asyncio.run(read())


def by_proxy(api, replies, **sampling):
    api.replies |= {summary_path(name): reply for name, reply in replies.items()}
    return one_round(Access("fake", api.url), list(map(Kubelet, replies)), **sampling)


class _VirtualLoop(asyncio.SelectorEventLoop):
    """Its clock jumps to the next timer instead of waiting for it."""

    def __init__(self):
        super().__init__()
        self.now, select = 0.0, self._selector.select

        def jump(seconds):
            self.now += seconds
            return select(0)

        self._selector.select = jump

    def time(self):
        return self.now


def test_ticks_neither_drift_nor_make_up_for_an_overrun_and_stop_at_once():
    async def follow():
        loop, stop, seen = asyncio.get_running_loop(), asyncio.Event(), []
        loop.call_later(64, stop.set)
        work = iter([3, 7, 25, 1, 0])
        async for tick in ticks(10_000, stop):
            seen.append((tick, loop.time()))
            await asyncio.sleep(next(work))
        return seen, loop.time()

    with asyncio.Runner(loop_factory=_VirtualLoop) as runner:
        assert runner.run(follow()) == ([(0, 0), (1, 10), (2, 20), (5, 50), (6, 60)], 64)


def test_each_failing_kubelet_is_named_and_the_others_are_read(api):
    replies = {
        "good": summary("good"),
        "hung": api.hang,
        "down": 503,
        "barred": 403,
        "garbled": {"node": "text"},
        "frozen": summary("frozen", ago=600),
        "mistaken": summary("good"),
    }
    found = by_proxy(api, replies, timeout=1000)
    assert [node.name for node in found.nodes] == ["good"]
    causes = {"hung": "in 1s", "down": "503", "barred": "nodes/proxy", "garbled": "expected JSON"}
    causes |= {"frozen": "are 10m", "mistaken": "the kubelet of good answered"}
    assert found.failures.keys() == causes.keys()
    assert all(cause in found.failures[name] for name, cause in causes.items()), found.failures


def test_requests_are_bounded(api):
    turns, refused = threading.Semaphore(3), []

    def slowly():
        if turns.acquire(blocking=False):
            time.sleep(0.02)
            turns.release()
        else:
            refused.append(True)
        return {"node": {}}

    found = by_proxy(api, {f"n{n}": slowly for n in range(20)}, concurrency=3)
    assert (len(found.nodes), refused) == (20, [])


def test_absent_and_expired_figures_are_unknown(api):
    containers = [
        {"name": "bare"},
        {"name": "no-rate", **measured(), "cpu": {"time": fake.stamp()}},
        {"name": "no-memory", **measured(), "memory": {}},
        {"name": "expired", **measured(ago=600)},
        {"name": "idle", **measured(cores=0), "rootfs": {"usedBytes": 0}},
        {"name": "just-started", **measured(cores=9), "startTime": fake.stamp(2)},
        {"name": "restarted", **measured(cores=2), "startTime": fake.stamp(60)},
        {"name": "restarted", **measured(cores=1), "startTime": fake.stamp(900)},
    ]
    [node] = by_proxy(api, {"n": summary("n", *containers)}).nodes
    found = {each.name: each for each in node.pods[0].containers}
    assert {name: c.usage and (c.usage.cpu, c.usage.memory) for name, c in found.items()} == {
        "bare": None,
        "no-rate": (None, 2**30),
        "no-memory": (0.5, None),
        "expired": None,
        "idle": (0, 2**30),
        "just-started": (None, 2**30),
        "restarted": (2, 2**30),
    }
    assert (found["idle"].rootfs, found["bare"].rootfs) == (Disk(used_bytes=0), None)
    assert node.image_fs is None


def test_a_young_containers_rate_comes_from_its_counter_and_is_then_forgotten():
    rates = YoungRates()

    def read(started, time, seconds):
        container = ContainerSample("c", Reading(time * 1000, 9, 1, seconds), started * 1000)
        node = NodeSample("n", pods=(PodSample("shop", "p", (container,)),))
        usage = rates.corrected(node, time * 1000).pods[0].containers[0].usage
        return usage.cpu, usage.cpu_seconds, usage.memory

    assert read(0, 2, 1) == (None, None, 1)
    assert read(0, 10, 2) == (0.2, 2, 1)
    assert read(0, 12, 4) == (0.3, 4, 1)
    assert read(0, 22, 14) == (1, 14, 1)  # a burst is not thinned by the time before it
    assert read(25, 28, 1) == (None, None, 1)  # a restart
    assert read(25, 35, 2) == (0.2, 2, 1)
    assert (read(25, 55, 3), len(rates)) == ((9, 3, 1), 2)
    assert (read(25, 600, 4), len(rates)) == ((9, 4, 1), 0)


def test_the_kubelet_port_goes_into_the_proxy_path(api):
    api.replies[summary_path("n:10255")] = summary("n")
    assert one_round(Access("fake", api.url), [Kubelet("n")], kubelet_port=10255).nodes


@pytest.fixture
def kubelet(tmp_path):
    """With a certificate that the cluster's CA did not sign, as kubeadm leaves them."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with fake.serving(tls) as server:
        server.replies["/stats/summary"] = summary("n")
        yield server


def directly(api, kubelet, tls=None, **sampling):
    tls = tls or Tls(ca_data=trustme.CA().cert_pem.bytes(), server_name="kubernetes")
    access = Access("in-cluster", api.url, tls=tls, authorizer=BearerToken("made-up"))
    return one_round(access, [Kubelet("n", "", {}, "127.0.0.1", kubelet.server_port)], **sampling)


@pytest.mark.parametrize("tls", [None, Tls(insecure=True)], ids=["other CA", "lax kubeconfig"])
def test_an_unverified_kubelet_never_sees_the_token(api, kubelet, tls):
    assert "--kubelet-ca-file" in directly(api, kubelet, tls).failures["n"]
    assert kubelet.asked == []


def test_a_kubelet_is_trusted_by_its_own_ca_or_on_request(api, kubelet, tmp_path):
    assert directly(api, kubelet, kubelet_ca_file=tmp_path / "ca.pem").nodes
    assert directly(api, kubelet, kubelet_insecure_tls=True).nodes
    assert (kubelet.credentials, api.asked) == (["Bearer made-up"] * 2, [])


def test_only_the_automatic_route_falls_back_on_the_proxy(api, kubelet):
    api.replies[summary_path("n")] = summary("n")
    assert directly(api, kubelet).nodes
    assert directly(api, kubelet, route="direct").failures


def test_impersonation_is_not_dropped_on_the_way_to_a_kubelet(api):
    access = Access("fake", api.url, impersonation=(("Impersonate-User", "viewer"),))
    with pytest.raises(InputError, match="--kubelet-route proxy"):
        one_round(access, [], route="direct")
