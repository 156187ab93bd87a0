"""Tables in use beside other programs: imported, compared, applied to events, and listed."""
