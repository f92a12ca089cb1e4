import ast

from kubedial.engine.rules import read_catalogue
from tools import docs
from tools.confirm.cases import all_cases

SOURCES = [path.read_text() for path in (docs.ROOT / "src/kubedial").rglob("*.py")]
REPORTERS = ("Finding", "Violation", "Violation.about", "Violation.invalid", "config.report")


def test_every_listed_rule_is_reported_somewhere():
    assert [rule for rule in read_catalogue() if not any(f'"{rule}"' in s for s in SOURCES)] == []


def test_every_reported_rule_is_listed():
    reported = set()
    for source in SOURCES:
        for call in (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)):
            if ast.unparse(call.func) in REPORTERS:
                given = [*call.args[:1], *(k.value for k in call.keywords if k.arg == "rule")]
                reported |= {each.value for each in given if isinstance(each, ast.Constant)}
    assert len(reported) > 50
    assert reported - read_catalogue().keys() == set()


def test_every_error_of_the_rules_has_a_case_for_real_kubelets():
    sources = "".join(p.read_text() for p in (docs.ROOT / "src/kubedial/engine/rules").glob("*.py"))
    errors = {r.id for r in read_catalogue().values() if r.severity == "error"}
    ours = {rule for rule in errors if f'"{rule}"' in sources}
    assert ours == {case.rule for case in all_cases() if case.stops}
