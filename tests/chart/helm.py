"""Real Helm on the chart, with values as a dict."""

import json

import yaml

from tests.chart.image import PROJECT, REPOSITORY, TAG
from tests.lab.kubelab.common import run
from tests.support.servers import require_program

CHART = PROJECT / "charts" / "trimtab"
RELEASE, NAMESPACE = "trimtab", "trimtab-system"
IMAGE_VALUES = {"image": {"repository": REPOSITORY, "tag": TAG}}


def merged(*layers):
    result = {}
    for key, value in (pair for layer in layers for pair in layer.items()):
        both = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both else value
    return result


def helm(command, *words, values=None):
    argv = [require_program("helm"), *command.split(), RELEASE, f"--namespace={NAMESPACE}", *words]
    if values is None:
        return run(*argv)
    return run(*argv, CHART, "--values=-", stdin=json.dumps(merged(IMAGE_VALUES, values)))


def container_of(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


def render(values, *words):
    return [each for each in yaml.safe_load_all(helm("template", *words, values=values)) if each]
