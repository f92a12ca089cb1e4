"""Builds the NodeKubeletReport, from which `plan` and the controller predict this node."""

import msgspec

from kubedial.agent.node.host import Host
from kubedial.api.meta import clipped
from kubedial.api.report import MAX_REPORTED_BYTES, Report, ReportedLayers
from kubedial.engine.file_redaction import redact_layers
from kubedial.engine.loading.normal_form import with_normal_flags


def build_report(host: Host) -> Report:
    layers = with_normal_flags(host.on_disk.with_drop_in("").layers)
    report = Report(
        kubelet_version=host.on_disk.version,
        launcher=host.launcher.info,
        facts=host.recent_facts(),
        policy=host.policy,
        flags_unavailable=clipped(host.flags_unavailable),
    )
    reported = ReportedLayers.of(redact_layers(layers))
    try:
        # The round trip applies the limits that the API server would.
        content = msgspec.json.encode(reported)
        msgspec.json.decode(content, type=ReportedLayers)
        if len(content) <= MAX_REPORTED_BYTES:
            return msgspec.structs.replace(report, layers=reported)
        problem = f"they are larger than {MAX_REPORTED_BYTES // 1024} KiB"
    except (msgspec.ValidationError, UnicodeError) as error:
        problem = str(error)
    return msgspec.structs.replace(report, problem=f"the layers cannot be reported: {problem}")
