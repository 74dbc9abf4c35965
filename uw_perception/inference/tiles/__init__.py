"""Small animals in large pictures: where the tiles lie, how large they should be, and how their boxes are joined."""
