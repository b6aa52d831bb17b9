"""What makes the page one file: inlined assets, and the policy that allows only them."""

import base64
import functools
import gzip
import hashlib
from importlib.resources import files
from typing import NamedTuple

_SCRIPTS = ("unpack.js", "chart.js", "detail.js", "table.js", "theme.js")


class Library(NamedTuple):
    packed: str
    digest: str


def pack(data: bytes) -> str:
    """As text that the browser skips over until unpack.js asks for it."""
    return base64.b64encode(gzip.compress(data, compresslevel=6, mtime=0)).decode()


def style() -> str:
    return _static("page.css", "table.css", "detail.css", "print.css")


def script() -> str:
    return _static(*_SCRIPTS)


@functools.cache
def chart_library() -> Library:
    source = (files("plotly") / "package_data" / "plotly.min.js").read_bytes()
    return Library(pack(source), _digest(source))


def policy(library: Library | None) -> str:
    """No request, and no script or style but the page's own."""
    scripts = [_digest(script().encode()), *([library.digest] if library else [])]
    # Plotly adds its rules to an empty element. Its style for maps, which we lack, is refused.
    styles = [_digest(style().encode()), _digest(b"")]
    return (
        f"default-src 'none'; script-src {' '.join(scripts)}; style-src {' '.join(styles)}; "
        "base-uri 'none'; form-action 'none'"
    )


def _static(*names: str) -> str:
    folder = files(__package__) / "static"
    return "\n".join((folder / name).read_text(encoding="utf-8") for name in names)


def _digest(source: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source).digest()).decode()}'"
