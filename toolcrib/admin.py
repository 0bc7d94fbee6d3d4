"""Django imports this module at start-up. Importing a page's module is what puts it on the site."""

from toolcrib.compliance import pages as compliance
from toolcrib.pages import home, logins

__all__ = ["compliance", "home", "logins"]
