"""Runs `pressure` from the command line, either once or, with --watch, until it is stopped."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from trimtab.base.errors import InputError, SourceError
from trimtab.base.notes import Note, some_of
from trimtab.base.tasks import run, stop_event, ticks
from trimtab.base.times import MINUTE, to_datetime
from trimtab.cluster.client.api import Client
from trimtab.cluster.client.kubeconfig import load_access
from trimtab.cluster.guard.model import Rules
from trimtab.features.pressure import settings
from trimtab.features.pressure.model import DiskEviction, Pressure
from trimtab.features.pressure.options import PressureOptions
from trimtab.features.pressure.output.metrics import PressureMetrics
from trimtab.features.pressure.workflow.controller import PressureController, lift_surely
from trimtab.usage.live.sampler import Sampler, Sampling

Say = Callable[[str], None]
Show = Callable[[Pressure], bool]

_MAX_WAIT = 5 * MINUTE  # a single run waits this long after its last eviction


def pressure(options: PressureOptions, show: Show, say: Say) -> Pressure | None:
    """Runs once and returns the result. With --watch, it runs until stopped and returns None."""
    rules, apply = Rules.of(options), options.apply
    settings.read_node_settings(options)  # wrong settings are refused before connecting
    for warning in settings.missing_percent_warnings(options):
        say(warning)
    period = options.refresh
    most_tainted, names = settings.max_tainted_share(options), settings.node_names(options)
    sampling = Sampling.of(options)
    access = load_access(options.kubeconfig, options.context)

    async def work() -> Pressure | None:
        async with Client(access) as client, Sampler(client, sampling) as sampler:
            relief = PressureController(sampler, rules, most_tainted, names, watching=options.watch)
            if not options.watch:
                show(result := await _once(relief, options, period, say, apply))
                return result
            with _metrics(options, say) as metrics:
                try:
                    async for result in _rounds(relief, options, period, sampler.now, apply):
                        metrics.observe(result)
                        if not show(result):
                            break
                finally:
                    if relief.tended:
                        await lift_surely(lambda: relief.lift(relief.tended), say)
            return None

    return run(work())


async def _once(
    relief: PressureController, options: PressureOptions, period: int, say: Say, apply: bool
) -> Pressure:
    """Runs rounds until no planned eviction is still waiting for fresh figures."""
    evictions: list[DiskEviction] = []
    last_eviction = 0
    async for tick in ticks(period):
        result = await relief.round(settings.read_node_settings(options), apply=apply)
        sent = [each for each in result.evictions if each.was_sent]
        last_eviction = tick if sent else last_eviction
        if not relief.unfinished:
            break
        waiting = some_of(sorted(relief.unfinished))
        if (tick - last_eviction) * period > _MAX_WAIT:
            note = Note("gave-up", f"Gave up waiting on {waiting}; run it again, or use --watch.")
            result = replace(result, complete=False, notes=(*result.notes, note))
            break
        evictions += sent
        for each in sent:
            say(f"evicted {each.namespace}/{each.pod} from {each.node}")
        if tick == last_eviction:
            say(f"waiting for fresh figures from {waiting}")
    return replace(result, evictions=(*evictions, *result.evictions))


async def _rounds(
    relief: PressureController,
    options: PressureOptions,
    period: int,
    now: Callable[[], int],
    apply: bool,
) -> AsyncIterator[Pressure]:
    """Yields each round's result until a signal. A later round's SourceError is a note."""
    settings_for = settings.read_node_settings(options)
    async for tick in ticks(period, stop_event()):
        notes = []
        try:
            settings_for = settings.read_node_settings(options)
        except InputError as error:  # the edit may have been meant to stop the evictions
            message = f"Nothing is tainted or evicted until this is fixed: {error}."
            notes.append(Note("bad-configuration", message))
        try:
            result = await relief.round(settings_for, apply=apply and not notes)
        except SourceError as error:
            if not tick:
                raise
            result = Pressure(time=to_datetime(now()), applied=False, complete=False)
            notes.append(Note("round-failed", f"The round failed: {error}."))
        complete = result.complete and not notes
        yield replace(result, complete=complete, notes=(*result.notes, *notes))


@contextmanager
def _metrics(options: PressureOptions, say: Say) -> Iterator[PressureMetrics]:
    """Serves metrics. If the default address is in use, it only warns, so two watches can run."""
    metrics = PressureMetrics()
    with ExitStack() as stack:
        try:
            if where := options.metrics_address:
                say(f"serving metrics at {stack.enter_context(metrics.served(*where))}")
        except (OSError, UnicodeError) as error:
            problem = f"cannot serve metrics ({error}); give another --metrics-address, or off"
            if "metrics_address" in options.given:
                raise InputError(problem) from None
            say(problem)
        yield metrics
