"""The audit's page, in a real browser."""

import pytest

from kubedial.survey.page import page_of
from sandbox.browser import browser
from tests.survey.fleets import Survey

pytestmark = pytest.mark.real

MARKUP = "</script><!--<script><img src=x onerror=alert(1)>\"'&amp;$script"


@pytest.fixture(scope="module")
def tab():
    with browser() as page:
        yield page


@pytest.fixture
def show(tab, tmp_path):
    def show(survey, **size):
        path = tmp_path / "audit.html"
        path.write_text(page_of(survey.audit()), encoding="ascii")
        tab.open(path, **size)
        return tab

    yield show
    happened = [event["method"] for event in tab.events]
    assert happened.count("Network.requestWillBeSent") == 1, "it needs nothing but itself"
    assert not {"Runtime.exceptionThrown", "Log.entryAdded"}.intersection(happened)


def fleet():
    survey = Survey(kubeadm={"maxPods": 250}).add("web", 30).add("old", 4, release="1.30")
    survey.add("dense", 9, labels={"pool": "dense"}, maxPods=250)
    return survey.add("edited", readOnlyPort=10255).down("dead")


def test_the_map_has_groups_against_the_fields_that_differ(show):
    page = show(fleet())
    assert page.texts("thead th") == ["", "maxPods", "readOnlyPort"]
    assert page.texts("td") == ["110", "0", "250", "0", "110", "10255"]
    assert (page.texts("td .odd"), page.texts("td .differs")) == (["10255"], ["250"])
    assert "dead" in page.texts("#unread")[0]


def test_a_click_says_where_a_value_came_from(show):
    page = show(fleet())
    page.click("td .differs")
    assert "kubeadm's ConfigMap (9 nodes)" in page.texts("#detail li")
    page.click("tbody tr:first-child td:last-child button")
    assert {
        "the default of kubelet 1.34 (30 nodes)",
        "the default of kubelet 1.30 (4 nodes)",
    } < set(page.texts("#detail li"))


@pytest.mark.parametrize(
    ("typed", "cells"),
    [
        ("EDITED", ["110", "10255"]),
        ("pool=dense", ["250", "0"]),
        ("10255", ["110", "10255"]),
        ("maxp", ["110", "250", "110"]),
        ("(", []),
    ],
)
def test_the_filter_takes_a_node_label_value_or_field(show, typed, cells):
    page = show(fleet())
    page.fill("#filter", typed)
    assert page.texts("td") == cells


def test_hostile_text_stays_text_and_keeps_to_its_place(show):
    survey = Survey(kubeadm={}).add("n", 9).down(MARKUP + "2", MARKUP)
    options = {"__proto__": MARKUP, "constructor": "w" * 5000, MARKUP: "\u202eevil"}
    survey.add(MARKUP, labels={"pool": MARKUP, "__proto__": "x"}, cpuManagerPolicyOptions=options)
    page = show(survey, width=700)
    assert {MARKUP, "\\u202eevil"} < set(page.texts("td"))
    assert f"pool={MARKUP}" in page.texts("tbody small")
    for selector in ("tbody tr:last-child td button", "tbody tr:last-child th button"):
        page.evaluate(f"document.querySelector('{selector}').click()")
        assert MARKUP in page.texts("#detail li")
    assert page.evaluate("[document.images.length, document.scripts.length]") == [0, 2]
    assert page.evaluate("document.documentElement.scrollWidth") <= 700


def test_a_group_beyond_the_first_hundred_is_reached_by_the_filter(show):
    survey = Survey()
    for number in range(120):
        survey.add(f"n{number:03}", maxPods=number + 1)
    page = show(survey)
    assert len(page.texts("tbody tr")) == 100
    page.fill("#filter", "n119")
    assert page.texts("td") == ["120"]
