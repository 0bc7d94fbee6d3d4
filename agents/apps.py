from django.apps import AppConfig


class AgentsConfig(AppConfig):
    name = "agents"

    def ready(self) -> None:
        from agents import standing
        from gateway.turns import hosts

        hosts.CHECKS.append(standing.lapse_for_calls)
