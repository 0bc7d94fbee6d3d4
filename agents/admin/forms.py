from typing import Any, TypeVar

from django import forms
from pydantic import BaseModel, ValidationError

from common import jsontext
from common.errors import Refused
from common.models import valid_name
from registry import documents

Form = TypeVar("Form", bound=BaseModel)


class NameField(forms.CharField):
    def __init__(self) -> None:
        super().__init__(max_length=64, validators=[valid_name], help_text="It cannot be changed later.")


class ProseField(forms.CharField):
    def __init__(self, rows: int, **options: Any) -> None:
        super().__init__(widget=forms.Textarea({"rows": rows}), **options)

    def to_python(self, value: Any) -> str:
        return (super().to_python(value) or "").replace("\r\n", "\n")


class MappingField(forms.CharField):
    """YAML or JSON."""

    def __init__(self, rows: int, example: str, **options: Any) -> None:
        attributes = {"rows": rows, "class": "tc-mono", "spellcheck": "false", "placeholder": example}
        super().__init__(widget=forms.Textarea(attributes), required=False, strip=False, **options)

    def clean(self, value: Any) -> dict[str, Any]:
        if not (text := super().clean(value)).strip():
            return {}
        try:
            found = [document.value for document in documents.read(text, "This text")]
        except Refused as refusal:
            raise forms.ValidationError(str(refusal)) from None
        if len(found) != 1 or not isinstance(found[0], dict):
            raise forms.ValidationError("Write `name: value` lines, or a JSON object.")
        if flaw := jsontext.flaw(found[0]):
            raise forms.ValidationError(f"This cannot be kept exactly: {flaw}.")
        return found[0]


def validated(form: type[Form], values: dict[str, Any]) -> Form:
    try:
        return form.model_validate(values)
    except ValidationError as error:
        faults = [(".".join(map(str, one["loc"])), one["msg"].removeprefix("Value error, ")) for one in error.errors()]
        raise Refused(" ".join(f"{where}: {what}." if where else f"{what}." for where, what in faults[:3])) from None
