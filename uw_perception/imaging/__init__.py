"""Work on pixels: codecs, annotation, similarity and the water model."""
