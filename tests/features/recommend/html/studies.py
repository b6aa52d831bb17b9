"""Studies to render."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from trimtab.features.recommend.model.study import Chart, RowKey


def multiplied(study, size):
    """`size` rows like the study's, each with a name and with noise of its own in its charts."""
    noise = np.random.default_rng(0)
    originals = study.report.containers
    rows, details = [], {}
    for index in range(size):
        copy, position = divmod(index, len(originals))
        original = originals[position]
        name = f"{original.workload}-{copy}"
        target = original.target and structs.replace(original.target, name=name)
        rows.append(structs.replace(original, workload=name, target=target))
        detail = study.details[RowKey.of(original)]
        charts = {}
        for resource, chart in detail.charts.items():
            factors = noise.lognormal(0, 0.1, len(chart.peak))
            charts[resource] = Chart(chart.usual * factors, chart.peak * factors)
        details[RowKey.of(rows[-1])] = replace(detail, charts=charts)
    report = structs.replace(study.report, containers=tuple(rows))
    return replace(study, report=report, details=details)
