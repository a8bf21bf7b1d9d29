"""`python -m spacebox`."""

from spacebox.cli.main import main

main()
