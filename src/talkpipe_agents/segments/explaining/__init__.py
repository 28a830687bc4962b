"""What agent steps can reach and spend, found without running anything."""
