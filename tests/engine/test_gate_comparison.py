from kubedial.engine.release import Release
from kubedial.engine.schema import Gate, read_gates
from tools.gates import differences, upstream_gates

SOURCE = """
const (
    // Ghost featuregate.Feature = "Ghost"
    Short featuregate.Feature = "LongName"
    onByDefault = true
)
var gates = map[featuregate.Feature]featuregate.VersionedSpecs{
    Short: {
        {Version: version.MustParse("1.33"), Default: false, PreRelease: featuregate.Alpha},
        {Version: version.MustParse("1.36"), Default: true, PreRelease: GA, LockToDefault: true},
    },
    other.Plain: {Default: onByDefault, PreRelease: featuregate.Beta}, // soon GA
}
var someFeatureGateDependencies = map[featuregate.Feature][]featuregate.Feature{
    Short: {featuregate.Feature(other.Plain)},
}
"""


def test_gates_are_read_as_they_are_in_a_release():
    def read(minor):
        return upstream_gates([SOURCE], Release(1, minor))

    assert read(32) == {"Plain": Gate("Plain", "beta", True, False)}
    assert read(35)["LongName"] == Gate("LongName", "alpha", False, False, ("Plain",))
    assert read(36)["LongName"] == Gate("LongName", "ga", True, True, ("Plain",))


def test_each_difference_is_named():
    release = Release(1, 36)
    theirs = {
        name: gate for name, gate in read_gates(release).items() if name[:4] not in ("AllA", "AllB")
    }
    assert list(differences(theirs, release)) == []
    del theirs["ControllerManagerReleaseLeaderElectionLockOnExit"]
    theirs["QOSReserved"] = Gate("QOSReserved", "beta", True, False)
    assert list(differences(theirs, release)) == [
        "ControllerManagerReleaseLeaderElectionLockOnExit: absent in the source, "
        "alpha,off in the tables",
        "QOSReserved: beta,on in the source, alpha,off in the tables",
    ]
