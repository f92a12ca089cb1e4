"""Helpers for the tests of formats. Each takes the text of a platform's file."""

from kubedial.engine import File, Layers, Release, load_best_effort, validate
from kubedial.engine.discovery import discover

RELEASE = Release(1, 34)


def discover_text(text, name="f"):
    return discover(File(name, text.encode()))


def load_text(text, release=RELEASE):
    """Return the effective configuration of a file that holds exactly one."""
    [found] = discover_text(text)
    return load_best_effort(Layers(config=found.file), release)


def check_text(text, release=RELEASE):
    """Return the findings of all configurations in the file."""
    return [f for each in discover_text(text) for f in validate(Layers(config=each.file), release)]


def list_faults(text, release=RELEASE):
    """Return the severity, rule and line of each finding."""
    return [(f.severity, f.rule, f.origin and f.origin.line) for f in check_text(text, release)]
