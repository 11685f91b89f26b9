"""Figures, the HTML report and tables."""
