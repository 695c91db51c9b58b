"""Runs a script or a module as Python would, with oarlock in Paddle's place."""

import os
import runpy
import sys

from oarlock import compat

USAGE = "usage: python -m oarlock.compat (SCRIPT | -m MODULE) [ARGUMENT ...] | --path"


def main() -> int:
    match sys.argv[1:]:
        case ["--path"]:
            print(compat.path())
        case ["-h" | "--help"]:
            print(USAGE)
        case ["-m", module, *arguments]:
            _take_over([module, *arguments])
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *arguments] if not script.startswith("-"):
            if not os.path.exists(script):
                print(f"error: {script} does not exist", file=sys.stderr)
                return 2
            sys.path[0] = os.path.dirname(os.path.abspath(script))
            _take_over([script, *arguments])
            runpy.run_path(script, run_name="__main__")
        case _:
            print(USAGE, file=sys.stderr)
            return 2
    return 0


def _take_over(argv: list[str]) -> None:
    compat.install()
    # The Pythons that the program starts find the stand-in through this variable.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [compat.path(), os.environ.get("PYTHONPATH")]))
    sys.argv = argv


if __name__ == "__main__":
    sys.exit(main())
