# Copy this file, edit it, and pass it as params_file:=PATH. docs/node.md lists every parameter.
/**:
  ros__parameters:
    model: dsw-yolov8n
    image_topics: [camera/image_raw]
    confidence: 0.25
