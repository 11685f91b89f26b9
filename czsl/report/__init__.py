"""Present results to people: as PNG figures, as an HTML report and as tables."""
