"""Provides what every HTML page shares: templates, inlined styles and scripts, and their policy."""

import base64
import functools
import hashlib
from collections.abc import Sequence
from importlib.resources import files

import jinja2

from trimtab.base.output.text import count, name, printable
from trimtab.base.resources import RESOURCES, label
from trimtab.base.times import format_duration


def templates(*packages: str) -> jinja2.Environment:
    """Returns new templates that escape every value, from these packages and then from this one."""
    loaders = [jinja2.PackageLoader(package) for package in (*packages, __package__)]
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        name=name,
        printable=printable,
        counted=count,
        label=label,
        duration=format_duration,
        sentence=lambda text: text[:1].upper() + text[1:],
    )
    environment.globals.update(RESOURCES=RESOURCES)
    return environment


def inlined(
    styles: Sequence[str], scripts: Sequence[str], libraries: Sequence[str] = ()
) -> dict[str, str]:
    """Returns base.html's style and script, and a Content-Security-Policy that allows no others.

    `styles` and `scripts` are names in static/. `libraries` are digests of scripts that load later.
    """
    style, script = "\n".join(map(_static, styles)), "\n".join(map(_static, scripts))
    # Plotly adds its rules to an empty style element.
    policy = (
        f"default-src 'none'; script-src {' '.join([digest(script.encode()), *libraries])}; "
        f"style-src {digest(style.encode())} {digest(b'')}; base-uri 'none'; form-action 'none'"
    )
    return {"style": style, "script": script, "policy": policy}


def digest(source: bytes) -> str:
    """Returns the hash by which a Content-Security-Policy allows an inline script or style."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source).digest()).decode()}'"


@functools.cache
def _static(file: str) -> str:
    return (files(__package__) / "static" / file).read_text(encoding="utf-8")
