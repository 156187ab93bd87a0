"""The way of an event: position, lookup, flood and recorder."""
