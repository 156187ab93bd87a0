"""Recordings of events in the formats of particular programs."""
