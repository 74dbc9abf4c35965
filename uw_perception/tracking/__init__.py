"""Track ids and 3D positions."""
