# Named recipes for `train --recipe`. Each lists only what differs from the default; docs/training.md explains the keys.
default: {}

# Ultralytics' own settings, on which both papers build.
stock: &stock
  keep_classes: false
  optimizer: sgd
  rate: 0.01
  momentum: 0.937
  weight_decay: 0.0005
  bias_warmup_rate: 0.1
  nominal_batch: 64
  square: true
  aspect: [1, 1]
  tint: 0.03
  water: 0
  saturation: 0.7
  gain: 0.4

# YOLOv8-MU as its authors ran it. They started from COCO's yolov8n.pt; give that as --model if you have it.
mu-released:
  <<: *stock
  architecture: yolov8-mu
  start: yolov8n
  box_loss: mpdiou
  optimizer: adamw
  rate: 0.01
  rate_per_class: true
  momentum: 0.9
  bias_warmup_rate: 0

# YOLOv8-MU as its paper prints it.
mu-printed:
  <<: *stock
  architecture: yolov8-mu
  start: random
  box_loss: mpdiou-diagonal

dsw:
  <<: *stock
  architecture: dsw-yolov8n
  start: random
  box_loss: wise-iou-v3
  epochs: 200
  mosaic_share: 0.95

# URPC2020's frames are squeezed into squares, so they are stretched back towards a camera's 16:9.
urpc:
  start: random
  epochs: 400
  patience: 400
  batch: 32
  rate: 0.002
  aspect: [0.52, 1.07]
  mixup: 0.125

# For models that will meet other water. It needs sets from several sites, and --minutes or --epochs.
many-waters: &many-waters
  keep_classes: false
  epochs: 10000
  patience: 10000
  batch: 64
  rate: 0.0015
  warmup_epochs: 1
  mosaic_share: 0.85
  mixup: 0.1875
  scale: [0.4, 1.8]
  gain: 0.45
  tint: 0.2
  water: 0.3
  hue: 0.25
  clutter: 0.75

# The same where URPC2020's animals are learnt.
many-waters-urpc:
  <<: *many-waters
  square: true
  batch: 32
  scale: [0.5, 1.6]
  aspect: [0.52, 1.1]
  mixup: 0.0625
  hue: 0.16
