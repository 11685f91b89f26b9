"""The layouts in which a folder holds its labels."""
