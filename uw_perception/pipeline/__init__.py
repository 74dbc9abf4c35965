"""What happens to each frame, in the node and offline alike."""
