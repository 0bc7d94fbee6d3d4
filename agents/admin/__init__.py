"""Importing a page's module registers it."""

from agents.admin import agent_pages, model_pages, run_pages, webhook_pages

__all__ = ["agent_pages", "model_pages", "run_pages", "webhook_pages"]
