"""`Detector`: letterbox, back ends and NMS. torch is imported only by the back ends that need it."""
