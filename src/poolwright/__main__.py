"""`python -m poolwright` is the `poolwright` command."""

import sys

from poolwright.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
