"""``python -m crl_bench``."""

import sys

from crl_bench.cli import main

if __name__ == "__main__":
    sys.exit(main())
