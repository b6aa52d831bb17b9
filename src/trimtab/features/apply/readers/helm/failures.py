"""Says why Helm failed without quoting its errors, which can hold secret values."""

import re
from collections.abc import Mapping

# Each cause is keyed by a phrase in Helm's error. The first that is found counts.
_RENDER_CAUSES = {
    "specifications of the schema": "the values do not meet the chart's values.schema.json",
    "chart requires kubeVersion": "the chart does not support this version of Kubernetes",
    "library charts are not installable": "it is a library chart",
    "failed to parse /dev/fd": "the values are not a valid YAML mapping",
    "nested reference name": "a template includes itself without end",
    "YAML parse error": "a template's output is not valid YAML",
    "execution error at": "the chart refuses the values",
    "nil pointer evaluating": "a template reads a value that is not set",
    "parse error": "a template is not valid",
    "error calling tpl": "a template in the values is not valid",
    "release name": "the release's name is not valid",
    "Chart.yaml": "its Chart.yaml is not valid",
    "chart.metadata": "its Chart.yaml is not valid",
}
_FETCH_CAUSES = {
    r"\b40[13]\b|unauthorized|denied": "the repository asks for credentials",
    r"\b404\b|not found|no chart|matching": "the repository does not have it",
    r"x509|tls:|HTTPS client": "the repository's TLS could not be verified",
    r"dial tcp|timeout|proxyconnect": "the repository could not be reached",
}
_PLACE = re.compile(r"/(templates/[\w./-]{1,200})(:\d{1,6})?")
_EXPRESSION = re.compile(r"at <(\.[\w.]{1,200})>:\s+nil pointer")
_REFUSAL = re.compile(r"execution error at \([^)\n]{1,300}\):\s+([^\n]{1,300})")


def why_not_rendered(errors: str, files: Mapping[str, bytes]) -> str:
    """Describes an error of `helm template`. It quotes only text from the chart's own templates."""
    cause = next((c for phrase, c in _RENDER_CAUSES.items() if phrase in errors), "helm failed")
    templates = {path: text for path, text in files.items() if "/templates/" in f"/{path}"}
    if (place := _PLACE.search(errors)) and any(path.endswith(place[1]) for path in templates):
        cause += f" at {place[1]}{place[2] or ''}"
    if found := _REFUSAL.search(errors) or _EXPRESSION.search(errors):
        quote = found[1].strip()
        if quote.isprintable() and any(quote.encode() in text for text in templates.values()):
            cause += f" ({quote})"
    return f"{cause}; run `helm template` with the release's values to see the whole error"


def why_not_fetched(errors: str) -> str:
    """Describes an error of `helm pull`, which can quote a server's answer or a signed URL."""
    causes = (cause for signs, cause in _FETCH_CAUSES.items() if re.search(signs, errors))
    return next(causes, "`helm pull` failed")
