"""Ground truth: label files in three formats, and the rules that join it to frames."""
