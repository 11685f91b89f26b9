"""Drawing a split in which no picture and no product lies on two sides."""
