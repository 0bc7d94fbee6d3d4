"""What every entry point does before it imports Django."""

import os
import sys
from pathlib import Path


def bootstrap() -> None:
    # A wheel carries the apps in this folder, so that they cannot collide with `openai-agents`.
    bundled = Path(__file__).parent / "_apps"
    if bundled.is_dir() and str(bundled) not in sys.path:
        sys.path.insert(0, str(bundled))
    os.environ["DJANGO_SETTINGS_MODULE"] = "toolcrib.settings"
