"""How the audits of several clusters differ."""

from kubedial.audit.clusters import compare_clusters
from kubedial.cli.output.audit_view import print_cluster_differences
from tests.audit.fleets import Survey


def test_only_fields_whose_values_differ_between_clusters_are_listed(capsys):
    audits = {
        "staging": Survey().add("a", 2, syncFrequency="90s").add("b", readOnlyPort=1),
        "eu": Survey().add("c", 5, syncFrequency="1m30s", maxPods=200).add("d", readOnlyPort=1),
        "down": Survey().down("e"),
    }
    found = compare_clusters({name: each.audit() for name, each in audits.items()})
    print_cluster_differences(found, 2, everything=False)
    assert capsys.readouterr().out.splitlines() == [
        "The 2 clusters differ in 1 field.",
        "maxPods",
        "  staging: 110",
        "  eu: 200 on 5 nodes, 110 on 1 node",
    ]


def test_another_release_alone_is_no_difference():
    audits = {release: Survey().add("n", release=release).audit() for release in ("1.30", "1.34")}
    assert compare_clusters(audits) == []
