"""The detection loss, its box terms and its label assigner."""
