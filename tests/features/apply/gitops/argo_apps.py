"""Argo CD's objects as text."""

import textwrap

URL = "https://git.example.com/shop/deploy.git"
HERE = "server: https://kubernetes.default.svc"


def application(name, path="base", to=None, more="", url=URL):
    return f"""\
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: {name}
spec:
  destination:
    {to or f"name: {name}"}
    namespace: shop
  source:
    repoURL: {url}
    path: {path}
""" + textwrap.indent(more, "    ")


def application_set(generator, path, to="server: '{{server}}'", more="", spec=""):
    template = application("'shop-{{name}}'", path, to, more).split("\n", 2)[2]
    return (
        "apiVersion: argoproj.io/v1alpha1\nkind: ApplicationSet\nmetadata: {name: shop}\n"
        f"spec:\n{textwrap.indent(spec, '  ')}  generators:\n  - {generator}\n  template:\n"
        + textwrap.indent(template, "    ")
    )
