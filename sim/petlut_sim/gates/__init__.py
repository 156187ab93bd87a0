"""A simulator of what synthesis made of a board: its look-up tables, carries, registers and RAMs."""
