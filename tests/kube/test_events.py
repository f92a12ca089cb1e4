from kubedial.kube.events import Event, InvolvedObject, Throttle

NODE = InvolvedObject("v1", "Node", "n", "n")


def test_an_event_is_not_repeated_within_ten_minutes():
    throttle, event = Throttle(), Event("Held", "the same")
    assert [throttle.allows(NODE, event, now) for now in (0, 1, 599, 601)] == [
        True,
        False,
        False,
        True,
    ]


def test_a_flood_becomes_a_trickle_and_keeps_out_no_warning_and_no_other_object():
    throttle = Throttle()
    sent = [now for now in range(300) if throttle.allows(NODE, Event("Applied", str(now)), now)]
    assert sent == [*range(25), 60, 120, 180, 240]
    assert throttle.allows(NODE, Event("RolledBack", "", warning=True), 299)
    assert throttle.allows(NODE._replace(name="other"), Event("Applied", ""), 299)
