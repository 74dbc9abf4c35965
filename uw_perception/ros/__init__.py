"""The node, replay and live scoring: the only code that imports rclpy."""

from uw_perception.errors import ConfigError

try:
    import rclpy  # noqa: F401
    import vision_msgs.msg  # noqa: F401
except ImportError as error:
    raise ConfigError(
        f"This needs ROS 2 with vision_msgs ({error}). Source your ROS installation and install "
        "ros-$ROS_DISTRO-vision-msgs, or run the command through scripts/run, which brings its own ROS."
    ) from error
