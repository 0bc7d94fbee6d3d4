"""How the admin looks. The settings import this module, so it must not import models."""

from typing import Any

UNFOLD: dict[str, Any] = {
    "SITE_TITLE": "Toolcrib",
    "SITE_HEADER": "Toolcrib",
    "SITE_FAVICONS": [{"rel": "icon", "type": "image/svg+xml", "href": "/static/toolcrib/logo.svg"}],
    "STYLES": ["/static/toolcrib/admin.css"],
    "SCRIPTS": ["/static/toolcrib/admin.js"],
    "GLOBAL_CALLBACK": "toolcrib.pages.navigation.frame",
}
