"""The node, its tools and the launch files' logic. No other package imports rclpy."""

from uw_perception.core.errors import ConfigError


def require_ros() -> None:
    """Raise `ConfigError` unless ROS 2 and vision_msgs can be imported."""
    try:
        import rclpy  # noqa: F401
        import vision_msgs.msg  # noqa: F401
    except ImportError as error:
        raise ConfigError(
            f"This needs ROS 2 with vision_msgs ({error}). Source your ROS installation and install "
            "ros-$ROS_DISTRO-vision-msgs, or run the command through scripts/run, which brings its own ROS."
        ) from error
