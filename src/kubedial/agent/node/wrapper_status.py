"""Says why the kubelet's next start would not get our --config-dir, or our edits to its flags."""

import time

from kubedial.agent.node import reloads
from kubedial.agent.node.units import wrapper
from kubedial.engine.effective import Effective
from kubedial.sources.kubelet import is_kubelet, passes_arguments_on
from kubedial.sources.units import Unit

_OBSTACLE_LIFETIME = 5  # Finding one inspects every process, and a trial asks every second.
_obstacles: dict[float, str] = {}


def explain_unwrappable(unit: Unit) -> str:
    """Return why no install could give this unit a wrapper that works, or ""."""
    command = unit.written_command()
    if command and not passes_arguments_on(command):
        return f"{unit.name} runs {command.program}, which passes no arguments on to the kubelet"
    if refusal := reloads.predict_generated(unit).refusal:
        return f"kubedial cannot wrap the command of {unit.name}: {refusal}"
    return ""


def _explain_inactive(unit: Unit, config: Effective) -> str:
    """Return why the next start will not go through the wrapper, and what to do, or ""."""
    if wrapper.is_active(unit):
        return ""
    if reason := explain_unwrappable(unit):
        return reason
    if not (wrapper.is_generator_intact() and wrapper.is_intact()):
        file = wrapper.SCRIPT if wrapper.is_generator_intact() else wrapper.GENERATOR
        return f"{file} is missing or damaged. On the node, run: kubedial agent install"
    if obstacle := _describe_obstacle(config):
        return f"kubedial's wrapper waits for the next boot or reload of systemd: {obstacle}"
    return f"systemd has not run {wrapper.GENERATOR}. On the node, run: kubedial agent install"


def _describe_obstacle(config: Effective) -> str:
    period = time.monotonic() // _OBSTACLE_LIFETIME
    if period not in _obstacles:
        _obstacles.clear()
        _obstacles[period] = reloads.describe_obstacle(config)
    return _obstacles[period]


def explain_missing_config_dir(unit: Unit, config: Effective) -> str:
    """Return why the kubelet has no --config-dir, and what to do."""
    if reason := explain_unwrappable(unit):
        return f"{reason}. Add {wrapper.CONFIG_DIR_FLAG} to the kubelet's flags yourself"
    return _explain_inactive(unit, config)


def explain_flags_unavailable(unit: Unit, config: Effective) -> str:
    """Return why our edits to flags would not reach the kubelet, or "" if they would."""
    if (command := unit.written_command()) and not is_kubelet(command.program):
        return f"{unit.name} runs {command.program}, and kubedial cannot edit the flags inside that"
    return _explain_inactive(unit, config)
