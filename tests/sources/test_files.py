import os
from pathlib import Path

from kubedial.engine import Release, load_best_effort
from kubedial.engine.documents.tree import MAX_BYTES
from kubedial.sources import files
from kubedial.sources.files import read_drop_ins, read_layers


def test_the_command_line_names_the_files(tmp_path: Path) -> None:
    (tmp_path / "d" / "sub").mkdir(parents=True)
    for name in ("config.yaml", "d/sub/a.conf", "d/b.yaml"):
        (tmp_path / name).write_text(name)
    (tmp_path / "d" / "c.conf").symlink_to("b.yaml")
    (tmp_path / "d" / "loop").symlink_to(".")

    flags = ["--config=/none", "--config", "./config.yaml", "--config_dir=d"]
    layers = read_layers(flags, str(tmp_path))

    assert layers.config is not None
    assert layers.drop_ins is not None
    assert (layers.config.path, layers.config.content) == (
        f"{tmp_path}/config.yaml",
        b"config.yaml",
    )
    assert [file.content for file in layers.drop_ins.files] == [b"d/b.yaml", b"d/sub/a.conf"]
    assert [Path(entry.path).name for entry in layers.drop_ins.skipped] == ["b.yaml", "loop"]


def test_a_linked_folder_is_entered_only_with_a_trailing_slash(tmp_path: Path) -> None:
    (tmp_path / "real").mkdir()
    (tmp_path / "real" / "a.conf").touch()
    (tmp_path / "link").symlink_to("real")
    bare, slashed = (
        read_layers([f"--config-dir={tmp_path}/link{end}"]).drop_ins for end in ("", "/")
    )

    assert bare is not None
    assert slashed is not None
    assert (len(bare.files), bare.skipped[0].reason) == (0, files.LINKED_DIRECTORY)
    assert len(slashed.files) == 1


def test_what_cannot_be_read_becomes_a_finding(tmp_path: Path) -> None:
    os.mkfifo(tmp_path / "fifo.conf")
    (tmp_path / "dangling.conf").symlink_to("none")
    (tmp_path / "endless.conf").symlink_to("/dev/zero")
    with (tmp_path / "huge.conf").open("wb") as huge:
        huge.truncate(2**36)

    layers = read_layers([f"--config={tmp_path}", f"--config-dir={tmp_path}"])
    findings = load_best_effort(layers, Release(1, 34)).findings

    assert [finding.rule for finding in findings] == ["file-unreadable"] * 4 + ["file-limit"]
    assert read_drop_ins(f"{tmp_path}/none").unreadable == "no such file or directory"


def test_a_folder_past_the_limit_is_refused(tmp_path: Path) -> None:
    for number in range(files.MAX_DIRECTORY_BYTES // MAX_BYTES + 1):
        (tmp_path / f"{number}.conf").write_bytes(bytes(MAX_BYTES))
    assert "limit" in read_drop_ins(str(tmp_path)).unreadable
