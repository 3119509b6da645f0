"""`python -m stillheart.cli`."""

import sys

from stillheart.cli.main import main

sys.exit(main())
