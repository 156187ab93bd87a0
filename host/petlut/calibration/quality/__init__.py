"""How good a fit is, and whether its numbering can be trusted."""
