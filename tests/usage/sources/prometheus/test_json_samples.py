"""The compiled reader of samples agrees with a JSON parser."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.base.times import Span
from trimtab.usage.sources.prometheus import replies
from trimtab.usage.sources.prometheus.series import BadReplyError

VALUES = st.floats().map(repr) | st.decimals(0, 10**9, places=6).map(str)
SPECIAL = st.sampled_from(["NaN", "+Inf", "-Inf", "0", "1e-07"])


def decoded(pairs, few):
    result = [{"metric": {}, "values": pairs}]
    body = json.dumps({"status": "success", "data": {"result": result}}, separators=(",", ":"))
    (piece,) = replies.pieces(body.encode(), Span(0, 2**62), few=few)
    return piece.decode()


@given(st.dictionaries(st.integers(0, 4 * 10**12), VALUES | SPECIAL, max_size=6), st.booleans())
def test_finite_samples_are_kept_exactly(samples, few):
    ordered = sorted(samples.items())
    times, values = decoded([[time / 1000, text] for time, text in ordered], few)
    finite = {time: float(text) for time, text in ordered if math.isfinite(float(text))}
    assert times.tolist() == list(finite)
    assert values.tolist() == pytest.approx(list(finite.values()), rel=1e-15, abs=0)


@pytest.mark.parametrize("text", ["", "Na", "NaNa", "1.2.3", "many"])
def test_a_sample_that_is_no_number_is_an_error(text):
    with pytest.raises(BadReplyError):
        decoded([[1, "1"], [2, text]], few=False)
