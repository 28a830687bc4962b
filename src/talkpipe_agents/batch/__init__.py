"""Many items: the ordered window, and what the items of one run share."""
