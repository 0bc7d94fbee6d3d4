"""How the admin looks. The settings import this module, so it must not import models."""

from typing import Any

UNFOLD: dict[str, Any] = {"SITE_TITLE": "Toolcrib", "SITE_HEADER": "Toolcrib"}
