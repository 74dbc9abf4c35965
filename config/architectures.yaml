# YOLOv8 with some layers replaced. Layers 2, 4, 6 and 8 are the backbone's C2f blocks, 9 is SPPF,
# and 12, 15, 18 and 21 are the neck's C2f blocks. See docs/training.md.
yolov8n: {}
dsw-yolov8n:
  blocks: {6: deformable, 8: deformable, 9: sppf_simam}
yolov8-mu:
  blocks: &mu {4: lark, 6: lark, 8: swin, 9: sppfcspc_ema, 12: fusion, 15: fusion, 18: fusion, 21: fusion}
yolov8-mu-s:
  size: s
  blocks: *mu

# Ablations: one change to YOLOv8n each.
lark-middle:
  blocks: {4: lark, 6: lark}
lark-last:
  blocks: {8: lark}
swin-middle:
  blocks: {4: swin, 6: swin}
swin-last:
  blocks: {8: swin}
fusion-all:
  blocks: {12: fusion, 15: fusion, 18: fusion, 21: fusion}
fusion-last:
  blocks: {21: fusion}
sppfcspc-ema:
  blocks: {9: sppfcspc_ema}
deformable:
  blocks: {6: deformable, 8: deformable}
simam:
  blocks: {9: sppf_simam}
