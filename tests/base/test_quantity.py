from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.vectors import load_vectors
from trimtab.base.errors import InputError
from trimtab.base.quantity import Quantity
from trimtab.base.resources import Amounts

VECTORS = load_vectors("quantity")
SOUND = [case for case in VECTORS["parse"] if "error" not in case and "flaw" not in case]
REFUSED = [case["input"] for case in VECTORS["parse"] if "error" in case]
WITHOUT_DIGITS = [c["input"] for c in VECTORS["parse"] if "flaw" in c and c["exact"] == "0"]


@pytest.mark.parametrize("case", SOUND, ids=lambda case: case["input"])
def test_parsing_matches_apimachinery(case):
    quantity = Quantity.parse(case["input"])
    assert quantity == (Fraction(case["exact"]), case["format"])
    assert str(quantity) == case["canonical"]
    assert case["value"] in (quantity.value, None)  # None: beyond 64 bits
    assert case["milliValue"] in (quantity.milli_value, None)


@pytest.mark.parametrize("case", VECTORS["format"], ids=lambda c: f"{c['kind']} {c['amount']}")
def test_printing_matches_apimachinery(case):
    amount = Fraction(case["amount"], 1000 if case["kind"].startswith("milli") else 1)
    form = "BinarySI" if case["kind"].endswith("Binary") else "DecimalSI"
    assert str(Quantity(amount, form)) == case["string"]


@pytest.mark.parametrize("text", [*REFUSED, *WITHOUT_DIGITS, "1\n", "1e999999999", "9" * 5000])
def test_what_is_not_a_quantity_is_refused(text):
    with pytest.raises(InputError, match="not a quantity"):
        Quantity.parse(text)


def test_a_tiny_negative_keeps_its_sign():
    quantity = Quantity.parse("-0.0000000001")
    assert (str(quantity), quantity.value, quantity.milli_value) == ("-1n", -1, -1)


def test_an_amount_past_the_largest_suffix_keeps_its_size():
    assert str(Quantity.parse("1000E")) == "1000E"


@given(
    st.integers(-(10**15), 10**15),
    st.sampled_from([1, 1000, 10**9]),
    st.sampled_from(["DecimalSI", "BinarySI", "DecimalExponent"]),
)
def test_a_printed_quantity_reads_back_as_the_same_amount(count, per_unit, form):
    amount = Fraction(count, per_unit)
    assert Quantity.parse(str(Quantity(amount, form))).amount == amount


def test_amounts_have_no_other_resource():
    assert (Amounts(1, 5)["cpu"], Amounts(1, 5)["memory"]) == (1, 5)
    with pytest.raises(KeyError):
        Amounts(1, 5)["ephemeral-storage"]
    with pytest.raises(KeyError):
        Amounts(1, 5).replace("ephemeral-storage", 3)
