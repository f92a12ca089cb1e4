"""The wrapper script under real shells, against the engine's model of it."""

import os
import random
import shutil
import subprocess
from pathlib import Path
from subprocess import PIPE

import pytest

from kubedial.agent.node.kubelet.process import read_inputs
from kubedial.agent.node.units import legacy_drop_in, wrapper
from kubedial.engine.change.dropin import DROP_IN_NAME, drop_in_text
from kubedial.engine.loading.flag_edits import edit_flags, read_flag_edits
from kubedial.sources.kubelet import passes_arguments_on
from kubedial.sources.units import Command, Unit

SHELLS = {"dash": ["dash"], "bash": ["bash", "--posix"], "busybox": ["busybox", "sh"]}
EDITS = {("--max-pods",): None, ("--housekeeping-interval",): "15s"}

TEXTS = ("", "1", " a  b ", "*", "?", "'", '"', "$HOME", "$(exit 3)", "`false`", "%n", "\\", "\\n")
TEXTS += ("a=b", "--", "-x", "--max-pods=1", "é 日本", ";", "#", "~", "[a-z]")
NAMES = ("max-pods", "v", "node-labels", "fail-swap-on", "version", "help", "unknown", "max", "a-b")
ODD_WORDS = ("--", "-", "-v", "-v2", "-v=3", "-vv=3", "-h", "-h=1", "-x", "--=a", "---v", "--*")
ODD_WORDS += ("--max_pods=2", "--fail_swap_on", "--a_b", "a\nb", "\udcff", "--v max", "--[a-z]")


class Launcher:
    """Runs a unit's command as the generated drop-in does. Its kubelet prints what it has got."""

    def __init__(self, shell, directory):
        self.shell, self.script = shell, directory / "wrapper.sh"
        self.default = directory / "default"
        self.script.write_bytes(wrapper.build_script(str(self.default)))
        self.flag = f"--config-dir={self.default}"
        for name in ("kubelet", "start.sh"):
            (directory / name).write_text(
                '#!/bin/sh\nfor each; do printf "%s\\0" "$each"; done\n'
                "/bin/cat /proc/$$/environ >environ; echo $$ >pid\n"
            )
            (directory / name).chmod(0o755)
        self.directory = directory

    def write(self, text, directory=None, name=DROP_IN_NAME):
        file = (directory or self.default) / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text.encode())

    def run(self, *arguments, program="kubelet"):
        launch = wrapper.build_launch_command(self.script)
        argv = [*self.shell, "-c", launch, "name", self.directory / program, *arguments]
        argv[0], path = shutil.which(argv[0]), {"PATH": "/a/unit/may/set/any"}
        with subprocess.Popen(argv, cwd=self.directory, env=path, stdout=PIPE) as process:
            printed = process.stdout.read()
        assert (process.returncode, process.pid) == (0, int((self.directory / "pid").read_text()))
        return tuple(os.fsdecode(printed).split("\0")[:-1])

    def original(self):
        return wrapper.parse_original_arguments((self.directory / "environ").read_bytes())


@pytest.fixture(params=[name for name in SHELLS if shutil.which(name)])
def launcher(request, tmp_path):
    return Launcher(SHELLS[request.param], tmp_path)


def choose_words(rng):
    name, text = rng.choice(NAMES), rng.choice(TEXTS)
    odd = [rng.choice(ODD_WORDS)]
    return rng.choice([[f"--{name}={text}"], [f"--{name}", text], [f"--{name}"], odd])


def test_any_command_line_is_edited_as_the_engine_predicts(launcher):
    rng = random.Random(15)
    for _ in range(150):
        flags = [word for _ in range(rng.randrange(8)) for word in choose_words(rng)]
        names = rng.sample(NAMES, rng.randrange(1, 5))
        text = drop_in_text({(f"--{n}",): rng.choice([None, rng.choice(TEXTS)]) for n in names})
        launcher.write(text)
        edits = {"config-dir": str(launcher.default)} | read_flag_edits(text)
        assert launcher.run(*flags) == edit_flags(flags, edits), (flags, text)
        assert launcher.original() == tuple(flags)


@pytest.mark.parametrize(
    "lines",
    [
        "# flag remove v",
        "# flag rename v\n# flag set v=1\n# flag set --V=1\n# flag remove \n# flag remove v\n",
        "# flag remove v\r\n# flag remove max-pods\n",
        "kind: x\n# flag remove v\n",
    ],
)
def test_lines_that_kubedial_did_not_write_are_read_as_the_engine_reads_them(launcher, lines):
    text = f"# flag remove v\n# flag remove v\n{lines}"
    launcher.write(text)
    flags = ("--v=2", "--max-pods", "3", launcher.flag)
    assert launcher.run(*flags) == edit_flags(flags, read_flag_edits(text))


def test_config_dir_comes_and_goes_with_the_drop_ins(launcher):
    assert launcher.run("--v=2") == ("--v=2",)
    launcher.write("", name=".kubedial-next")
    assert launcher.run("--v=2") == ("--v=2",)
    launcher.write("", name="site/10-theirs.conf")
    assert launcher.run("--v=2", "--") == ("--v=2", launcher.flag, "--")
    assert launcher.run("--config-dir=") == (launcher.flag,)


@pytest.mark.parametrize(
    "flags",
    [
        ("--config-dir=own dir",),
        ("--config_dir", "own dir/"),
        ("--config-dir=other", "--config-dir", "own dir", "--node-labels", "--config-dir=other"),
    ],
)
def test_the_drop_in_is_read_from_the_commands_own_directory(launcher, flags):
    launcher.write(drop_in_text({("--v",): "9"}))
    launcher.write(drop_in_text(EDITS), launcher.directory / "own dir")
    assert launcher.run("--max-pods=1", *flags) == (*flags, "--housekeeping-interval=15s")


def test_another_program_only_gets_config_dir_to_pass_on(launcher):
    launcher.write(drop_in_text(EDITS))
    words = ("-t", "1", "--", "kubelet", "--max-pods=1")
    assert launcher.run(*words, program="start.sh") == (*words, launcher.flag)


DAMAGE = {
    "missing": Path.unlink,
    "empty": lambda file: file.write_bytes(b""),
    "cut short": lambda file: file.write_bytes(file.read_bytes()[:-30]),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "edited": lambda file: file.write_bytes(file.read_bytes().replace(b"\nnew", b"\nexit;")),
    "a directory": lambda file: (file.unlink(), file.mkdir()),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_script_leaves_the_command_as_it_is(launcher, damage, monkeypatch):
    monkeypatch.setattr(wrapper, "SCRIPT", launcher.script)
    launcher.write(drop_in_text(EDITS))
    assert wrapper.is_intact()
    DAMAGE[damage](launcher.script)
    assert launcher.run("--max-pods=1", "a b") == ("--max-pods=1", "a b")
    assert not wrapper.is_intact()


def test_a_process_counts_as_running_our_edits_only_if_it_has_them(tmp_path):
    text = drop_in_text(EDITS)
    (tmp_path / DROP_IN_NAME).write_text(text)
    theirs = (f"--config-dir={tmp_path}", "--max-pods", "9")
    edited = edit_flags(theirs, read_flag_edits(text))

    def see(flags, original):
        inputs = read_inputs(Command("k", flags), "v1.34.0", "/").before_flag_edits(original)
        return inputs.layers.flags, inputs.drop_in, inputs.config.values["maxPods"]

    assert see(edited, theirs) == (theirs, text, 110)
    assert see(theirs, theirs) == (theirs, drop_in_text({}), 9)


@pytest.mark.parametrize(
    ("command", "script", "passes"),
    [
        ("SCRIPT", '#!/bin/bash\nexec kubelet --v=2 "$@"', True),
        ("SCRIPT", "#!/usr/bin/env bash\nexec kubelet $ARGS", False),
        ("/bin/bash -e SCRIPT", "#!/bin/bash\nexec kubelet $ARGS", False),
        ("/bin/sh -ec exec kubelet $ARGS", "", False),
        ("/bin/sh -c exec kubelet ${@} name", "", True),
        ("/usr/bin/env A=1 kubelet", "", True),
    ],
)
def test_a_script_that_ignores_its_arguments_is_recognised(tmp_path, command, script, passes):
    (tmp_path / "start").write_text(script)
    program, *arguments = command.replace("SCRIPT", str(tmp_path / "start")).split()
    assert passes_arguments_on(Command(program, tuple(arguments))) == passes


def test_the_first_releases_flag_file_follows_our_drop_in_until_a_reload(tmp_path, monkeypatch):
    monkeypatch.setattr(legacy_drop_in, "FLAG_FILE", tmp_path / ".kubedial-flag")
    monkeypatch.setattr(wrapper, "DEFAULT_DIRECTORY", str(tmp_path))
    unit = Unit(
        "ExecStart={ path=/bin/kubelet ; argv[]=kubelet $KUBELET_CONFIG_ARGS ; ignore_errors=no }\n"
        "Environment=KUBELET_CONFIG_ARGS=--config=/$c`\n"
        f"EnvironmentFiles={legacy_drop_in.FLAG_FILE} (ignore_errors=yes)"
    )

    def next_flags():
        legacy_drop_in.reconcile(unit)
        return unit.command().arguments

    (tmp_path / DROP_IN_NAME).touch()
    assert next_flags() == ("--config=/$c`", wrapper.CONFIG_DIR_FLAG)
    (tmp_path / DROP_IN_NAME).rename(tmp_path / "10-site.conf")
    assert next_flags() == ("--config=/$c`", wrapper.CONFIG_DIR_FLAG)
    (tmp_path / "10-site.conf").unlink()
    assert next_flags() == ("--config=/$c`",)
