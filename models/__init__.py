"""Worked models to copy: simulators and hand-built PyMC models."""
