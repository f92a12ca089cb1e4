import email.utils
import types

import pytest

from kubedial.kube import clock

LOCAL = 1_800_000_000


@pytest.fixture
def world(monkeypatch):
    world = types.SimpleNamespace(seconds=0.0, local=LOCAL, clock=clock.ServerClock())
    fake = types.SimpleNamespace(
        monotonic=lambda: world.seconds, time=lambda: world.local + world.seconds
    )
    monkeypatch.setattr(clock, "time", fake)
    return world


def error_after_reply(world, ahead, delay=0.01):
    """How far the clock is off after a reply from a server that is `ahead` of the local clock."""
    sent = world.seconds = world.seconds + 0.37
    date = email.utils.formatdate(LOCAL + sent + ahead, usegmt=True)
    world.seconds += delay
    world.clock.observe(date, sent, world.seconds)
    return round(world.clock.now().timestamp() - (LOCAL + world.seconds + ahead), 3)


def test_without_a_readable_date_it_is_the_local_clock(world):
    for date in ("", "yesterday", "Mon, 99 Jan 2024 00:00:00 GMT"):
        world.clock.observe(date, 0, 0)
    world.local += 100
    assert world.clock.now().timestamp() == LOCAL + 100


@pytest.mark.parametrize("ahead", [0, 3.7, -600.2, 86400.9])
def test_it_runs_steadily_at_the_time_of_the_server(world, ahead):
    (error,) = {error_after_reply(world, ahead, delay) for delay in [0.01, 0.2, 40] * 20}
    assert abs(error) <= (0.6 if ahead else 0)


def test_it_follows_a_jump_of_the_server_and_no_jump_of_the_local_clock(world):
    error_after_reply(world, 0)
    world.local += 3600
    assert error_after_reply(world, 0) == 0
    assert abs(error_after_reply(world, 300)) < 1
    assert abs(error_after_reply(world, -300)) < 1
