"""A tool-using agent as one bounded step of a talkpipe pipeline."""
