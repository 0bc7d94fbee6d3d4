"""Configuration as YAML in Git."""

from toolcrib.manifest.applying import apply
from toolcrib.manifest.loading import Manifest, load, load_files

__all__ = ["Manifest", "apply", "load", "load_files"]
