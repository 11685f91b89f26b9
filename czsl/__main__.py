"""`python -m czsl` runs the copy of czsl in the current folder, with any methods added to it."""

from czsl.cli import main

main()
