"""Form fields for JSON and names, and a form that edits a manifest's spec one field at a time."""

import copy
from collections.abc import Iterable
from typing import Any, ClassVar

from django import forms
from pydantic import BaseModel, ValidationError

from common.errors import Refused
from common.models import Team, valid_name
from common.roles import Actor, Role
from common.templatetags.crib import pretty
from registry import documents


class Prose(forms.CharField):
    def __init__(self, rows: int = 3, attributes: dict[str, str] | None = None, **options: Any) -> None:
        super().__init__(widget=forms.Textarea({"rows": rows, **(attributes or {})}), **options)

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")  # as browsers send every line break


def _as_code(example: str) -> dict[str, str]:
    return {"class": "tc-mono", "spellcheck": "false", "placeholder": example and f"e.g. {example}"}


class Rule(Prose):
    def __init__(self, example: str, **options: Any) -> None:
        super().__init__(1, _as_code(example), required=False, **options)


class Document(Prose):
    """Takes JSON or YAML, and shows a stored value as one of them."""

    def __init__(self, rows: int, example: str = "", *, as_yaml: bool = False, **options: Any) -> None:
        super().__init__(rows, {**_as_code(example), "data-code": ""}, strip=False, **options)
        self.write = documents.write if as_yaml else pretty

    def prepare_value(self, value: Any) -> Any:
        return value if value is None or isinstance(value, str) else self.write(value)

    def clean(self, value: Any) -> Any:
        text = super().clean(value)
        if not text.strip() and not self.required:
            return None
        try:
            first, *others = documents.read(text, str(self.label))
        except Refused as refusal:
            raise forms.ValidationError(str(refusal)) from None
        if others:
            raise forms.ValidationError("Give one JSON or YAML value.")
        return first.value


class Names(forms.CharField):
    """A list, typed with commas."""

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str] | None:
        return [name.strip() for name in super().clean(value).split(",") if name.strip()] or None


class Name(forms.CharField):
    """A name that may be new. Those that exist are offered as suggestions."""

    default_validators = [valid_name]

    def suggest(self, names: Iterable[str]) -> None:
        self.suggestions = list(names)
        self.widget.attrs.update(list=f"suggested-{self.label}", autocomplete="off")
        if len(self.suggestions) == 1 and self.required:
            self.initial = self.suggestions[0]


def offer(form: forms.Form, field: str, names: Iterable[str]) -> None:
    found = form.fields[field]
    if isinstance(found, Name):
        found.suggest(names)
    elif isinstance(found, forms.ChoiceField):
        found.choices = [(name, name) for name in names]


def teams_of(actor: Actor) -> list[str]:
    return list(Team.objects.values_list("name", flat=True)) if actor.has(Role.ADMIN) else sorted(actor.teams)


class SpecForm(forms.Form):
    """`paths` says where in the spec each field belongs. The field `rest`, if there is one, holds all else."""

    spec_class: ClassVar[type[BaseModel]]
    paths: ClassVar[dict[str, str]]

    @classmethod
    def take_apart(cls, written: dict[str, Any]) -> dict[str, Any]:
        rest, initial = copy.deepcopy(written), {}
        for field, path in cls.paths.items():
            group, _, key = path.rpartition(".")
            holder = rest.get(group, {}) if group else rest
            # An empty list can mean something that an empty box does not, as with `result.fields`.
            if holder.get(key) not in (None, []):
                initial[field] = holder.pop(key)
            if group and not holder:
                rest.pop(group, None)
        return {**initial, "rest": rest or None}

    def clean(self) -> None:
        if self.errors:
            return
        try:
            self.cleaned_data["spec"] = self.spec_class.model_validate(self.put_together())
        except ValidationError as invalid:
            for error in invalid.errors():
                path, cause = ".".join(map(str, error["loc"])), error["msg"].removeprefix("Value error, ")
                self.add_error(*self.locate(path, self.plainer(path, error["type"]) or cause))

    def plainer(self, path: str, kind: str) -> str:
        """Our own words for one of pydantic's complaints."""
        return "There is no such setting." if kind == "extra_forbidden" else ""

    def put_together(self) -> dict[str, Any]:
        written = self.cleaned_data.get("rest") or {}
        for field, path in self.paths.items():
            value = self.cleaned_data.get(field)
            if value is None or value == "" or value is False:
                continue
            group, _, key = path.rpartition(".")
            holder = written.setdefault(group, {}) if group and isinstance(written, dict) else written
            if not isinstance(holder, dict):
                raise forms.ValidationError({"rest": f"{group or 'This'} must be a mapping of names to values."})
            if holder.setdefault(key, value) != value:
                raise forms.ValidationError({"rest": f"{path} has a field of its own above. Give it once."})
        return written

    def locate(self, path: str, message: str) -> tuple[str | None, str]:
        """The field beside which a message about `path` belongs, and the message as it should read there."""
        for field, own in self.paths.items():
            if path == own or path.startswith(f"{own}."):
                return field, message if path == own else f"{path.removeprefix(f'{own}.')}: {message}"
        return "rest" if path and "rest" in self.fields else None, f"{path}: {message}" if path else message
