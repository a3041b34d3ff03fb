"""The `ingraft` command."""

import sys

from . import _core


def main() -> int:
    return _core.main(["ingraft", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
