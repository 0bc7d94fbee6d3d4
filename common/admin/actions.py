"""A change of state as a dialog: GET says what will happen, and only POST does it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme

from common.admin.site import actor_of, page, render
from common.errors import Forbidden, Refused
from common.roles import Role

KEPT = "Kept in the audit log for good, so name no customer in it."


class ReasonForm(forms.Form):
    reason = forms.CharField(required=False, max_length=500, help_text=KEPT)


class RevealForm(forms.Form):
    reason = forms.CharField(max_length=500, help_text=KEPT)


@dataclass(frozen=True)
class Button:
    label: str
    url: str
    icon: str = ""
    tone: str = ""
    dialog: bool = False


class Action:
    """The operation that `run` calls checks permission itself; `roles` and `allowed` close the door before it."""

    name: ClassVar[str]  # in its URL
    label: ClassVar[str]
    submit_label: ClassVar[str] = ""  # for the form's own button, where `label` would not do
    icon: ClassVar[str] = ""  # a Material Symbol
    tone: ClassVar[str] = ""  # "primary" or "danger"
    roles: ClassVar[tuple[Role, ...]] = (Role.ADMIN,)
    form_class: ClassVar[type[forms.Form]] = forms.Form
    template: ClassVar[str] = "admin/action.html"
    dialog: ClassVar[bool] = True  # False for a form that needs a whole page
    in_rows: ClassVar[bool] = False  # also offered on each row of the list
    in_bulk: ClassVar[bool] = False  # also offered for the ticked rows

    def __init__(self, request: HttpRequest, target: Any = None, back: str = "") -> None:
        self.request, self.actor, self.target = request, actor_of(request), target
        self.back = back

    def allowed(self) -> bool:
        """Whether this person may do it to this target."""
        return True

    def applies(self) -> bool:
        """Whether the target's state calls for the button."""
        return True

    def title(self) -> str:
        return f"{self.label} {self.target}" if self.target else self.label

    def consequences(self) -> list[str]:
        return []

    def initial(self) -> dict[str, Any]:
        return {}

    def prepare(self, form: forms.Form) -> None:
        """Set choices that depend on the person or the target."""

    def context(self) -> dict[str, Any]:
        return {}

    def run(self, data: dict[str, Any]) -> str | HttpResponseBase:
        """Call the operation. Return a sentence that says what was done, or a response."""
        raise NotImplementedError

    def offered(self) -> bool:
        return self.actor.has(*self.roles) and self.allowed() and self.applies()

    def button(self, url: str) -> Button:
        return Button(self.label, url, self.icon, self.tone, self.dialog)

    def respond(self) -> HttpResponseBase:
        if not self.allowed():
            raise Forbidden(f"{self.actor.name} may not do this: {self.title()}.")
        form = self.form(bound=self.request.method == "POST")
        if form.is_valid():
            try:
                done = self.run(form.cleaned_data)
            except Forbidden as refusal:
                form.add_error(None, str(refusal))
                return self.show(form, 403)
            except Refused as refusal:
                self.explain(refusal, form)
            else:
                return self.finish(done) if isinstance(done, str) else done
        return self.show(form, 400 if form.is_bound else 200)

    def explain(self, refusal: Refused, form: forms.Form) -> None:
        form.add_error(None, str(refusal))

    def form(self, bound: bool) -> forms.Form:
        data, files = (self.request.POST, self.request.FILES) if bound else (None, None)
        self.shown_form = self.form_class(data, files, initial=self.initial(), label_suffix="")
        self.prepare(self.shown_form)
        return self.shown_form

    def show(self, form: forms.Form | None = None, status: int = 200, **more: Any) -> HttpResponse:
        context = {"action": self, "form": form or self.shown_form, "back": self.destination(), **self.context()}
        return render(self.request, self.template, self.title(), {**context, **more}, status)

    def report(self, template: str, title: str = "", **context: Any) -> HttpResponse:
        """A page of results, where one sentence would not do."""
        return render(self.request, template, title or self.title(), {"back": self.destination(), **context})

    def finish(self, message: str, url: str = "") -> HttpResponse:
        messages.success(self.request, message)
        return redirect(url or self.destination())

    def destination(self) -> str:
        asked = self.request.GET.get("next", "")
        if asked.startswith("/") and url_has_allowed_host_and_scheme(asked, None):
            return asked
        return self.back or reverse("admin:index")


def in_bulk(request: HttpRequest, kind: type[Action], targets: list[Any], back: str) -> HttpResponseBase:
    """The list posts its ticked rows here to be shown, and this page posts them again with `confirmed`."""
    actions = [action for target in targets if (action := kind(request, target, back)).offered()]
    if not actions:
        messages.warning(request, f"{kind.label}: none of the ticked rows is open to that.")
        return redirect(back)
    form = actions[0].form(bound="confirmed" in request.POST)
    if not form.is_valid():
        context = {"actions": actions, "action": actions[0], "form": form, "back": back}
        context["left_out"] = len(targets) - len(actions)
        return render(request, "admin/bulk_action.html", f"{kind.label}: {len(actions)} selected", context)
    done = 0
    for action in actions:
        try:
            action.run(form.cleaned_data)
            done += 1
        except Refused as refusal:
            messages.error(request, str(refusal))
    if done:
        messages.success(request, f"{kind.label}: done for {done} of {len(targets)}.")
    return redirect(back)


def action_page(route: str, name: str) -> Callable[[type[Action]], type[Action]]:
    """Serve an action that belongs to no list. Its target is the route's one argument, if it has one."""

    def register(kind: type[Action]) -> type[Action]:
        @page(route, name, kind.roles, post=True)
        def view(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
            return kind(request, *arguments.values()).respond()

        return kind

    return register
