"""A package, so that its conftest does not shadow the one that other tests import."""
