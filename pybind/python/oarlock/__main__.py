"""The `oarlock` command."""

import signal
import sys

from oarlock import _native


def main() -> int:
    # Python's handler would only take note of Ctrl-C until the native code returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(sys.argv)


if __name__ == "__main__":
    sys.exit(main())
