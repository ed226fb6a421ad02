"""Print the JSON Schema of a config, for completion in an editor.

  ipuopts schema > ipuopts.schema.json

Then start a config with:  # yaml-language-server: $schema=ipuopts.schema.json"""

from __future__ import annotations

import argparse
import sys

from ipuopts.cli.common import FINE
from ipuopts.report.json_schema import json_schema
from ipuopts.report.machine import as_json


def arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> int:
    sys.stdout.write(as_json(json_schema()))
    return FINE
