"""Boards, netlists and the command that builds them."""
