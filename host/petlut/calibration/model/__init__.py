"""The model of a flood, the table that it gives, and the forms in which a table is stored."""
