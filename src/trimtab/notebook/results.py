"""Lists the types of result that the Python API loads, renders and turns into Arrow tables."""

from trimtab.base.errors import InputError
from trimtab.features.autoscale.model import AutoscaleReport, TuneReport
from trimtab.features.diff.model import Diff
from trimtab.features.gate.model import GateSummary
from trimtab.features.recommend.model.report import Report
from trimtab.features.recommend.model.study import Backtest
from trimtab.notebook.model import UsageSeries

SavedResult = Report | Backtest | Diff | TuneReport | AutoscaleReport | GateSummary
Result = SavedResult | UsageSeries


def check_result(result: object) -> None:
    if not isinstance(result, Result):
        raise InputError(
            f"a {type(result).__name__} is not one of trimtab's results; give a whole result, such "
            "as that of trimtab.recommend() or trimtab.load(path)"
        )
