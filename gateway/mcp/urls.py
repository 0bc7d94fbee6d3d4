from django.urls import path

from gateway.mcp.view import McpView

urlpatterns = [path("mcp", McpView.as_view())]
