"""Finding the crystals in a flood, and giving each its row and column."""
