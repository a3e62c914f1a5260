"""Population methods in the unit cube of prior quantiles. They know nothing of emulators."""
