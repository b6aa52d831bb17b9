"""Stand-ins for Google's and Azure's services, written from their docs. Neither can run here.

The stores are answers for a relay in front of a real Prometheus.
"""

import itertools
import json
import re
from dataclasses import replace
from urllib.parse import parse_qs, urlencode

from tests.support.faults import Reply, error

HOUR = 3600
_ROUTES = ("query", "query_range", "series", "label/__name__/values")
_SPELLINGS = itertools.cycle((str.upper, str.lower, str.title))


def azure(request):
    params = parse_qs(request.query)
    matches, query = params.get("match[]", []), request.param("query")
    if request.route not in _ROUTES:
        return Reply(404)
    if request.route == "series":
        if len(matches) > 1 or re.search("[=!]~", matches[0]):
            return error(400, "not supported")
        params["start"] = max(int(request.param("start")), int(request.param("end")) - 12 * HOUR)
    elif request.route.startswith("label/"):
        params = {}
    elif not re.search(r"\w\{", query):
        return error(400, "a query must be scoped to a metric")
    elif any(int(seconds) > 32 * 24 * HOUR for seconds in re.findall(r"\[(\d+)s", query)):
        return error(400, "32 days at most")
    reply = replace(request, query=urlencode(params, doseq=True)).forward()
    return reply.with_fields(data=_respelled(json.loads(reply.body)["data"], next(_SPELLINGS)))


def _respelled(data, spell):
    def labels(own):
        return {k if k == "__name__" else spell(k): spell(v) for k, v in own.items()}

    if isinstance(data, list):
        return [spell(each) if isinstance(each, str) else labels(each) for each in data]
    return data | {"result": [each | {"metric": labels(each["metric"])} for each in data["result"]]}


def google(request):
    params = parse_qs(request.query)
    if request.route not in _ROUTES:
        return Reply(404)
    for name in params.keys() - {"query", "time", "start", "end", "step", "match[]"}:
        return error(400, f'Invalid JSON payload received. Unknown name "{name}"')
    if re.search("__name__[=!]~", "".join(itertools.chain(*params.values()))):
        return error(400, "=~ is an unsupported matchtype for the __name__ label")
    # The docs show only one selector in a request, so the worst is assumed of the others.
    params["match[]"] = params.get("match[]", [])[:1]
    return replace(request, query=urlencode(params, doseq=True)).forward()


class TokenEndpoint:
    """Gives out numbered OAuth tokens, and guards a store that takes those not yet revoked."""

    def __init__(self):
        self.issued, self.revoked, self.lifetime, self.refuses = [], set(), HOUR, False

    def issue(self, request):
        if self.refuses:
            refusal = {"error": "invalid_grant", "error_description": request.body.decode()}
            return Reply(400, json.dumps(refusal).encode(), {"Content-Type": "application/json"})
        self.issued.append(f"made-up-token-{len(self.issued)}")
        token = {"access_token": self.issued[-1], "expires_in": self.lifetime}
        return Reply(200, json.dumps(token).encode(), {"Content-Type": "application/json"})

    def guard(self, request):
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in self.issued or token in self.revoked:
            return error(401, f"{token} is not valid")
        return request.forward()
