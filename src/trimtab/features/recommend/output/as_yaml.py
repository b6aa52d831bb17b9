"""`-o yaml`, and the YAML writer of the other formats.

It hands events straight to libyaml: `yaml.dump` builds a tree of nodes in Python first, which
takes seconds on a large fleet.
"""

from trimtab.base.output.as_yaml import dump
from trimtab.features.recommend.model.report import Report
from trimtab.features.recommend.output.as_json import as_data


def render(report: Report) -> str:
    return dump(as_data(report))
