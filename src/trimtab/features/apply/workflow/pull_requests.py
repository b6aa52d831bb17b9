"""Plans the edits of `apply --files` on the remote's base branch, and proposes them on a forge."""

import os
import tempfile
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from msgspec import structs

from trimtab.base.errors import InputError, SourceError
from trimtab.base.tasks import interrupted_by_termination, run
from trimtab.features.apply.logic.forges import forge_repository
from trimtab.features.apply.logic.pull_requests.access import choose_token, is_forge_address
from trimtab.features.apply.logic.pull_requests.decisions import RequestContext, decide
from trimtab.features.apply.logic.pull_requests.records import request_name
from trimtab.features.apply.model.file_plan import FilePlan
from trimtab.features.apply.model.file_settings import FileSettings
from trimtab.features.apply.model.forge import Forge, ForgeRepository, PullRequest
from trimtab.features.apply.model.pull_requests import RequestStep
from trimtab.features.apply.options import ApplyOptions
from trimtab.features.apply.output.pull_requests import request_text
from trimtab.features.apply.workflow.files import plan_files
from trimtab.features.apply.workflow.forges import connect
from trimtab.features.apply.workflow.git import TemporaryClone, UserCheckout
from trimtab.features.recommend.model.report import Report

T = TypeVar("T")


@contextmanager
def pull_requests(options: ApplyOptions, folder: Path) -> Iterator["PullRequestRun"]:
    """Checks the checkout and the token, and removes the temporary clone when the block ends."""
    with interrupted_by_termination(), tempfile.TemporaryDirectory(prefix="trimtab-") as scratch:
        yield PullRequestRun(options, folder, Path(scratch).resolve())


class PullRequestRun:
    """Reads the branches and pull requests of one folder, and carries out the steps for them."""

    def __init__(self, options: ApplyOptions, folder: Path, scratch: Path) -> None:
        self._options = options
        self._checkout = checkout = UserCheckout(folder, options.remote)
        self._folder = folder.resolve().relative_to(checkout.top)
        self._repository = repository = _repository(checkout, options)
        self._token = choose_token(repository, os.environ)

        async def check(forge: Forge) -> tuple[str, int]:
            return await forge.default_branch(), forge.longest_body

        self._default_branch, self.longest_text = self._ask(check)
        self.base = options.base_branch or self._default_branch
        user = "oauth2" if repository.kind == "gitlab" else "x-access-token"
        sign_in = (user, self._token) if is_forge_address(checkout.url, repository) else None
        top = scratch / checkout.top.name
        top.mkdir(exist_ok=True)
        self._clone = TemporaryClone(top, checkout, sign_in)

    def _ask(self, question: Callable[[Forge], Awaitable[T]]) -> T:
        async def connected() -> T:
            async with connect(self._repository, self._token) as forge:
                return await question(forge)

        return run(connected())

    def _histories(self, branches: Sequence[str]) -> list[list[PullRequest]]:
        async def read(forge: Forge) -> list[list[PullRequest]]:
            return [await forge.requests_of(branch) for branch in branches]

        return self._ask(read)

    def steps(self, report: Report, settings: FileSettings, min_change: float) -> list[RequestStep]:
        """Decides what to do with each branch, without changing anything."""
        folder = "/".join(self._folder.parts)
        base = "" if self.base == self._default_branch else self.base
        namespaces = [""]
        if self._options.per_namespace:
            namespaces = sorted({row.namespace for row in report.containers})
        names = [request_name(report, settings.cluster_name, folder, n, base) for n in namespaces]
        branches = [name.branch for name in names]
        # The requests are read first, so that the base branch has all that they show as merged.
        histories = self._histories(branches)
        tips = self._clone.fetch(self.base, branches)
        context = RequestContext(report, self.base, min_change, self._planner(settings))
        return [
            decide(context, name, namespace, history, tips.get(name.branch))
            for name, namespace, history in zip(names, namespaces, histories, strict=True)
        ]

    def _planner(self, settings: FileSettings) -> Callable[[Report], FilePlan]:
        """Returns a function that plans on the base branch's copy of the user's files."""
        top = self._clone.top

        def in_base(path: str | Path) -> str | None:
            if not Path(path).is_relative_to(self._checkout.top):
                return None
            copy = Path(os.path.realpath(top / Path(path).relative_to(self._checkout.top)))
            return copy.as_posix() if copy.exists() and copy.is_relative_to(top) else None

        def required(path: str | Path) -> str:
            if copy := in_base(path):
                return copy
            raise InputError(f"{path} is not on the remote's branch {self.base}; push it first")

        folder = Path(required(self._checkout.top / self._folder))
        settings = structs.replace(
            settings,
            values=tuple(in_base(path) or path for path in settings.values),
            charts=tuple((name, in_base(path) or path) for name, path in settings.charts),
        )

        def plan(report: Report) -> FilePlan:
            planned = plan_files(report, folder, settings)
            for file in planned.files:
                if not Path(file.path).is_relative_to(top):
                    raise InputError(
                        f"{file.path} needs an edit, and is not on the remote's branch "
                        f"{self.base}; push it first"
                    )
            return planned

        return plan

    def check_unchanged(self, steps: Sequence[RequestStep]) -> None:
        """Stops if someone has acted on a request or its branch since the steps were decided."""
        histories = self._histories([step.name.branch for step in steps])
        commits = self._clone.remote_branches()
        for step, history in zip(steps, histories, strict=True):
            before, now = ([(e.number, e.state) for e in h] for h in (step.history, history))
            if before != now or commits.get(step.name.branch) != (step.tip and step.tip.commit):
                raise SourceError(
                    f"the branch {step.name.branch} or its pull request has just changed; "
                    "nothing was pushed, so run this again"
                )

    def carry_out(self, step: RequestStep) -> PullRequest:
        """Pushes the branch and opens or updates its request, or closes the request."""
        (branch, title), request = (step.name.branch, step.name.title), step.request
        if step.action == "close" and request:
            text = request_text(step, "", self.longest_text)
            closed = self._ask(lambda forge: forge.close(request, body=text))
            with suppress(SourceError):  # A branch that stays behind does no harm.
                self._clone.push(branch, "", step.tip)
            return closed
        commit = self._clone.commit(step.plan.files, title)
        body = request_text(step, commit, self.longest_text)
        self._clone.push(branch, commit, step.tip)
        if request:
            return self._ask(lambda forge: forge.update(request, title=request.title, body=body))
        return self._ask(
            lambda forge: forge.open(branch=branch, base=self.base, title=title, body=body)
        )


def _repository(checkout: UserCheckout, options: ApplyOptions) -> ForgeRepository:
    """Finds the forge from the URL that Git pushes to, or a local mirror's before `insteadOf`."""
    is_on_server = ":" in checkout.url and not checkout.url.startswith("file:")
    url = checkout.url if is_on_server else checkout.written_url
    return forge_repository(url, options.forge, options.forge_url)
