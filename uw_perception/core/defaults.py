"""Defaults and choices that the commands, the node and the launch file share. Importing this costs nothing."""

DEFAULT_MODEL = "dsw-yolov8n"
BACKENDS = ("auto", "tensorrt", "cuda-graph", "openvino", "onnxruntime", "torch")
PRECISIONS = ("auto", "fp32", "fp16", "bf16", "int8")
IMAGE_SIZE_RANGE = (32, 4096)
CONFIDENCE = 0.25
SCORING_CONFIDENCE = 0.001
IOU = 0.7
MAX_DETECTIONS = 10_000  # as many as a label may hold
MIN_FRAMES = 5  # of a track that `survey` counts
EXTRACT_COUNT = 100
DEFAULT_TOPIC = "camera/image_raw"
FAULT_STATUS = 1  # a fault that may pass, so the launch file starts the node again
USER_ERROR_STATUS = 2  # a mistake that starting again cannot mend

# The options of `Detector.load`, which are node parameters and command options too.
RUNTIME = ("device", "backend", "precision", "image_size", "tiles")
THRESHOLDS = ("confidence", "iou", "max_detections", "classes")
