"""The wires to the host and to the digitiser."""
