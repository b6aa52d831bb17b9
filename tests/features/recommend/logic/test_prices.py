"""Money has one currency and one headline, and a price list prices each node."""

import json
import re

import pytest
from msgspec import structs

import trimtab
from tests.cli.conftest import run  # noqa: F401
from tests.features.recommend.logic.clusters import nodes, row_of, running, scan, uses
from tests.support.builders import codes, message, node
from trimtab.base.resources import Amounts
from trimtab.features.recommend.logic.merging import ReportPart, merge
from trimtab.features.recommend.logic.savings.prices import ClusterPrices
from trimtab.features.recommend.readers.price_list import MAX_BYTES, read_price_list

TYPE, REGION = "node.kubernetes.io/instance-type", "topology.kubernetes.io/region"
M5 = {TYPE: "m5.xlarge", REGION: "us-east-1"}
SPOT = M5 | {"karpenter.sh/capacity-type": "spot"}
FLAT = {"cpu_price": "0.03", "memory_price": "0.004"}
# The columns are skypilot-catalog's, and the prices are made up.
CATALOG = """\
InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,GpuInfo,Price,SpotPrice,Region,AvailabilityZone
m5.xlarge,,,4.0,16.0,,0.24,0.05,us-east-1,use1-az1
m5.xlarge,,,4.0,16.0,,0.24,0.07,us-east-1,use1-az2
m5.xlarge,,,4.0,16.0,,0.3,,eu-west-1,euw1-az1
g5.xlarge,A10G,1.0,4.0,16.0,"{'Gpus': [{'Name': 'A10G', 'Count': 1}]}",1.2,0.0,us-east-1,use1-az1
,T4,1,,,T4,0.35,0.1,us-east-1,use1-az1
"""


@pytest.fixture
def write(tmp_path):
    def write(text, name="prices.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def hourly(path, labels):
    cluster = [node("4 16Gi", "n", labels=labels)]
    return ClusterPrices(cluster, Amounts(), read_price_list(path)).nodes.hourly.get("n")


def shrunk(cluster, *workloads, **options):
    """Scans workloads whose pods request 3 cores and need next to none."""
    workloads = workloads or [running("3 1Gi")]
    usage = {each.name: [uses("100m 500Mi")] * len(each.pods) for each in workloads}
    return scan(cluster, workloads, usage, resource="cpu", min_history="1d", **options)


def cores_saved(row):
    return (row.current.requests.cpu - row.recommended.requests.cpu) * row.replicas


@pytest.mark.parametrize(
    ("labels", "price"),
    [
        (M5, 0.24),
        (M5 | {REGION: "eu-west-1"}, 0.3),
        (SPOT, 0.06),
        (SPOT | {"topology.k8s.aws/zone-id": "use1-az2"}, 0.07),
        (M5 | {"eks.amazonaws.com/capacityType": "SPOT"}, 0.06),
        (M5 | {"eks.amazonaws.com/capacityType": "ON_DEMAND"}, 0.24),
        (M5 | {"cloud.google.com/gke-spot": "true"}, 0.06),
        (M5 | {"kubernetes.azure.com/scalesetpriority": "spot"}, 0.06),
        (M5 | {"karpenter.sh/capacity-type": "reserved"}, 0.24),
        ({TYPE: "g5.xlarge"}, 1.2),
        ({TYPE: "m5.xlarge"}, None),
        (M5 | {REGION: "ap-south-1"}, None),
        (SPOT | {REGION: "eu-west-1"}, None),
        (SPOT | {TYPE: "g5.xlarge"}, None),
        ({}, None),
    ],
)
def test_a_node_is_matched_by_its_labels(write, labels, price):
    assert hourly(write(CATALOG), labels) == pytest.approx(price)


@pytest.mark.parametrize(
    ("text", "currency"),
    [
        ("instance_type,capacity_type,price\nm5.xlarge,on-demand,2\nm5.xlarge,spot,1.125", None),
        ("\ufeffPrices\n\nInstance type;Price;Spot price\r\nM5.xlarge;2,00 €;1,125 €\r\n", "EUR"),
        ("Machine type,Price (USD/month),Spot price per hour\nm5.xlarge,1460,1.125\n", "USD"),
        ('InstanceType,Price,SpotPrice\nm5.xlarge,"1,460.00/month",1.125\n', None),
        ("InstanceType;Monthly price;SpotPrice\nm5.xlarge;1.460,00;1,125\n", None),
        ("InstanceType,Price,SpotPrice,Currency\nm5.xlarge,$2,$1.125,CAD\n,,,\n", "CAD"),
    ],
)
def test_a_list_is_read_as_people_write_it(write, text, currency):
    path = write(text)
    assert (hourly(path, M5), hourly(path, SPOT)) == (2, 1.125)
    assert read_price_list(path).currency == currency


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("InstanceType,Price per year\nm5.xlarge,1\n", "needs the columns"),
        ("InstanceType,Price\nm5.xlarge,-1\n", "line 2: '-1' is not a price"),
        ('InstanceType,Price\nm5.xlarge,"1,234"\n', "read two ways"),
        ("InstanceType,Price\nm5.xlarge,$1\nc5.large,1 €\n", "line 3 .* is in EUR"),
        ("InstanceType,Price\nm5.xlarge,1\nm5.xlarge,2\n", "lines 2 and 3 give different"),
        ("InstanceType,CapacityType,Price\nm5.xlarge,cheap,1\n", "'cheap' is unknown"),
        ("InstanceType,Price\nm5.xlarge,\n", "no row with both"),
        pytest.param("InstanceType,Price\n" + "\n" * MAX_BYTES, "over 16 MiB", id="large"),
    ],
)
def test_a_wrong_or_ambiguous_list_is_refused(write, text, cause):
    with pytest.raises(trimtab.InputError, match=cause):
        hourly(write(text), M5)


def test_a_freed_node_is_worth_its_listed_price(write):
    savings = shrunk(nodes(labels=M5), price_list=write(CATALOG), **FLAT).savings
    assert savings.nodes.freed > 0
    assert savings.headline == savings.nodes.monthly
    assert savings.headline == pytest.approx(savings.nodes.freed * 0.24 * 730)


def test_requests_are_priced_by_the_nodes_that_their_pods_run_on(write):
    gpu = {"labels": M5 | {TYPE: "g5.xlarge"}, "other_allocatable": {"nvidia.com/gpu": 1}}
    cluster = [
        *nodes(2, labels=M5),
        *nodes(1, prefix="s", labels=SPOT),
        *nodes(1, prefix="g", **gpu),
    ]
    places = {"web": ["n0"], "mixed": ["n1", "s0"], "model": ["g0"]}
    workloads = [running("3 1Gi", len(on), name=name, on=on) for name, on in places.items()]
    report = shrunk(cluster, *workloads, price_list=write(CATALOG))
    # A node of 4 cores and 16 GiB costs as much as 6 cores. The GPU's part is not saved.
    for name, price in {"web": 0.04, "mixed": 0.025, "model": 0.04}.items():
        row = row_of(report, name)
        assert row.share.monthly == pytest.approx(cores_saved(row) * price * 730)
    total = sum(row.share.monthly for row in report.containers)
    assert report.savings.monthly == pytest.approx(total, abs=0.01)


def test_an_unlisted_node_takes_the_flat_prices_or_is_unknown_and_named(write):
    cluster = [*nodes(7, labels=M5), node("4 16Gi", "n7", labels=M5 | {TYPE: "x9.odd"})]
    unknown = shrunk(cluster, price_list=write(CATALOG)).savings
    assert (unknown.monthly, unknown.nodes.monthly, unknown.headline) == (None, None, None)
    assert "on-demand x9.odd in us-east-1 (n7)" in message(unknown, "unpriced-nodes")

    report = shrunk(cluster, price_list=write(CATALOG), **FLAT)
    savings, cores = report.savings, cores_saved(row_of(report, "web"))
    assert "unlisted-nodes" in codes(savings)
    assert savings.monthly == pytest.approx(cores * (7 * 0.04 + 0.03) / 8 * 730, abs=0.01)
    freed = (savings.nodes.freed - 1) * 0.24 + 4 * 0.03 + 16 * 0.004
    assert savings.nodes.monthly == pytest.approx(freed * 730)


def test_merged_shards_give_the_money_of_one_scan(write):
    cluster = [*nodes(4, labels=M5), *nodes(4, prefix="s", labels=SPOT)]
    workloads = [
        running("3 1Gi", 1, name=f"w{n}", namespace=f"team-{n}", on=[each.name])
        for n, each in enumerate(cluster)
    ]
    given = {"price_list": write(CATALOG), "currency": "usd"}
    whole = shrunk(cluster, *workloads, **given)
    parts = [
        ReportPart(f"{n}", shrunk(cluster, *workloads, shard=f"{n}/2", **given)) for n in (0, 1)
    ]
    assert whole.savings.headline > 0
    assert merge(parts).savings == whole.savings

    given["price_list"] = write(CATALOG.replace("0.24", "0.25"), "other.csv")
    other = ReportPart("1", shrunk(cluster, *workloads, shard="1/2", **given))
    with pytest.raises(trimtab.InputError, match="--price-list"):
        merge([parts[0], other])


def test_clusters_are_added_only_in_one_currency():
    def part(name, **options):
        report = shrunk(nodes(), **FLAT, **options)
        cluster = structs.replace(report.cluster, name=name)
        return ReportPart(f"{name}.json", structs.replace(report, cluster=cluster))

    first = part("a", currency="EUR")
    both = merge([first, part("b", currency="€")]).savings
    assert (both.currency, both.headline) == ("EUR", 2 * first.report.savings.headline)
    assert merge([first, part("b")]).savings.currency is None
    with pytest.raises(trimtab.InputError, match=r"a\.json is in EUR but b of b\.json is in USD"):
        merge([first, part("b", currency="USD")])


@pytest.mark.parametrize(
    ("given", "currency"),
    [
        ({}, None),
        ({"cpu_price": "$0.03"}, "$"),
        ({"cpu_price": "0,03 €"}, "EUR"),
        ({"cpu_price": "$0.03", "currency": "cad"}, "CAD"),
    ],
)
def test_the_currency_is_given_or_taken_from_the_prices(given, currency):
    report = shrunk(nodes(), **FLAT | given)
    assert json.loads(trimtab.render(report, "json"))["savings"]["currency"] == currency


@pytest.mark.parametrize("flags", [("--memory-price", "0,004 €"), ("--currency", "GBP")])
def test_two_currencies_are_refused(run, flags):  # noqa: F811
    done = run("recommend", "--demo", "--cpu-price", "$0.03", *flags, MEMORY_PRICE="0.004")
    assert "one currency" in done.refusal


@pytest.mark.parametrize("output", ["table", "markdown"])
@pytest.mark.parametrize("has_every_pod", [True, False])
def test_one_amount_is_shown_with_what_it_assumes(output, has_every_pod):
    report = shrunk(nodes(), has_every_pod=has_every_pod, currency="EUR", **FLAT)
    savings, text = report.savings, " ".join(trimtab.render(report, output).split())
    assert savings.headline == (savings.nodes.monthly if has_every_pod else savings.monthly)
    assert re.findall(r"\S+ \S+ a month (?:less|more)", text) == [
        f"{savings.headline:,.0f} EUR a month less"
    ]
    assert savings.assumes in text
