"""ROS 1 and ROS 2 bags, whole or damaged. No file is ever written to."""
