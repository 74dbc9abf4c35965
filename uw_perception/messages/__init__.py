"""ROS messages to arrays and back. Everything here works without ROS."""
