"""The stable names of `kubedial.engine`. See docs/reference/python.md."""

from kubedial.engine.change.difference import Change as Change
from kubedial.engine.change.difference import diff as diff
from kubedial.engine.effective import Effective as Effective
from kubedial.engine.effective import LoadError as LoadError
from kubedial.engine.effective import Setting as Setting
from kubedial.engine.facts import HostFacts as HostFacts
from kubedial.engine.fieldpaths import format_path as format_path
from kubedial.engine.fieldpaths import parse_path as parse_path
from kubedial.engine.findings import Finding as Finding
from kubedial.engine.findings import Origin as Origin
from kubedial.engine.layers import DropInFolder as DropInFolder
from kubedial.engine.layers import File as File
from kubedial.engine.layers import Layers as Layers
from kubedial.engine.loader import load as load
from kubedial.engine.loader import load_best_effort as load_best_effort
from kubedial.engine.redaction import redact as redact
from kubedial.engine.release import Release as Release
from kubedial.engine.schema import schema_for as schema_for
from kubedial.engine.validation import validate as validate
