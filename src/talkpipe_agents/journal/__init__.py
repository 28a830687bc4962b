"""What we keep on disk, in SQLite: the journal of a run, and chat memory."""
