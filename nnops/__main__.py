"""``python -m nnops``."""

import sys

from nnops._cli import main

if __name__ == "__main__":
    sys.exit(main())
