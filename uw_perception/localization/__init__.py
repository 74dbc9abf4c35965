"""From boxes to positions in metres."""
