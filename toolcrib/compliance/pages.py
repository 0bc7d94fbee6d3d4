"""Importing a page's module is what puts it on the site."""

from toolcrib.compliance import access_report, events, keeping, key_activity, proof, story

__all__ = ["access_report", "events", "keeping", "key_activity", "proof", "story"]
