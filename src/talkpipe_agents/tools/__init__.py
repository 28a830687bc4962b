"""Tools: the registry, and one shape for every kind of tool."""
