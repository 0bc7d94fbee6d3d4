from django.urls import include, path

from toolcrib.operations import health

urlpatterns = [
    path("healthz", health.healthz),
    path("readyz", health.readyz),
    path("", include("gateway.mcp.urls")),
]
