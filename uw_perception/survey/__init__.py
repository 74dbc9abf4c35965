"""From a dive to counts, and to the frames most worth labelling."""
