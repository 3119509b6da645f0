"""`python -m stillheart.cli`."""

import sys

from stillheart.cli.main import start

sys.exit(start())
