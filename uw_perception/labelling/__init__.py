"""From a dive to the frames most worth labelling."""
