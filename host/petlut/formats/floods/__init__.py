"""Floods in files."""
