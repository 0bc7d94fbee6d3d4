from django.urls import path

from toolcrib.operations import health

urlpatterns = [
    path("healthz", health.healthz),
    path("readyz", health.readyz),
]
