"""Parses a command line as one kubelet release does, and applies it over the files' values."""

import re
from typing import Any, NamedTuple

from kubedial.engine.documents.text import PLACEHOLDER, PLACEHOLDER_FIX
from kubedial.engine.findings import Finding, Origin
from kubedial.engine.layers import Layers
from kubedial.engine.loading import decode_messages
from kubedial.engine.loading.draft import Draft
from kubedial.engine.loading.flag_edits import with_edited_flags
from kubedial.engine.loading.flag_values import SYNTAXES
from kubedial.engine.loading.flags import GREEDY_SWITCHES, Argument, locate_flag, split_flags
from kubedial.engine.release import Release
from kubedial.engine.scalars import parse_duration
from kubedial.engine.schema import Flag, flag_releases, schema_for

_OPEN_TEMPLATE = re.compile(r"(?:\{\{|\{%|<%|\$\()[^})>]*+\Z")
"""Matches a word after which a template's expression goes on, because it has spaces."""

_RESETTING_FLAGS = ("log-json-split-stream", "log-text-split-stream")


class _ParsedFlag(NamedTuple):
    flag: Flag
    value: Any
    origin: Origin


class CommandLine:
    def __init__(self, layers: Layers, release: Release, origin: Origin | None = None) -> None:
        """With `origin`, every value gets that one instead of its flag's."""
        self._fixed_origin = origin
        self._layers, self._schema = with_edited_flags(layers), schema_for(release)
        self._is_known_release = release == self._schema.release
        self._parsed: list[_ParsedFlag] = []
        self.findings = list(layers.flag_findings)
        if self._layers.flags:
            self._read_all()

    def _read_all(self) -> None:
        from kubedial.engine.redaction import is_secret_flag  # Slow to import.

        previous: Argument | None = None
        after_secret = in_template = False
        for argument in split_flags(self._layers.flags):
            word = " ".join(self._layers.flags[argument.first : argument.last + 1])
            if not argument.name and (in_template or PLACEHOLDER.search(word)):
                message = "the kubelet takes only flags, and a placeholder is not one"
                self._report_malformed(message, PLACEHOLDER_FIX, argument)
            elif argument.name:
                after_secret = is_secret_flag(argument.name)
                self._read(argument, swallowed=self._takes_next_word(previous))
            else:
                self._report_stray(argument, previous, quote=not after_secret)
                after_secret = after_secret or is_secret_flag(argument.value or "")
            in_template = bool(_OPEN_TEMPLATE.search("{{" * in_template + word))
            previous = None if self._takes_next_word(previous) else argument
        if previous and self._takes_next_word(previous):
            message = f"--{previous.name} may not come last without a value"
            self._report_malformed(message, f"Write --{previous.name}=true.", previous)

    def gates(self) -> dict[str, bool]:
        """Return the gates that the flags set. They apply even before the files are read."""
        repeats = [each.value for each in self._parsed if each.flag.kind == "gates"]
        return {name: on for repeat in repeats for name, on in repeat.items()}

    def fieldless_flags(self) -> dict[str, str]:
        """Return the flags that set no field, each in one canonical spelling."""
        values: dict[str, Any] = {}
        for flag, value, _ in self._parsed:
            if not flag.field:
                earlier = values.get(flag.name, {})
                values[flag.name] = earlier | value if isinstance(value, dict) else value
        return {name: _format_value(value) for name, value in values.items()}

    def origins(self) -> dict[str, Origin]:
        return {flag.name: origin for flag, _, origin in self._parsed}

    def apply(self, draft: Draft) -> None:
        """Set the field of each flag in `draft`."""
        self._reset_split_streams(draft)
        # Two flags add to what the files say. The others replace it.
        adding = {"feature-gates", "vmodule"}
        for flag, value, origin in self._parsed:
            field = self._schema.field(flag.field)
            if not flag.field or field is None or value is None:
                continue
            if isinstance(value, dict):
                if flag.name not in adding:
                    draft.remove(field, origin)
                _add_entries(draft, flag, value, origin)
            elif flag.name in adding:
                draft.set(flag.field, (draft.get(*flag.field) or []) + value, origin)
            elif field.kind == "duration-or-int" and isinstance(draft.get(*flag.field), int):
                draft.set(flag.field, parse_duration(value), origin)  # It keeps the file's form.
            else:
                draft.set(flag.field, value, origin)
            if SYNTAXES[flag.kind].accumulates:
                adding.add(flag.name)

    def _reset_split_streams(self, draft: Draft) -> None:
        """Set two fields to false, as the kubelet does when it declares their flags."""
        for name in _RESETTING_FLAGS:
            flag = self._schema.flags.get(name)
            if flag and (setting := draft.leaves.get(flag.field)) and setting.value:
                draft.set(flag.field, False, Origin("default", f"of --{name}"))
                self.findings.append(decode_messages.only_by_flag(flag, setting.origin))

    def _takes_next_word(self, argument: Argument | None) -> bool:
        has_files = bool(self._layers.config or self._layers.drop_ins)
        return has_files and bool(argument and argument.bare and argument.name in GREEDY_SWITCHES)

    def _read(self, argument: Argument, swallowed: bool) -> None:
        flag = self._schema.flags.get(argument.name)
        if flag is None:
            self._report_unknown(argument)
            # If the kubelet does have it, a change to it must still count as a change.
            unknown = Flag(argument.name, "string", deprecated=False, field=())
            value = "true" if argument.value is None else argument.value
            self._parsed.append(_ParsedFlag(unknown, value, self._origin(argument)))
            return
        syntax = SYNTAXES[flag.kind]
        is_unfilled = bool(PLACEHOLDER.search(argument.value or ""))
        try:
            if argument.value is None:
                raise ValueError("it needs a value")
            value = syntax.parse(argument.value)
        except ValueError as error:
            fix = f"Write it as --{flag.name}={syntax.example}."
            message = f"--{flag.name} is malformed: {error}"
            self._report_malformed(message, PLACEHOLDER_FIX if is_unfilled else fix, argument)
            return
        if is_unfilled and flag.kind != "headers":
            self.findings.append(decode_messages.placeholder(flag.field, self._origin(argument)))
        if flag.name == "help" or (flag.name == "version" and value is True):
            message = f"with --{flag.name} the kubelet prints something and exits"
            self._report_malformed(message, "Remove it.", argument)
        elif swallowed and flag.field:
            self._report_swallowed(flag, argument)
        else:
            self._parsed.append(_ParsedFlag(flag, value, self._origin(argument)))

    def _report_unknown(self, argument: Argument) -> None:
        name, release = argument.name, self._schema.release
        message, fix = f"--{name} is not a flag of kubelet {release}", "Remove it."
        if len(self.findings) < decode_messages.MAX_SUGGESTIONS:
            if releases := flag_releases(name):
                message += f": it {decode_messages.describe_availability(releases, release)}"
            elif PLACEHOLDER.search(self._layers.flags[argument.first].partition("=")[0]):
                fix = PLACEHOLDER_FIX
            else:
                from kubedial.engine.loading.misnamed import suggest_for_flag

                fix = suggest_for_flag(name, self._schema)
        may_be_new = not self._is_known_release and not flag_releases(name)
        report = Finding.warning if may_be_new else Finding.error
        self.findings.append(report("flag-unknown", message, fix, self._origin(argument)))

    def _report_stray(self, argument: Argument, previous: Argument | None, quote: bool) -> None:
        from kubedial.engine.loading.misnamed import suggest_for_stray

        word = (argument.value or "").partition("=")[0]
        fix = suggest_for_stray(word, self._schema)
        if not fix and previous and previous.bare and not word.startswith("-"):
            fix = f"A switch takes its value only after `=`: write --{previous.name}={word}."
        fix = fix or "Start a flag with two dashes, and put quotes around a value that has spaces."
        shown = repr(word) if quote else "a word"
        message = f"the kubelet takes only flags, and {shown} is not one"
        self._report_malformed(message, fix, argument)

    def _report_swallowed(self, flag: Flag, argument: Argument) -> None:
        switch = self._layers.flags[argument.first - 1]
        message = f"--{flag.name} is ignored: the kubelet takes it for the value of {switch}"
        fix, origin = f"Write {switch}=true.", self._origin(argument)
        self.findings.append(Finding.warning("flag-ignored", message, fix, origin, flag.field))

    def _report_malformed(self, message: str, fix: str, argument: Argument) -> None:
        flag = self._schema.flags.get(argument.name)
        field, origin = flag.field if flag else (), self._origin(argument)
        self.findings.append(Finding.error("flag-malformed", message, fix, origin, field))

    def _origin(self, argument: Argument) -> Origin:
        return self._fixed_origin or locate_flag(argument, self._layers)


def _add_entries(draft: Draft, flag: Flag, entries: dict[str, Any], origin: Origin) -> None:
    existing = draft.maps.setdefault(flag.field, {})
    for key, value in entries.items():
        # The flag has just emptied this map. Keep that out of the history of a key that it sets.
        settings = draft.history.get((*flag.field, key))
        if settings and settings[-1].value is None and settings[-1].origin == origin:
            settings.pop()
        earlier = existing[key].value if flag.kind == "headers" and key in existing else None
        draft.set_entry(flag.field, key, earlier + value if earlier else value, origin)


def _format_value(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{key}={value[key]}" for key in sorted(value))
    return str(value).lower() if isinstance(value, bool) else str(value)
