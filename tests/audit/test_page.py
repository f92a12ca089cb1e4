"""The audit's page, in a real browser."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from kubedial.audit.page import render_page
from kubedial.audit.results import parse_audit
from sandbox.browser import find_chromium
from tests.audit.fleets import Survey

pytestmark = pytest.mark.real

MARKUP = "</script><!--<script><img src=x onerror=alert(1)>\"'&amp;$script"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    from playwright.sync_api import sync_playwright  # Runs that skip this file need not load it.

    program, variables = find_chromium(tmp_path_factory.mktemp("chromium"))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, env=os.environ | variables)


@pytest.fixture
def show(browser, tmp_path):
    path, page, requests, mishaps = tmp_path / "audit.html", browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: mishaps.append(message.text))
    page.on("pageerror", lambda error: mishaps.append(error.message))
    page.on("dialog", lambda dialog: (mishaps.append(dialog.message), dialog.dismiss()))

    def show(survey, width=1280):
        path.write_text(render_page(survey.audit()), encoding="ascii")
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert requests == [path.as_uri()], "it needs nothing but itself"
    assert mishaps == []


def texts(page, selector):
    return page.locator(selector).filter(visible=True).all_text_contents()


def fleet():
    survey = Survey(kubeadm={"maxPods": 250}).add("web", 30).add("old", 4, release="1.30")
    survey.add("dense", 9, labels={"pool": "dense"}, maxPods=250)
    return survey.add("edited", readOnlyPort=10255).down("dead")


def test_the_map_has_groups_against_the_fields_that_differ(show):
    page = show(fleet())
    assert texts(page, "thead th") == ["", "maxPods", "readOnlyPort"]
    assert texts(page, "td") == ["110", "0", "250", "0", "110", "10255"]
    assert (texts(page, "td .odd"), texts(page, "td .differs")) == (["10255"], ["250"])
    assert "dead" in texts(page, "#unread")[0]


def test_a_click_says_where_a_value_came_from(show):
    page = show(fleet())
    page.click("td .differs")
    assert "kubeadm's ConfigMap (9 nodes)" in texts(page, "#detail li")
    page.click("tbody tr:first-child td:last-child button")
    assert {
        "the default of kubelet 1.34 (30 nodes)",
        "the default of kubelet 1.30 (4 nodes)",
    } < set(texts(page, "#detail li"))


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
    assert texts(page, "td") == cells


def test_hostile_text_stays_text_and_keeps_to_its_place(show):
    survey = Survey(kubeadm={}).add("n", 9).down(MARKUP + "2", MARKUP)
    options = {"__proto__": MARKUP, "constructor": "w" * 5000, MARKUP: "\u202eevil"}
    survey.add(MARKUP, labels={"pool": MARKUP, "__proto__": "x"}, cpuManagerPolicyOptions=options)
    page = show(survey, width=700)
    assert {MARKUP, "\\u202eevil"} < set(texts(page, "td"))
    assert f"pool={MARKUP}" in texts(page, "tbody small")
    for selector in ("tbody tr:last-child td button", "tbody tr:last-child th button"):
        page.locator(selector).first.dispatch_event("click")
        assert MARKUP in texts(page, "#detail li")
    assert page.evaluate("[document.images.length, document.scripts.length]") == [0, 2]
    assert page.evaluate("document.documentElement.scrollWidth") <= 700


def test_a_group_beyond_the_first_hundred_is_reached_by_the_filter(show):
    survey = Survey()
    for number in range(120):
        survey.add(f"n{number:03}", maxPods=number + 1)
    page = show(survey)
    assert len(texts(page, "tbody tr")) == 100
    page.fill("#filter", "n119")
    assert texts(page, "td") == ["120"]


def test_each_pools_capacity_is_drawn_to_scale(show):
    survey = Survey().add("n", labels={"pool": MARKUP}).add("other")
    page = show(survey.using("n", 2148, requested="8Gi"))
    assert texts(page, "#capacity b") == [f"pool={MARKUP}", "Other nodes"]
    bar = page.locator(".bar").first
    mebibytes = {
        each.get_attribute("class"): each.bounding_box()["width"]
        / bar.bounding_box()["width"]
        * 16384
        for each in bar.locator("span").all()
    }
    expected = {"host": 1124, "beyond": 1024, "requested": 8192, "free": 6044}
    assert mebibytes == pytest.approx(expected, rel=0.03)
    page.fill("#filter", "other")
    assert texts(page, "#capacity b") == ["Other nodes"]


def test_an_audit_of_the_first_release_is_drawn_without_pools(show):
    saved = parse_audit("saved", Path(__file__).with_name("audit-format-1.json").read_bytes())
    page = show(SimpleNamespace(audit=lambda: saved))
    assert (len(texts(page, "tbody tr")), texts(page, "#capacity")) == (len(saved.groups), [])
