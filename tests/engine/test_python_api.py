import re
import subprocess
import sys
from pathlib import Path

from kubedial import engine

PAGE = Path(__file__).parents[2] / "docs" / "reference" / "python.md"


def test_every_public_name_exists_and_is_documented() -> None:
    for name in engine.__all__:
        assert getattr(engine, name).__name__ == name
        assert f"`{name}" in PAGE.read_text()


def test_no_pattern_repeats_a_group_possessively() -> None:
    """Python 3.11.2, which Debian 12 has, mismatches `(?:X)*+`. `(?>(?:X)*)` means the same."""
    sources = Path(engine.__file__).parents[1].rglob("*.py")
    assert [path.name for path in sources if re.search(r"\)[*+?]\+", path.read_text())] == []


def test_importing_the_package_imports_none_of_its_modules() -> None:
    code = "import sys, kubedial.engine; print([m for m in sys.modules if '.engine.' in m])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
