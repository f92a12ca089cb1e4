"""The architecture page names files and functions, which must stay where it says."""

import re

from tests.docs.manual import ROOT

PAGE = (ROOT / "docs/architecture.md").read_text()
SOURCE = ROOT / "src/kubedial"


def test_every_file_that_it_names_exists():
    paths = set(re.findall(r"`(\w+/[\w/]*\w+\.(?:py|txt))`", PAGE))
    assert len(paths) > 30
    assert [p for p in paths if not ((SOURCE / p).exists() or (ROOT / p).exists())] == []


def test_every_name_is_defined_in_the_file_that_it_gives():
    found = re.findall(r"`(\w+)`\s+(?:in|of)\s+`([\w/]+\.py)`", PAGE)
    assert len(found) > 5
    for name, path in found:
        assert re.search(rf"(?m)^(def |class )?{name}\b", (SOURCE / path).read_text()), name
