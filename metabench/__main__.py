"""The entry point. The command line is slow to import, and Ctrl-C may come meanwhile."""

import sys


def main() -> None:
    try:
        from metabench import cli
    except KeyboardInterrupt:
        sys.exit(130)
    cli.main()


if __name__ == "__main__":
    main()
