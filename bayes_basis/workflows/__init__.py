"""Whole tasks built from the other layers: running a simulator, rehearsing and comparing."""
