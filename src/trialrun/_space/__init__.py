"""Flag types and ranges, parsing them, and mapping them to the unit interval."""
