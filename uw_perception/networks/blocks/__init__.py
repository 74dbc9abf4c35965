"""The blocks that YOLOv8-MU and DSW-YOLOv8n add to YOLOv8."""
