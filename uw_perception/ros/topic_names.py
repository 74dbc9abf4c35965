"""Check the topic names that a user gives."""

from __future__ import annotations

from rclpy.exceptions import InvalidTopicNameException
from rclpy.expand_topic_name import expand_topic_name
from rclpy.node import Node
from rclpy.validate_topic_name import validate_topic_name

from uw_perception.errors import ConfigError


def absolute_topic(node: Node, name: str) -> str:
    """`name` in the node's namespace, before remapping."""
    try:
        validate_topic_name(name)
    except InvalidTopicNameException as error:
        raise ConfigError(f"{name!r} is not a valid topic name: {' '.join(str(error).split())}") from error
    return str(expand_topic_name(name, node.get_name(), node.get_namespace()))
