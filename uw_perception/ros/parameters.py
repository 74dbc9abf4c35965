"""Declare the parameter table on a node."""

from __future__ import annotations

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.exceptions import ParameterException
from rclpy.node import Node

from uw_perception.errors import ConfigError
from uw_perception.node_parameters import PARAMETERS, Parameter, Settings, misspellings


def _descriptor(parameter: Parameter) -> ParameterDescriptor:
    # Dynamic typing lets `confidence:=1` and `image_topics:=/a` through; `Parameter.parse` checks the type instead.
    descriptor = ParameterDescriptor(description=parameter.description, dynamic_typing=True)
    descriptor.additional_constraints = f"one of {', '.join(parameter.choices)}" if parameter.choices else ""
    if parameter.limits:
        low, high = parameter.limits
        if isinstance(parameter.default, float):
            descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
        else:
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
    return descriptor


def declare(node: Node) -> Settings:
    """Declare every parameter, and return their checked values."""
    try:
        values = {
            name: parameter.parse(node.declare_parameter(name, parameter.default, _descriptor(parameter)).value)
            for name, parameter in PARAMETERS.items()
        }
    except ParameterException as error:
        raise ConfigError(str(error.args[0])) from error
    given = node._parameter_overrides  # rclpy has no public list of them
    if others := [name for name in given if not node.has_parameter(name)]:  # they may be other nodes', so never fatal
        ignored = f"These are not parameters of this node, and have no effect: {', '.join(others)}."
        node.get_logger().warning(" ".join([ignored, *misspellings(given)]))
    return Settings(**values)
