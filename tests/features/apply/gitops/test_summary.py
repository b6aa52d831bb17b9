"""The diff, and the summary as a pull request would show it."""

import difflib
import json

import yaml
from markdown_it import MarkdownIt

from tests.features.apply.gitops.folders import NOW, container, conversion, deployment, hpa
from tests.features.apply.gitops.test_kustomize import BASE, STAGING, overlay
from tests.features.recommend.output.samples import report, row
from trimtab.base.notes import Note
from trimtab.features.apply.model.file_plan import FilePlan
from trimtab.features.apply.output.file_changes import diff, summary
from trimtab.features.recommend.model.report import Cluster


def summarised(folder, *rows, **fields):
    return summary(report(*rows, **fields), folder.plan(*rows, **fields))


def test_it_gives_the_changes_their_evidence_and_all_that_stayed(folder):
    folder.write({f"{name}.yaml": deployment(name=name) for name in ("api", "web", "cart")})
    text = summarised(
        folder.write({"hpa.yaml": hpa()}),
        row(then="250m 256Mi - 2Gi", conversions=(conversion(),), notes={"peak": "It peaked."}),
        row("web", "2 1Gi"),
        row("cart", "2 2Gi", "1 1Gi"),
        row("search"),
        row("db", target=None, notes={"change-at": "Change it in Postgres/db."}),
        notes=(Note("duplicate-series", "Some series were scraped twice."),),
    )
    for part in (
        "Changes 1 workload in 2 files; 1 already as recommended; 1 left; 1 not in the folder; "
        "1 to change elsewhere. Based on 14d of usage",
        "requests change by -2.25 cores and -2.25 GiB",
        "| `shop/api/app` | 1 → 250m | 1Gi → 256Mi | memory - → 2Gi | `api.yaml`, `hpa.yaml` |",
        "HPA api's CPU target from 60% to the equal AverageValue, 600m per pod",
        "| `shop/api/app` | oversized | 200m | 600m | 260Mi | 0 | 98% |",
        "  - It peaked.",
        "**Note:** Some series were scraped twice.",
        "### Left as they are\n\n- `Deployment shop/web`: The CPU request of app is 1 at",
        "Not in the folder</summary>\n\n- `Deployment shop/search`",
        "Postgres/db.\n  - `app`: CPU request 1 → 250m, memory request 1Gi → 300Mi",
        "Already as recommended</summary>\n\n`Deployment shop/cart`",
    ):
        assert part in text


def test_no_total_is_given_where_the_old_requests_are_unknown(folder):
    folder.write({"api.yaml": deployment()})
    text = summarised(folder, row(now="- -"), cluster=Cluster(source="file", name="usage.csv"))
    assert "? → 250m" in text
    assert "requests change by" not in text


def test_a_suggested_patch_can_be_copied_from_the_page(folder):
    folder.write(BASE | STAGING | overlay())
    tokens = MarkdownIt().parse(summarised(folder, row()))
    fences = [token.content for token in tokens if token.type == "fence"]
    assert fences == [folder.plan(row()).outcomes[0].suggestion]


def test_users_text_stays_text(folder):
    odd = "<img src=x> [a](b) `c` | @team \x1b[2J"
    folder.write({f"{odd}.yaml": deployment()})
    rows = row(notes={"peak": odd}), row(odd)
    text = summarised(folder, *rows, cluster=Cluster(source="prometheus", name=odd))
    page = MarkdownIt().enable("table").render(text)
    assert not any(each in page for each in ("<img", "<a ", "\x1b"))
    assert "\x1b" not in diff(folder.plan(*rows))


def test_the_diff_of_many_workloads_has_the_lines_and_places_that_difflib_finds(folder):
    sizes = [(NOW, "1 1Gi"), ("", "- -"), (NOW + "  limits:\n    cpu: 2\n", "1 1Gi 2 -")] * 2
    texts = (deployment(container(text), name=f"w{n}") for n, (text, _) in enumerate(sizes))
    folder.write({"all.yaml": "---\n".join(texts).replace("\n", "\r\n").rstrip()})
    plan = folder.plan(*(row(f"w{n}", now, "250m 300Mi") for n, (_, now) in enumerate(sizes)))
    (file,) = plan.files
    whole = difflib.unified_diff(file.before.splitlines(), file.after.splitlines(), lineterm="")
    ours, theirs = ([e for e in lines if e[0] != " "] for lines in (diff(plan).splitlines(), whole))
    assert ours[2:] == theirs[2:] and len(ours) > 30


def test_the_diff_hides_the_rest_of_a_line_that_holds_a_whole_container(folder):
    text = deployment(container("env: [{name: PASSWORD, value: hunter2}]\n" + NOW))
    folder.write({"api.json": json.dumps(yaml.safe_load(text))})
    assert diff(folder.plan(row())).splitlines()[3:] == [
        '-… "cpu": "1000m" … "memory": "1Gi" …',
        '+… "cpu": "250m" … "memory": "300Mi" …',
    ]


def test_the_diff_hides_the_values_of_its_neighbours(folder):
    env = "env:\n- name: PASSWORD\n  value: hunter2\n"
    folder.write({"api.yaml": deployment(container(env + NOW + "args: [--token=hunter2]\n"))})
    assert diff(folder.plan(row())).splitlines() == [
        "--- a/api.yaml",
        "+++ b/api.yaml",
        "@@ -13,6 +13,6 @@",
        "           …",
        "         resources:",
        "           requests:",
        "-            cpu: 1000m",
        "-            memory: 1Gi",
        "+            cpu: 250m",
        "+            memory: 300Mi",
        "         …",
    ]


def test_the_notes_of_the_plan_are_shown():
    plan = FilePlan((), (), notes=("Another version of the chart was rendered.",))
    assert "**Note:** Another version of the chart was rendered." in summary(report(), plan)
