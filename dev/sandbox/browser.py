"""Finds a Chromium for the tests of the audit's page, so that Playwright downloads none."""

import os
import shutil
from pathlib import Path

from bundling.cache import cached
from sandbox.packages import distribution, unpack

_INSTALLED = ("chromium-headless-shell", "chromium", "google-chrome")
_FONTS = "<fontconfig><dir>{root}/usr/share/fonts</dir><cachedir>{scratch}</cachedir></fontconfig>"


def find_chromium(scratch: Path) -> tuple[str, dict[str, str]]:
    """Return the host's Chromium, or else Debian's from the cache, and the variables it needs."""
    if installed := next(filter(None, map(shutil.which, _INSTALLED)), None):
        return installed, {}
    wanted = ("chromium-headless-shell", "fonts-dejavu-core")
    root = cached(f"browser/{distribution()}", lambda directory: unpack(directory, wanted))
    (scratch / "fonts.conf").write_text(_FONTS.format(root=root, scratch=scratch))
    libraries = {str(each.parent) for each in root.glob("usr/lib/**/lib*.so*")}
    return f"{root}/usr/lib/chromium/chromium-headless-shell", {
        "LD_LIBRARY_PATH": os.pathsep.join(sorted(libraries)),
        "FONTCONFIG_FILE": f"{scratch}/fonts.conf",
    }
