"""File writers, one module a format."""
