"""Declare the parameter table on a node."""

from __future__ import annotations

from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.exceptions import ParameterException
from rclpy.node import Node

from uw_perception.errors import ConfigError
from uw_perception.inference.postprocess import Thresholds
from uw_perception.node_parameters import PARAMETERS, Parameter, refuse_misspellings
from uw_perception.options import THRESHOLDS

Settings = dict[str, Any]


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
    """Declare every parameter and return its checked value."""
    refuse_misspellings(node._parameter_overrides)  # rclpy has no public list of them
    try:
        settings = {
            name: parameter.parse(node.declare_parameter(name, parameter.default, _descriptor(parameter)).value)
            for name, parameter in PARAMETERS.items()
        }
    except ParameterException as error:
        raise ConfigError(str(error.args[0])) from error
    if others := [name for name in node._parameter_overrides if not node.has_parameter(name)]:
        node.get_logger().warning(f"These are not parameters of this node, and have no effect: {', '.join(others)}.")
    return settings


def thresholds(settings: Settings) -> Thresholds:
    return Thresholds(**{name: settings[name] for name in THRESHOLDS})
