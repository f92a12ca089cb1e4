"""EC2 user data inside another file: a launch template, a CloudFormation stack or Helm's values."""

import re
from collections.abc import Iterator

from kubedial.engine.documents import DocumentNode
from kubedial.engine.formats import bottlerocket, nodeadm, nodes, user_data
from kubedial.engine.formats.expressions import JINJA, VARIABLE
from kubedial.engine.formats.model import Format, Roots, Settings

_KEY = re.compile(r"user[-_]?data", re.IGNORECASE)


def _find_user_data(node: DocumentNode, is_below_key: bool = False) -> Iterator[DocumentNode]:
    if is_below_key and isinstance(node.value, str):
        text = user_data.unpack(node).value
        if "\n" in text and (nodeadm.is_user_data(text) or bottlerocket.is_user_data(text)):
            yield node
    for item in nodes.items(node):
        yield from _find_user_data(item, is_below_key)
    for key, member in nodes.members(node).items():
        yield from _find_user_data(member, is_below_key or bool(_KEY.fullmatch(key)))


def _read(strings: Roots) -> Iterator[Settings]:
    for string in map(user_data.unpack, strings):
        if bottlerocket.is_user_data(string.value):
            settings = bottlerocket.read_document(bottlerocket.parse_user_data(string))
        else:
            settings = nodeadm.read_user_data(string)
        expression = settings.platform.expression or f"{VARIABLE}|{JINJA}"
        yield settings._replace(platform=settings.platform._replace(expression=expression))


FORMAT = Format(
    name="launch-template",
    title="EC2 user data",
    claim=lambda roots: [string for root in roots for string in _find_user_data(root)],
    read=_read,
)
