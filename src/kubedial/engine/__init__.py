"""Pure functions that work out what a kubelet makes of its files and flags.

The names in `public` are imported on first use, because every command passes through this package
and few need all of it.
"""

import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kubedial.engine.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        # `from kubedial.engine import tables` asks here before it looks for the module.
        if importlib.util.find_spec(f"{__name__}.{name}") is None:
            public = vars(importlib.import_module(f"{__name__}.public"))
            names = sorted(each for each in public if not each.startswith("_"))
            if name in (*names, "__all__"):
                return public.get(name, names)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
