"""A stand-in for a hosted model: a loopback server that speaks all three APIs, and says what a script tells it to."""

from agents.scripted.script import Conversation, Raw, Say, Seen, Use
from agents.scripted.server import ScriptedModel

__all__ = ["Conversation", "Raw", "Say", "ScriptedModel", "Seen", "Use"]
