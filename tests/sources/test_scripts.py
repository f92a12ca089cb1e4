"""Which of the programs that a unit may run are taken for shell scripts."""

import pytest

from kubedial.sources.kubelet import passes_arguments_on
from kubedial.sources.units import Command


@pytest.mark.parametrize(
    ("first_line", "is_shell"),
    [
        ("#!/bin/sh", True),
        ("#!/usr/bin/env bash", True),
        ("#! /bin/dash -eu", True),
        ("#!/opt/fresh/bin/python3", False),
        ("#!/opt/bash/bin/python3", False),
    ],
)
def test_only_a_shell_script_must_name_its_arguments(tmp_path, first_line, is_shell):
    (script := tmp_path / "start").write_text(f"{first_line}\nkubelet\n")
    assert passes_arguments_on(Command(str(script), ())) != is_shell
