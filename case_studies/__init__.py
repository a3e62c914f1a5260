"""Studies on published data, and their loaders."""
