from django.urls import path

from gateway.api.calls import CallsView, CallView, ConfirmView
from gateway.api.tools import ToolsView
from gateway.mcp.view import McpView
from gateway.turns.api import TurnsView

urlpatterns = [
    path("api/v1/calls", CallsView.as_view()),
    path("api/v1/calls/<uuid:id>", CallView.as_view()),
    path("api/v1/calls/<uuid:id>/confirm", ConfirmView.as_view()),
    path("api/v1/tools", ToolsView.as_view()),
    path("api/v1/turns", TurnsView.as_view()),
    path("mcp", McpView.as_view()),
]
