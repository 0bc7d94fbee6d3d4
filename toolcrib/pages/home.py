from django.http import HttpRequest, HttpResponse

from common.admin import EVERYONE, page, render


@page("", "index", EVERYONE)
def home(request: HttpRequest) -> HttpResponse:
    return render(request, "admin/base.html", "Home")
