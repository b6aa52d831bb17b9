"""Describes a report's savings in plain sentences, which each format escapes and lays out."""

from trimtab.base.output.text import count, printable
from trimtab.base.resources import GI
from trimtab.features.recommend.logic.savings.headline import with_headline
from trimtab.features.recommend.model.report import NodeSavings, Report, Savings


def sentences(report: Report) -> list[str]:
    """Returns the headline saving, if there are prices, and then the sentences of `details`."""
    amount = headline(report)
    return [*([f"Estimated bill: {amount}."] if amount else []), *details(report)]


def headline(report: Report) -> str | None:
    """Returns the one saving to quote, such as "$1,234 a month less", or None if it is unknown."""
    savings = with_headline(report.savings)  # a saved report may have none
    if savings.headline is None or savings.requests.cpu is None:
        return None
    return a_month(savings.headline, savings.currency)


def details(report: Report) -> list[str]:
    """Says what the headline assumes, and how many requests and nodes are saved, with no money."""
    savings = with_headline(report.savings)
    if savings.requests.cpu is None or savings.requests.memory is None:
        return []
    lines = [savings.assumes] if savings.assumes else []
    lines.append(requests_sentence(Savings(requests=savings.requests)))
    if savings.nodes:
        lines.append(_nodes(savings.nodes))
    if savings.nodes and savings.nodes.monthly is not None and report.groups:
        lines.append(
            "Each group's worth is the price of the requests that it saves. That is another "
            "measure of the same saving, so do not add it to the estimated bill."
        )
    return lines + [printable(note.message) for note in savings.notes]


def a_month(amount: float, currency: str | None) -> str:
    """Formats a monthly saving as "$12.50 a month less", or as "more" if it is negative."""
    return f"{money(amount, currency)} a month {'less' if amount >= 0 else 'more'}"


def money(amount: float, currency: str | None = None, *, signed: bool = False) -> str:
    """Formats money as $1,234, 12.50 EUR or, with no currency, 12.50. `signed` keeps a minus."""
    text = f"{abs(amount):,.0f}" if abs(amount) >= 100 else f"{abs(amount):.2f}"
    if currency:
        text = f"{text} {currency}" if currency.isalpha() else f"{currency}{text}"
    return "-" * (signed and round(amount, 2) < 0) + printable(text)


def requests_sentence(savings: Savings) -> str:
    """Says how far requests fall or rise, and what that is worth if there are prices."""
    cores, gib = savings.requests.cpu or 0, (savings.requests.memory or 0) / GI
    moves = [
        ("fall" if amount > 0 else "rise", f"{max(abs(amount), 0.01):,.2f} {unit}")
        for amount, unit in ((cores, "cores"), (gib, "GiB"))
        if amount
    ]
    if not moves:
        text = "Requests stay the same in total"
    elif moves[0][0] == moves[-1][0]:
        text = f"Requests {moves[0][0]} by {' and '.join(size for _, size in moves)}"
    else:
        text = "Requests " + " and ".join(f"{verb} by {size}" for verb, size in moves)
    if savings.monthly is None or not (moves or savings.monthly):
        return f"{text}."
    price = f"{a_month(savings.monthly, savings.currency)} in reserved capacity."
    if not moves:
        text = f"{text} now. Counting the pods that run at other times"
    return f"{text}: {price}"


def _nodes(nodes: NodeSavings) -> str:
    packed = f"the pods pack onto {nodes.current:,} of {nodes.total:,} now"
    if nodes.current > nodes.total:
        packed = f"there are {nodes.total:,}, and the pods need {nodes.current:,} now"
    if nodes.freed > 0:
        outcome = f"{count(nodes.freed, 'node')} could go"
    elif nodes.freed < 0:
        outcome = f"{count(-nodes.freed, 'more node')} needed"
    else:
        outcome = "No fewer nodes"
    return f"{outcome}: {packed}, and {nodes.recommended:,} after."
