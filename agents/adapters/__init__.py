"""One adapter for each model API. Each imports its SDK only to send, so web processes never load one."""

from agents.adapters.base import Adapter
from agents.adapters.chat import Chat
from agents.adapters.messages import Messages
from agents.adapters.responses import Responses

ADAPTERS: dict[str, Adapter] = {adapter.dialect: adapter for adapter in (Messages(), Responses(), Chat())}
