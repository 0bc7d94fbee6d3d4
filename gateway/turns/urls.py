from django.urls import path

from gateway.turns.api import TurnsView

urlpatterns = [path("api/v1/turns", TurnsView.as_view())]
