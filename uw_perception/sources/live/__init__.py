"""Live video from the network or a camera device, as packets."""
