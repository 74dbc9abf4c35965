"""Readers of label formats, one module a format."""
