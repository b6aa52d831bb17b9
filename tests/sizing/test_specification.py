import pytest

from tests.support.vectors import load_vectors
from trimtab.base.errors import InputError
from trimtab.base.resources import GI, MI, parse_amount
from trimtab.sizing.specification import (
    DEFAULT_SPECIFICATIONS,
    parse_specifications,
    smallest_fit,
)

CASES = {case["list"]: case for case in load_vectors("specification")["cases"]}
ROUNDED_DOWN = "0.125c0.125g,0.333c0.3g"
MISREAD = ["1c512m", "2g1c"]
REFUSED = [text for text, case in CASES.items() if "error" in case["expect"]]


def amounts(pair):
    return parse_amount("cpu", pair[0]), parse_amount("memory", pair[1])


@pytest.mark.parametrize("text", sorted(CASES.keys() - {ROUNDED_DOWN, *MISREAD, *REFUSED}))
def test_order_and_fits_match_crane(text):
    case = CASES[text]
    specifications = parse_specifications(DEFAULT_SPECIFICATIONS if text == "default" else text)
    assert [[cpu, memory / GI] for cpu, memory in specifications] == case["expect"]["sorted"]
    assert [smallest_fit(specifications, *amounts(need)) for need in case["cases"]] == [
        None if pair == ["0", "0"] else amounts(pair) for pair in case["expect"]["results"]
    ]


def test_amounts_are_not_cut_to_two_decimals():
    specifications = parse_specifications(ROUNDED_DOWN)
    fits = [smallest_fit(specifications, *amounts(need)) for need in CASES[ROUNDED_DOWN]["cases"]]
    assert fits == [(0.125, 128 * MI), (0.333, 322122548)]


@pytest.mark.parametrize("text", [*MISREAD, *REFUSED, "0c1g", "1c0g", "-1c2g", "1c2g 2c4g"])
def test_anything_but_cores_then_gib_is_refused(text):
    with pytest.raises(InputError, match="specification"):
        parse_specifications(text)


def test_the_word_default_gives_cranes_list():
    assert parse_specifications("default") == parse_specifications(DEFAULT_SPECIFICATIONS)


def test_letter_case_spaces_and_repeats_do_not_matter():
    assert parse_specifications(" 2C4G,\n1c2g ,1.0c2g") == ((1, 2 * GI), (2, 4 * GI))


def test_float_noise_does_not_choose_a_larger_size_but_one_byte_does():
    specifications = parse_specifications("0.3c256g,1c512g")
    assert smallest_fit(specifications, 3 * 0.1, GI).cpu == 0.3
    assert smallest_fit(specifications, 0.3, 256 * GI + 1).cpu == 1
