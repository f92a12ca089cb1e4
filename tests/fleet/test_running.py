import msgspec
import pytest

from kubedial.api.core import Node
from kubedial.api.nodeconfig import NodeKubeletConfig
from kubedial.api.running import has_current_status


@pytest.mark.parametrize(
    ("state", "owner", "speaks"),
    [
        ("Promoted", "now", True),
        ("Promoted", "earlier", False),
        ("Uninstalled", "now", False),
        ("", "now", False),
    ],
)
def test_only_the_agent_of_this_very_node_is_believed(state, owner, speaks):
    owners = [{"apiVersion": "v1", "kind": "Node", "name": "n", "uid": owner}]
    config = {"metadata": {"ownerReferences": owners}, "status": {"state": state}}
    node = msgspec.convert({"metadata": {"uid": "now"}}, Node)
    assert has_current_status(msgspec.convert(config, NodeKubeletConfig), node) is speaks
