from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubedial.engine import scalars

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("0", "0s"),
        ("-0", "0s"),
        ("60s", "1m0s"),
        ("1h0.5m", "1h0m30s"),
        ("+.5h", "30m0s"),
        ("1500us", "1.5ms"),
        ("999ns", "999ns"),
        ("1\N{GREEK SMALL LETTER MU}s", "1\N{MICRO SIGN}s"),
        ("1.s", "1s"),
        ("-100000ms", "-1m40s"),
        ("2562047h47m16.854775807s", "2562047h47m16.854775807s"),
    ],
)
def test_durations_get_gos_spelling(text: str, canonical: str) -> None:
    assert scalars.format_duration(scalars.parse_duration(text)) == canonical


@pytest.mark.parametrize(
    "text", ["", "5", "1d", "1H", " 1s", "1s ", ".s", "1m-5s", "1e3s", "2562048h", "\u0661s", "00"]
)
def test_what_go_does_not_take_for_a_duration(text: str) -> None:
    with pytest.raises(ValueError, match=r"duration|unit"):
        scalars.parse_duration(text)


@seeded
@given(st.integers(-(2**63), 2**63 - 1))
def test_a_duration_survives_printing(nanoseconds: int) -> None:
    assert scalars.parse_duration(scalars.format_duration(nanoseconds)) == nanoseconds


@pytest.mark.parametrize(
    ("text", "amount", "canonical"),
    [
        ("1024Mi", 2**30, "1Gi"),
        ("1.5Gi", 3 * 2**29, "1536Mi"),
        ("0.5", Fraction(1, 2), "500m"),
        ("1000M", 10**9, "1G"),
        ("1E", 10**18, "1E"),
        ("10e2", 1000, "1e3"),
        ("+5", 5, "+5"),
        ("0.1n", Fraction(1, 10**9), "1n"),
        ("0.5Ki", 512, "512"),
        ("Mi", 0, "0"),
        ("9Ei", 2**63 - 1, "9223372036854775807"),
    ],
)
def test_quantities(text: str, amount: Fraction, canonical: str) -> None:
    assert (scalars.parse_quantity(text), scalars.canonical_quantity(text)) == (amount, canonical)


@pytest.mark.parametrize("text", ["", "1GB", "1K", "1 Gi", "1gi", "5%", "1e", "1,5", "Ei", "1\n"])
def test_what_is_not_a_quantity(text: str) -> None:
    with pytest.raises(ValueError, match="not a quantity"):
        scalars.parse_quantity(text)


@seeded
@given(st.from_regex(r"-?[0-9]{1,6}(\.[0-9]{0,4})?([numkMG]|[KMG]i|e-?[0-9])?", fullmatch=True))
def test_the_canonical_quantity_is_the_same_amount(text: str) -> None:
    assert scalars.parse_quantity(scalars.canonical_quantity(text)) == scalars.parse_quantity(text)


def test_cpu_lists() -> None:
    assert scalars.parse_cpu_list("7,0-3,2-4") == {0, 1, 2, 3, 4, 7}
    for text in ("3-1", "0, 1", "0,", "0-99999999999"):
        with pytest.raises(ValueError, match="CPU"):
            scalars.parse_cpu_list(text)
