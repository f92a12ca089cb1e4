"""Other people's units, as each generation of systemctl shows them."""

import os
from pathlib import Path

import pytest

from kubedial.sources.units import Unit


def unit(argv="kubelet", **properties):
    properties["ExecStart"] = f"{{ path=/bin/kubelet ; argv[]={argv} ; ignore_errors=no }}"
    return Unit("\n".join(f"{name}={value}" for name, value in properties.items()))


WRITTEN = r"""[Unit]
Environment=ELSEWHERE=1
[Service]
Environment=OLD=1
Environment=
Environment="A=--a=%H \
# A comment does not end the value.
--b=5%%" B=it\'s
Environment='C=$x\t"é"'
"""
HOST = os.uname().nodename
SHOWN = {
    "219 to 233": rf"""A=--a={HOST}\x20\x20--b=5% B=it's C=$x\x09"\xc3\xa9" """,
    "234 to 245": """[unprintable] B=it's C=$x\t"é" """,
    "246 and later": rf""""A=--a={HOST}  --b=5%" "B=it's" "C=\$x\t\"é\"" """,
}


@pytest.mark.parametrize("versions", SHOWN)
def test_the_environment_is_the_same_however_systemctl_prints_it(versions, tmp_path):
    (tmp_path / "unit").write_text(WRITTEN)
    shown = unit(Environment=SHOWN[versions], FragmentPath=tmp_path / "unit")
    assert shown.own_environment == {"A": f"--a={HOST}  --b=5%", "B": "it's", "C": '$x\t"é"'}


@pytest.mark.parametrize("name", ["EnvironmentFiles", "EnvironmentFile"])
def test_a_wildcard_reads_its_matches_in_order_and_skips_hidden_files(name, tmp_path):
    for file in ("20.env", "10.env", ".30.env", "40.env.bak"):
        (tmp_path / file).write_text(f"ARGS=--from={file}\n")
    shown = unit("kubelet $ARGS", **{name: f"{tmp_path}/*.env (ignore_errors=yes)"})
    assert shown.environment_files == [f"{tmp_path}/10.env", f"{tmp_path}/20.env"]
    assert shown.command().arguments == ("--from=20.env",)


@pytest.mark.parametrize("new", ["a/env.d/2", "b/env.d/1", "c/env.d/1"])
def test_a_new_match_changes_a_directory_that_is_watched(new, tmp_path):
    (tmp_path / "a/env.d").mkdir(parents=True)
    (tmp_path / "b").mkdir()
    watched = unit(EnvironmentFiles=f"{tmp_path}/*/env.d/* (ignore_errors=yes)")
    directories = watched.environment_directories
    before = [set(Path(each).iterdir()) for each in directories]
    (tmp_path / new).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / new).touch()
    assert [set(Path(each).iterdir()) for each in directories] != before


def test_a_plain_file_is_watched_by_itself_even_while_it_is_missing():
    shown = unit(EnvironmentFiles="/nowhere/kubelet (ignore_errors=yes)")
    assert (shown.environment_files, shown.environment_directories) == (["/nowhere/kubelet"], [])


@pytest.mark.parametrize(
    ("argv", "assignment", "arguments"),
    [
        ("$A", 'A="--a --b"', ["--a", "--b"]),
        ("${A}", 'A="--a --b"', ["--a --b"]),
        ("--a=${A}", "A=1 \t", ["--a=1"]),
        ("--a=$A --b=$$A --c=${A:-x} --d=${B}", "A=1", ["--a=$A", "--b=$A", "--c=${A:-x}", "--d="]),
        ("$A$A $A/x", "A=1", []),
        ("$A", r"""A='--a="x\"y z" --b=\ '""", ['--a=x"y z', "--b= "]),
        ("$A", """A=--a="x y""", ["--a=x y"]),
    ],
)
def test_variables_expand_as_in_systemd(argv, assignment, arguments, tmp_path):
    (tmp_path / "env").write_text(assignment + "\n")
    shown = unit(f"kubelet {argv}", EnvironmentFiles=f"{tmp_path}/env (ignore_errors=no)")
    assert list(shown.command().arguments) == arguments
