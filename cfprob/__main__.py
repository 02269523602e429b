"""`python -m cfprob` is the command line."""

import sys

from cfprob.cli.app import main

if __name__ == "__main__":
    sys.exit(main())
