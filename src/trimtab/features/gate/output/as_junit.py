"""`-o junit`: a test case for each limit, and an error for each thing that was not measured."""

from xml.etree import ElementTree

from trimtab.base.output.text import printable
from trimtab.features.gate.model import GateSummary
from trimtab.features.gate.output import wording

_COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(summary: GateSummary) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="trimtab gate")

    def case(group: str, name: str, outcome: str | None, message: str) -> None:
        attributes = {"classname": printable(f"trimtab.{group}"), "name": printable(name)}
        element = ElementTree.SubElement(suite, "testcase", attributes)
        details = {"message": printable(message)} if outcome else {}
        ElementTree.SubElement(element, outcome or "system-out", details).text = printable(message)

    for each in summary.comparisons:
        used, limit = (wording.amount(each.resource, figure) for figure in (each.used, each.limit))
        case(
            f"{each.against}.{each.namespace}".rstrip("."),
            f"{each.name} {each.resource}",
            "failure" if each.violation else None,
            each.violation or f"p99 is {used} of {limit}",
        )
    for number, gap in enumerate(summary.gaps, 1):
        outcome = "skipped" if summary.verdict == "passed" else "error"
        case("measurement", f"{gap.code} {number}", outcome, gap.message)
    if status := summary.command_status:
        case("command", "status", "failure", f"the command failed with status {status}")
    notes = "\n".join(printable(note.message) for note in summary.notes)
    if not summary.comparisons and not summary.gaps:
        case("measurement", "limits", "skipped", notes)
    suite.set("tests", str(len(suite)))
    for attribute, tag in _COUNTED.items():
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    suite.set("time", str(wording.seconds(summary)))
    if notes:
        ElementTree.SubElement(suite, "system-out").text = notes
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
