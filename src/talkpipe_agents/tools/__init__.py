"""Tools: the registry, and one form for every kind of tool."""
