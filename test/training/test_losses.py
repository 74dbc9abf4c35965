from types import SimpleNamespace

import pytest
import torch
from ultralytics.utils.loss import v8DetectionLoss

from uw_perception.networks.stock import DetectionModel
from uw_perception.training.losses.assigner import Targets, _covers, _overlaps, assign
from uw_perception.training.losses.box import WISE_MOMENTUM, BoxLoss
from uw_perception.training.losses.detection import DetectionLoss
from uw_perception.training.recipe import BOX_LOSSES

PREDICTED, TARGET = torch.tensor([[1.0, 1, 5, 4]]), torch.tensor([[2.0, 2, 6, 6]])
POSITIVE, DIAGONAL = torch.tensor([True]), torch.tensor([12_800.0])
HEIGHT, WIDTH, STRIDES = 128, 192, (8, 16, 32)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("mpdiou", 0.7623),
        ("mpdiou-diagonal", 0.7278),
        ("wise-iou-v1", 0.7761),
        ("wise-iou-v2", 0.9360),
        ("wise-iou-v3", 1.0147),
    ],
)
def test_check_values(kind, value):
    loss = BoxLoss(kind).eval()
    loss.mean.fill_(0.5)
    assert loss(PREDICTED, TARGET, POSITIVE, DIAGONAL).item() == pytest.approx(value, abs=1e-4)
    assert loss.mean == 0.5


def test_wise_iou_follows_the_positives_only():
    loss, both = BoxLoss("wise-iou-v3"), (torch.cat([PREDICTED, TARGET]), TARGET.expand(2, 4))
    loss(*both, torch.tensor([False, False]), DIAGONAL)
    assert loss.mean == 1
    loss(*both, torch.tensor([True, False]), DIAGONAL)
    assert loss.state_dict()["mean"].item() == pytest.approx(1 - WISE_MOMENTUM * 3 / 11, abs=2e-7)


def test_wise_iou_detaches_its_focus_and_the_hull():
    def gradient(function):
        box = PREDICTED.clone().requires_grad_()
        return torch.autograd.grad(function(box).sum(), box)[0]

    def by_hand(box):
        x1, y1, x2, y2 = box[0]
        shared = (x2 - 2) * (y2 - 2)
        plain = 1 - shared / ((x2 - x1) * (y2 - y1) + 16 - shared)
        return (((x1 + x2 - 8) ** 2 + (y1 + y2 - 8) ** 2) / 4 / 50).exp() * plain * (8 / 11) / (3 * 1.9 ** (8 / 11 - 3))

    torch.testing.assert_close(
        gradient(lambda box: BoxLoss("wise-iou-v3").eval()(box, TARGET, POSITIVE, DIAGONAL)), gradient(by_hand)
    )


def case(seed, counts, bins):
    """Random head outputs, and labels from tiny to large that overlap."""
    torch.manual_seed(seed)
    anchors = sum(HEIGHT * WIDTH // stride**2 for stride in STRIDES)
    boxes = torch.randn(len(counts), 4 * bins, anchors) + (
        2 if bins == 1 else -0.6 * torch.arange(4 * bins).remainder(bins)[:, None]
    )
    images = torch.repeat_interleave(torch.tensor(counts))
    centres, sizes = 0.2 + 0.6 * torch.rand(len(images), 2), 0.02 + 0.38 * torch.rand(len(images), 2) ** 2
    xyxy = torch.cat([centres - sizes / 2, centres + sizes / 2], 1) * torch.tensor([WIDTH, HEIGHT] * 2)
    classes = torch.randint(3, (len(images),))
    padded = Targets(*(torch.cat([part, part.new_zeros(7, *part.shape[1:])]) for part in (images, classes, xyxy)))
    batch = {"batch_idx": images.float(), "cls": classes.float(), "bboxes": torch.cat([centres, sizes], 1)}
    return boxes.requires_grad_(), (torch.randn(len(counts), 3, anchors) - 2).requires_grad_(), padded, batch


@pytest.fixture(scope="module", params=["yolov8n.yaml", "yolo26n.yaml"])
def stock(request):
    network = DetectionModel(request.param, nc=3, verbose=False)
    network.args = SimpleNamespace(box=7.5, cls=0.5, dfl=1.5)
    return v8DetectionLoss(network)


@pytest.mark.parametrize(
    ("seed", "counts"), list(enumerate([(0, 0), (1,), (5, 0, 12), (40, 3), (300, 1), (8, 8, 8, 8)]))
)
def test_loss_assignment_and_gradient_equal_ultralytics(stock, seed, counts):
    boxes, scores, targets, batch = case(seed, counts, stock.reg_max)
    maps = [torch.empty(len(counts), 1, HEIGHT // stride, WIDTH // stride) for stride in STRIDES]
    (positive, owner, _, points, stride), expected, _ = stock.get_assigned_targets_and_loss(
        {"boxes": boxes, "scores": scores, "feats": maps}, batch
    )
    actual = DetectionLoss("ciou", (HEIGHT, WIDTH), STRIDES)(boxes, scores, targets)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-6)
    ours, theirs = (torch.autograd.grad(terms.sum(), (boxes, scores)) for terms in (actual, expected))
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-6)

    assignment = assign(
        scores.sigmoid(),
        stock.bbox_decode(points, boxes.transpose(1, 2).contiguous()) * stride,
        points * stride,
        targets,
        16,
    )
    first_label = torch.tensor([0, *counts[:-1]]).cumsum(0)[:, None]
    assert torch.equal(assignment.positive, positive)
    assert torch.equal((assignment.owner - first_label)[positive], owner[positive].long())


@pytest.mark.parametrize("kind", BOX_LOSSES)
@pytest.mark.parametrize("counts", [(0, 0), (9, 2)])
def test_every_loss_has_a_finite_gradient(kind, counts):
    boxes, scores, targets, _ = case(0, counts, 16)
    terms = DetectionLoss(kind, (HEIGHT, WIDTH), STRIDES)(boxes.bfloat16(), scores.bfloat16(), targets)
    assert terms.dtype == torch.float32 and bool(terms[0] > 0) == bool(sum(counts))
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(terms.sum(), (boxes, scores)))


def test_the_gpus_form_of_the_overlaps_equals_the_cpus():
    _, _, targets, _ = case(0, (40, 3), 16)
    centres = torch.rand(500, 2) * torch.tensor([WIDTH, HEIGHT])
    xyxy = torch.cat([centres - 30 * torch.rand(2, 500, 2), centres + 30 * torch.rand(2, 500, 2)], 2)
    fixed, sparse = (_overlaps(targets, xyxy, _covers(targets, centres, 16), fixed_shapes=f) for f in (True, False))
    torch.testing.assert_close(fixed, sparse)
    assert sparse.count_nonzero() > 100


def test_no_shape_or_branch_depends_on_the_data():
    """Meta tensors have no values, so anything that would make the host wait for a GPU raises."""
    boxes, scores, targets, _ = case(0, (3, 4), 16)
    for kind in BOX_LOSSES:
        loss = DetectionLoss(kind, (HEIGHT, WIDTH), STRIDES).to("meta")
        assert loss(boxes.to("meta"), scores.to("meta"), Targets(*(part.to("meta") for part in targets))).shape == (3,)
