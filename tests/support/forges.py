"""Stand-ins for GitHub and GitLab on loopback. No test contacts the real services.

They are written from the two REST APIs' documentation, and share no code with trimtab's clients.
They keep one repository's requests, and do not serve Git. See gitea.py for a real forge.
"""

import contextlib
import json
import re
import subprocess
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from trimtab.features.apply.model.forge import ForgeRepository

REPOSITORY_ID, FORK_ID = 7, 8


@dataclass
class Call:
    method: str
    path: str
    query: dict
    headers: dict
    fields: dict


@dataclass
class Answer:
    status: int
    body: object = None  # JSON, or bytes
    headers: dict = field(default_factory=dict)


class StandIn:
    """Holds what both stand-ins share.

    `requests` has a dict for each request, and `calls` every call that arrived. If `fault` is set,
    it gets each call first. It returns an Answer, "drop" to hang up, "lose" to carry the call out
    and then hang up, or None.
    """

    token = "made-up-token-1234567890"
    read_only_token = "made-up-read-only-token"
    default_branch = "main"
    largest_page = 100

    def __init__(self, url, git_dir):
        self.url, self.git_dir = url, git_dir
        self.api_url = url + self.api_path
        self.link_url = url  # the address that the server believes it has
        self.repository = ForgeRepository(kind=self.kind, api_url=self.api_url, path=self.path)
        self.old_path = None  # redirects to the repository
        self.requests, self.calls, self.fault = [], [], None

    def add(self, branch, state="open", *, base="main", title="A request", body="", fork=None):
        """Adds a request. `fork` is "live" or "deleted" if it comes from a fork."""
        request = {"number": len(self.requests) + 1, "state": state, "title": title, "body": body}
        self.requests.append(request | {"branch": branch, "base": base, "fork": fork, "sha": None})
        return self.requests[-1]

    def decline(self, number):
        self._end(self.requests[number - 1], "closed")

    def merge(self, number):
        """Marks a request as merged, and fast-forwards its base in `git_dir`."""
        request = self.requests[number - 1]
        self._end(request, "merged")
        if self.git_dir:
            self._git("update-ref", f"refs/heads/{request['base']}", request["sha"])

    def fail(self, *faults, method=None):
        """Makes the next calls, or the next with this method, meet these faults in turn."""
        left = list(faults)
        self.fault = lambda call: left.pop(0) if left and method in (None, call.method) else None

    @property
    def writes(self):
        return [call for call in self.calls if call.method != "GET"]

    def _end(self, request, state):
        request.update(sha=self._head(request), state=state)

    def _head(self, request):
        """An open request follows its branch, and any other keeps the commit that it ended on."""
        if request["state"] == "open" and not request["fork"]:
            request["sha"] = self._commit(request["branch"]) or request["sha"]
        return request["sha"] or "0" * 40

    def _commit(self, branch):
        if not self.git_dir:
            return "a" * 40
        return self._git("for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}")

    def _git(self, *words):
        argv = ["git", f"--git-dir={self.git_dir}", *words]
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout.strip()

    def answer(self, call):
        token = call.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in (self.token, self.read_only_token):
            return self.unauthorized
        path = call.path.removeprefix(self.api_path)
        if self.old_path and path == self._route(self.old_path):
            return Answer(301, {}, {"Location": self.link_url + self.api_path + self.route_by_id})
        roots = f"{re.escape(self._route(self.path))}|{self.route_by_id}"
        route = re.fullmatch(rf"(?:{roots})(/{self.noun}(?:/([0-9]+))?)?", path)
        if not route or path == call.path:
            return self.not_found
        if call.method != "GET" and token == self.read_only_token:
            return self.forbidden
        if call.method != "GET" and call.headers.get("Content-Type") != "application/json":
            return Answer(415, {"message": "Unsupported Media Type"})
        if call.method == "GET" and not route[2]:
            return self._page(call) if route[1] else Answer(200, self._details())
        if call.method == "POST" and route[1] and not route[2]:
            return self._create(call.fields)
        if call.method == self.update_method and 0 < int(route[2] or 0) <= len(self.requests):
            return self._update(self.requests[int(route[2]) - 1], call.fields)
        return self.not_found

    def _page(self, call):
        found = [each for each in reversed(self.requests) if self._listed(each, call.query)]
        size = min(int(call.query.get("per_page", self.usual_page)), self.largest_page)
        page = int(call.query.get("page", 1))
        links = {"first": 1} | ({"next": page + 1} if page * size < len(found) else {})
        link = ", ".join(
            f'<{self.link_url}{call.path}?{urlencode(call.query | {"page": to})}>; rel="{name}"'
            for name, to in links.items()
        )
        shown = [self._shown(each) for each in found[(page - 1) * size : page * size]]
        return Answer(200, shown, {"Link": link})

    def _already_open(self, branch, base):
        wanted = {"state": "open", "branch": branch, "base": base, "fork": None}
        return next((each for each in self.requests if wanted.items() <= each.items()), None)


class GitHubStandIn(StandIn):
    """Plays GitHub Enterprise Server, whose API differs from github.com's only in its address."""

    kind, api_path, path = "github", "/api/v3", "shop/deploy"
    noun, update_method, usual_page = "pulls", "PATCH", 30
    route_by_id = f"/repositories/{REPOSITORY_ID}"
    unauthorized = Answer(401, {"message": "Bad credentials"})
    forbidden = Answer(403, {"message": "Resource not accessible by personal access token"})
    not_found = Answer(404, {"message": "Not Found"})

    def _route(self, path):
        return f"/repos/{path}"

    def _details(self):
        return {"id": REPOSITORY_ID, "full_name": self.path, "default_branch": self.default_branch}

    def _label(self, request):
        # An organization may own a fork of its own repository, so the label does not tell.
        return f"{self.path.partition('/')[0]}:{request['branch']}"

    def _listed(self, request, query):
        state = "open" if request["state"] == "open" else "closed"
        head = query.get("head", "")
        wanted = ":" not in head or head == self._label(request)
        return wanted and query.get("state", "open") in ("all", state)

    def _shown(self, request):
        source = {None: {"id": REPOSITORY_ID}, "live": {"id": FORK_ID}}.get(request["fork"])
        head = {"ref": request["branch"], "sha": self._head(request), "repo": source}
        return {
            "id": 1000 + request["number"],
            "number": request["number"],
            "html_url": f"{self.url}/{self.path}/pull/{request['number']}",
            "state": "open" if request["state"] == "open" else "closed",
            "merged_at": "2026-01-05T10:00:00Z" if request["state"] == "merged" else None,
            "title": request["title"],
            "body": request["body"] or None,
            "head": head | {"label": self._label(request)},
            "base": {"ref": request["base"], "repo": {"id": REPOSITORY_ID}},
        }

    def _invalid(self, **cause):
        errors = [{"resource": "PullRequest", "code": "custom"} | cause]
        return Answer(422, {"message": "Validation Failed", "errors": errors})

    def _create(self, fields):
        for name in ("head", "base"):
            if not self._commit(fields[name]):
                return self._invalid(field=name, code="invalid")
        if self._already_open(fields["head"], fields["base"]):
            return self._invalid(message=f"A pull request already exists for {fields['head']}.")
        if len(fields.get("body", "")) > 65_536:
            return self._invalid(message="body is too long (maximum is 65536 characters)")
        text = {"title": fields["title"], "body": fields.get("body", "")}
        return Answer(201, self._shown(self.add(fields["head"], base=fields["base"], **text)))

    def _update(self, request, fields):
        request.update({name: fields[name] for name in ("title", "body") if name in fields})
        if fields.get("state") == "closed":
            self._end(request, "closed")
        return Answer(200, self._shown(request))


class GitLabStandIn(StandIn):
    kind, api_path, path = "gitlab", "/api/v4", "shop/platform/deploy"
    noun, update_method, usual_page = "merge_requests", "PUT", 20
    route_by_id = f"/projects/{REPOSITORY_ID}"
    unauthorized = Answer(401, {"message": "401 Unauthorized"})
    forbidden = Answer(
        403,
        {
            "error": "insufficient_scope",
            "error_description": "The request requires higher privileges than the token has.",
            "scope": "api",
        },
    )
    not_found = Answer(404, {"message": "404 Project Not Found"})

    def _route(self, path):
        return f"/projects/{quote(path, safe='')}"

    def _details(self):
        names = {"path_with_namespace": self.path, "default_branch": self.default_branch}
        return {"id": REPOSITORY_ID, **names}

    def _state(self, request):
        return "opened" if request["state"] == "open" else request["state"]

    def _listed(self, request, query):
        wanted = query.get("source_branch") in (None, request["branch"])
        return wanted and query.get("state", "all") in ("all", self._state(request))

    def _shown(self, request):
        return {
            "id": 1000 + request["number"],
            "iid": request["number"],
            "web_url": f"{self.url}/{self.path}/-/merge_requests/{request['number']}",
            "state": self._state(request),
            "title": request["title"],
            "description": request["body"].rstrip() or None,
            "source_branch": request["branch"],
            "target_branch": request["base"],
            "source_project_id": {None: REPOSITORY_ID, "live": FORK_ID}.get(request["fork"]),
            "target_project_id": REPOSITORY_ID,
            "sha": self._head(request),
        }

    def _create(self, fields):
        branch, base = fields["source_branch"], fields["target_branch"]
        if not self._commit(branch):
            return Answer(400, {"message": {"source_branch": ["does not exist"]}})
        if other := self._already_open(branch, base):
            text = "Another open merge request already exists for this source branch"
            return Answer(409, {"message": [f"{text}: !{other['number']}"]})
        text = {"title": fields["title"], "body": fields.get("description", "")}
        return Answer(201, self._shown(self.add(branch, base=base, **text)))

    def _update(self, request, fields):
        request["title"] = fields.get("title", request["title"])
        request["body"] = fields.get("description", request["body"])
        if fields.get("state_event") == "close":
            self._end(request, "closed")
        return Answer(200, self._shown(request))


class _Handler(BaseHTTPRequestHandler):
    def _handle(self):
        forge, url = self.server.forge, urlsplit(self.path)
        fields = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        call = Call(self.command, url.path, dict(parse_qsl(url.query)), dict(self.headers), fields)
        forge.calls.append(call)
        fault = forge.fault(call) if forge.fault else None
        answer = forge.answer(call) if fault in (None, "lose") else fault
        if fault in ("drop", "lose"):
            return
        body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
        self.send_response_only(answer.status)
        usual = {"Content-Length": len(body), "Date": self.date_time_string()}
        for name, value in (usual | answer.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = _handle


@contextlib.contextmanager
def stand_in(kind, git_dir=None, tls=None):
    """Serves a stand-in. `git_dir` is a bare repository for its branches, `tls` an SSLContext."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:  # A handshake in `accept` would let one stalled client block the shutdown.
            server.socket = tls.wrap_socket(server.socket, True, do_handshake_on_connect=False)
        url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.forge = {"github": GitHubStandIn, "gitlab": GitLabStandIn}[kind](url, git_dir)
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server.forge
        finally:
            server.shutdown()
            thread.join()
