"""Model sources: the registry, and one way to call each kind of model."""
