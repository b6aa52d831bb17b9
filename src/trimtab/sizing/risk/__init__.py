"""This package is the default strategy: it estimates the least request that holds at a risk.

The risk is the share of the time (CPU) or of the days (memory) in which usage may exceed the
request, and the horizon is how long the request must hold. estimator.py, and then forecast.py for
steps 3 to 7, take each resource through these steps. docs/risk.md describes them for users.

1. series.py reduces the history to one value every five minutes, and corrects for throttling.
2. shifts.py rescales older history if a rollout changed the level of usage.
3. shifts.py also drops the history from before any other lasting level shift.
4. base_forecasts.py makes simple forecasts, mostly quantiles, and features of the series.
5. blend.py weights those forecasts by the features, and adds a safety margin.
6. calibration.py corrects the result by the margin that the container's own past needed.
7. forecast.py applies a ceiling, and floors such as what most days needed or a trend (growth.py).
8. estimator.py caps the result at 1.5 times the peak, and raises it to the mean usage.
9. explanation.py writes the `estimate` note, which says what decided the figure.

A scan or a backtest gives estimator.py several Profiles at once, and each step runs for all of them
before the next. That is only for speed: no Profile affects another's estimate.

Times are in five-minute slots wherever HOUR and DAY come from history.py, and steps 3 to 7 work
on logarithms of usage. `q` is the quantiles to compute, from 0 to 1, as in NumPy.
"""
