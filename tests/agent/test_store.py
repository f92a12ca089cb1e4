import itertools
import os
import shutil
from pathlib import Path

import msgspec
import pytest

from kubedial.agent.decide.recovery import rebuild_state
from kubedial.agent.decide.state import LOCAL, AppliedConfig, State
from kubedial.agent.setup.agent_unit import Installation
from kubedial.agent.storage.store import CorruptStoreError, Store
from kubedial.api.nodeconfig import ConfigMapSource, Revision, SiblingFile
from kubedial.engine.change.dropin import merge
from kubedial.engine.facts import HostFacts
from kubedial.errors import KubedialError
from tests.agent import world as kubelet
from tests.agent.world import World

FORMAT_1 = Path(__file__).with_name("store-format-1")


def states():
    """One of each shape: at rest, on trial, and being undone after earlier failures."""
    world = World()
    world.promote(150)
    yield world.agent.state
    world.assign(kubelet.INVALID)
    world.assign(kubelet.CRASHES_LATE)
    world.run(2)
    yield world.agent.state
    world.run_until("RollingBack", 10)
    yield world.agent.state


AT_REST, ON_TRIAL, UNDOING = states()


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "kubedial")


def test_a_state_comes_back_whole_and_only_its_checkpoints_are_kept(store):
    assert store.load() is None
    for state in (AT_REST, ON_TRIAL, UNDOING, State()):
        store.save(state)
        assert store.load() == state
        kept = {path.read_text() for path in store.directory.glob("checkpoints/*/*.conf")}
        assert kept == {state.active.drop_in, state.last_known_good.drop_in}
    assert store.directory.stat().st_mode & 0o077 == 0


def test_format_1_opens_whole(store):
    shutil.copytree(FORMAT_1, store.directory)
    state = store.load()
    assert state.active.values == {("maxPods",): 202}
    assert state.last_known_good.values == {("maxPods",): 150}
    assert (state.trial.soak, state.failures[0].verdict) == (10, "Refused")
    store.save(state)
    for path in (each for each in FORMAT_1.rglob("*") if each.is_file()):
        assert (store.directory / path.relative_to(FORMAT_1)).read_bytes() == path.read_bytes()


def test_a_newer_format_is_left_alone(store):
    store.save(AT_REST)
    (store.directory / "meta/format").write_text("2\n")
    with pytest.raises(KubedialError, match="has format 2"):
        store.load()


def test_a_save_that_stops_at_any_call_leaves_the_old_state_or_the_new(store, monkeypatch):
    class PowerCut(BaseException):
        pass

    outcomes = set()
    for fatal in itertools.count():
        store.save(AT_REST)
        calls = itertools.count()
        with monkeypatch.context() as patch:
            for name in ("open", "fsync", "replace", "mkdir", "unlink", "rmdir"):

                def call(*args, real=getattr(os, name), calls=calls, fatal=fatal, **options):  # noqa: B008
                    if next(calls) >= fatal:
                        raise PowerCut
                    return real(*args, **options)

                patch.setattr(os, name, call)
            try:
                store.save(ON_TRIAL)
                break
            except PowerCut:
                pass
        assert store.load() in (AT_REST, ON_TRIAL)
        outcomes.add(store.load() == ON_TRIAL)
    assert outcomes == {False, True}


def test_every_file_is_synced_before_it_is_named_and_its_folder_after(store, monkeypatch):
    events = []
    fsync, replace = os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda fd: (events.append(os.fstat(fd).st_ino), fsync(fd)))
    monkeypatch.setattr(
        os, "replace", lambda old, new: (events.append(Path(new)), replace(old, new))
    )
    store.save(ON_TRIAL)
    renames = [index for index, event in enumerate(events) if isinstance(event, Path)]
    assert events[renames[-1]].name == "state.json"
    for index in renames:
        path = events[index]
        assert events[index - 1 : index + 2] == [
            path.stat().st_ino,
            path,
            path.parent.stat().st_ino,
        ]


@pytest.mark.parametrize("content", [b"", b"\xff\x00", b"[]", b"{}", b'{"active": 1}', None])
@pytest.mark.parametrize(
    "pattern", ["meta/state.json", "checkpoints/*/*.json", "checkpoints/*/*.conf"]
)
def test_damage_is_noticed(store, pattern, content):
    store.save(ON_TRIAL)
    victim = next(store.directory.glob(pattern))
    victim.unlink()
    victim.mkdir() if content is None else victim.write_bytes(content)
    with pytest.raises(CorruptStoreError, match=str(store.directory)):
        store.load()
    store.pause()
    store.set_aside()
    store.save(AT_REST)
    assert (store.load(), store.paused) == (AT_REST, True)


def test_only_one_agent_holds_the_store(store):
    with store.locked(), pytest.raises(KubedialError, match="another agent"), store.locked():
        pass
    with store.locked():
        pass


def seen_with(drop_in):
    return msgspec.structs.replace(World()._observe(), drop_in=drop_in, loaded_drop_in=drop_in)


def test_a_lost_store_is_rebuilt_from_the_drop_in():
    state = rebuild_state(seen_with(AT_REST.active.drop_in), None, "lost")
    assert (state.active, state.last_known_good, state.trial) == (AT_REST.active,) * 2 + (None,)


def test_a_trial_outlives_its_store_and_can_still_be_undone():
    state = rebuild_state(seen_with(ON_TRIAL.active.drop_in), AT_REST.active.drop_in, "lost")
    assert (state.active, state.last_known_good) == (ON_TRIAL.active, AT_REST.active)
    assert (state.trial.soak, state.restart_due) == (600, False)


@pytest.mark.parametrize(
    "text", ["maxPods: [", "# not ours\nmaxPods: 5\n", AT_REST.active.drop_in + "---\na: b"]
)
def test_a_mangled_drop_in_without_a_store_gives_way_to_the_local_configuration(text):
    state = rebuild_state(seen_with(text), None, "lost")
    assert (state.active, state.last_known_good, state.restart_due) == (LOCAL, LOCAL, False)


def with_file(name, content):
    source = ConfigMapSource(
        namespace="n", name="c", uid="u", resource_version="1", kubelet_config_key="k"
    )
    files, config = (SiblingFile(name=name, content=content),), '{"resolvConf": "f"}'
    return Revision(profile="p", revision="r", content=config, config_map=source, files=files)


def test_unpacked_files_stay_for_as_long_as_a_checkpoint_names_them(store):
    used, unused = with_file("f", b"\xff"), with_file("f", b"other")
    store.unpack([used, unused])
    checkpoint = AppliedConfig.of(LOCAL.header, merge([used], HostFacts())[0])
    store.save(State(last_known_good=checkpoint))
    store.set_aside()
    (kept,) = store.directory.glob("checkpoints/*/f")
    assert kept.read_bytes() == b"\xff"
    assert checkpoint.values["resolvConf",].endswith(str(kept.relative_to(store.directory)))


@pytest.mark.parametrize("name", ["../f", "a/b", "..", ".", "", "a\0"])
def test_no_key_writes_outside_its_folder(store, tmp_path, name):
    for bad in (name, str(tmp_path / "f")):
        with pytest.raises(KubedialError, match="not a name for a file"):
            store.unpack([with_file(bad, b"")])
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_format_1_says_what_was_confirmed_and_which_build_started():
    assert Store(FORMAT_1).confirmed == "5d41402abc4b2a76"
    record = (FORMAT_1 / "meta/installed.json").read_bytes()
    installed = msgspec.json.decode(record, type=Installation)
    assert (installed.build, installed.bundled) == ("0.1.0-0123456789ab", True)
    assert "agent run" in installed.unit


def test_removing_the_store_keeps_the_files_that_a_drop_in_still_names(store):
    store.save(AT_REST)
    for name in ("files-needed", "files-old"):
        (store.directory / "checkpoints" / name).mkdir()
    store.remove(but_files_named_in="clientCAFile: /var/lib/kubedial/checkpoints/files-needed/ca")
    assert [path.name for path in store.directory.rglob("*")] == ["checkpoints", "files-needed"]
    store.remove(but_files_named_in="")
    assert not store.directory.exists()
