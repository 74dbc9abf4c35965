"""The launch files' logic. It runs under ROS's own Python, so it needs nothing but PyYAML, and launch in `actions`."""
