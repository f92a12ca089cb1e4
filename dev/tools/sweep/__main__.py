"""`python -m tools.sweep`: see docs/sweep.md."""

import sys
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

import click

from kubedial.errors import KubedialError
from sandbox import Sandbox
from tools.sweep.cases import RELEASE, all_cases, group_cases
from tools.sweep.results import Results
from tools.sweep.run import Sweep


@click.command()
@click.argument("patterns", nargs=-1)
@click.option("--resume", is_flag=True, help="Keep the results so far, and try only the rest.")
@click.option("--alone", is_flag=True, help="Give every value a profile of its own.")
@click.option("--nodes", default=4, show_default=True, type=click.IntRange(1, 16))
@click.option("--name", default="sweep", show_default=True, help="Of the sandbox.")
@click.option(
    "--results",
    "file",
    default="dist/sweep.jsonl",
    show_default=True,
    type=click.Path(dir_okay=False, path_type=Path),
)
def main(
    patterns: tuple[str, ...], resume: bool, alone: bool, nodes: int, name: str, file: Path
) -> None:
    """Try extreme values of every field and gate, or of those that match PATTERNS."""
    cases = all_cases()
    for pattern in patterns:
        if not any(fnmatchcase(case.field, pattern) for case in cases):
            hint = "Write it as maxPods, 'eviction*' or featureGates.MemoryQoS."
            raise click.UsageError(f"no field or gate of {RELEASE} matches {pattern}. {hint}")
    cases = [c for c in cases if any(fnmatchcase(c.field, each) for each in patterns or ["*"])]
    file.parent.mkdir(parents=True, exist_ok=True)
    file.open("a" if resume else "w").close()
    results = Results(file)
    done = results.by_case()
    left = [case._replace(alone=case.alone or alone) for case in cases if case.name not in done]
    if groups := group_cases(left):
        click.echo(f"Trying {len(left)} values in {len(groups)} profiles. Results go to {file}.")
        evidence = Path(tempfile.mkdtemp(prefix="sweep-evidence-", dir=file.parent))
        with Sandbox(name, str(RELEASE)) as cluster:
            Sweep(cluster, results, evidence).run(groups, nodes)
        if not any(evidence.iterdir()):
            evidence.rmdir()
    click.echo("\n".join(["", *results.summary(cases)]))
    if wrong := results.wrong():
        sys.exit("\n".join(["\nFAILED", *map(str, wrong)]))


if __name__ == "__main__":
    try:
        main(prog_name="python -m tools.sweep")
    except (KubedialError, OSError) as error:
        sys.exit(f"error: {error}")
