from django.urls import path

from toolcrib.operations import health, metrics, reference

urlpatterns = [
    path("healthz", health.healthz),
    path("readyz", health.readyz),
    path("metrics", metrics.metrics),
    path("api/schema", reference.schema, name="api_schema"),
    path("api/docs", reference.page, name="api_docs"),
]
