"""`python -m czsl` is the command `czsl`."""

from czsl.cli import main

main()
