"""The same runner in Ray actors. The driver keeps order, limits, approvals and the journal."""
