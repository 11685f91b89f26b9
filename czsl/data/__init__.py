"""This package turns folders, tables and archives of labelled images into a manifest."""
