"""Django imports this module at start-up. Importing a page's module is what puts it on the site."""

from toolcrib.compliance import pages as compliance
from toolcrib.pages import approvals, callers, home, incident, logins, people, tools, versions

__all__ = ["approvals", "callers", "compliance", "home", "incident", "logins", "people", "tools", "versions"]
