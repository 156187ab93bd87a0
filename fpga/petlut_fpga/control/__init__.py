"""Commands, table updates and the flash memory."""
