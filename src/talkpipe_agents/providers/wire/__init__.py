"""The four wire protocols. Strands' providers format each request; our transport carries it."""
