"""Runs the command line as `python -m graphlens`."""

import sys

from graphlens.cli import main

sys.exit(main())
