"""Small charts, and the Argo CD Applications that deploy them."""

import textwrap

from tests.features.apply.gitops.folders import container, deployment

VALUES = "values/shop.yaml"


def sized_by(expression, name="app", more=""):
    return container(f"{more}resources: {{{{ toJson ({expression}) }}}}\n", name)


API = deployment(sized_by(".Values.resources"))


def chart(*templates, defaults="", at="chart", more=""):
    name = at.rpartition("/")[2]
    return {
        f"{at}/Chart.yaml": f"apiVersion: v2\nname: {name}\nversion: 1.0.0\n{more}",
        f"{at}/values.yaml": defaults,
        **{f"{at}/templates/{number}.yaml": text for number, text in enumerate(templates)},
    }


def application(*files, name="shop", helm="", cluster="prod-eu"):
    return f"""\
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: {name}
spec:
  destination: {{name: {cluster}, namespace: shop}}
  source:
    repoURL: https://git.example.com/shop.git
    path: chart
    helm:
      valueFiles: [{", ".join(f"../{each}" for each in files)}]
""" + textwrap.indent(helm, " " * 6)


def release(*templates, values="", defaults="", more=""):
    return chart(*templates, defaults=defaults, more=more) | {
        VALUES: values,
        "apps/shop.yaml": application(VALUES),
    }


def under(key, text):
    return f"{key}:\n{textwrap.indent(text, '  ')}"
