"""This package generates splits in which no picture and no product is in two splits."""
