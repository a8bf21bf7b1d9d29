"""The `spacebox` command's entry, also as `python -m spacebox`."""

import os
import sys

from spacebox.host import loading


def main() -> None:
    # Where a standard stream is closed, the first socket would take its number and be read as stdin.
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
    try:
        with loading.for_good():
            from spacebox.cli.main import run
    except KeyboardInterrupt:  # the imports take long enough to be hit
        sys.exit(130)
    run()


if __name__ == "__main__":
    main()
