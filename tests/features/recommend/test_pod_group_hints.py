"""The report says how to group pods without a controller, and how to include deleted ones."""

from tests.cluster.snapshot.objects import Space, said


def test_many_bare_pods_with_one_label_get_hints(api_server, prometheus_with):
    space = Space(api_server)
    for number in range(10):
        space.pod(f"runner-{number}", labels={"task": "ci", "run": str(number)})
    space.uses("runner-0", 0.1, 100)
    url = prometheus_with(space.series).url

    def hint(**options):
        return said(space.recommend(url, **options), "job-groups")

    assert hint().endswith("They share: task.")
    assert "--metric-labels-allowlist=pods=[task]" in hint(group_jobs_by="task")
    assert "has the label tsak" in hint(group_jobs_by="tsak")
