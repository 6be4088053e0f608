"""Train a torchvision detector with Ray Train, on shards built with `--boxes`.

The score is COCO's mAP on the whole validation photos: of the boxes, or for a Mask R-CNN, which
needs `--instances`, of the masks. Each epoch prints both.
"""

import contextlib
import io
import json
from typing import Any

import loop
import torch
import torchvision
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, faster_rcnn, fcos, mask_rcnn

parser = loop.parser(__doc__, size=320)
parser.add_argument(
    "--model",
    default="fcos_small",
    help="fcos_small, maskrcnn_small, or torchvision's, such as maskrcnn_resnet50_fpn",
)
parser.add_argument(
    "--scale",
    type=float,
    nargs=2,
    default=(0.8, 1.25),
    help="of large-scale jitter; long runs gain from 0.1 2",
)
parser.add_argument("--threshold", type=float, default=0.0, help="least score of a detection")
args = parser.parse_args()
WITH_MASKS = args.model.startswith("maskrcnn")
Target = dict[str, torch.Tensor]


def network(data: Any) -> nn.Module:
    classes = len(data.classes) + 1  # torchvision keeps 0 for the background
    # The reader has normalised the images already. The model resizes only those of validation.
    settings = {"image_mean": [0.0] * 3, "image_std": [1.0] * 3}
    settings |= {"min_size": args.size, "max_size": args.size}
    if args.model not in ("fcos_small", "maskrcnn_small"):
        return torchvision.models.get_model(
            args.model, num_classes=classes, weights_backbone=None, **settings
        )
    layers: list[nn.Module] = []
    for inner, outer in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(inner, outer, 3, 2, 1), nn.GroupNorm(4, outer), nn.ReLU()]
    backbone = nn.Sequential(*layers)
    backbone.out_channels = 64
    if WITH_MASKS:
        return small_mask_rcnn(backbone, classes, settings)
    anchors = anchor_utils.AnchorGenerator(((8,),), ((1.0,),))
    head = fcos.FCOSHead(64, 1, classes, num_convs=2)
    return fcos.FCOS(
        backbone, classes, anchor_generator=anchors, head=head, nms_thresh=0.4, **settings
    )


def small_mask_rcnn(backbone: nn.Module, classes: int, settings: dict[str, Any]) -> nn.Module:
    """Narrow heads and few proposals make it quick enough for a CPU."""
    sizes = tuple(args.size // share for share in (8, 4, 2))
    return detection.MaskRCNN(
        backbone,
        rpn_anchor_generator=anchor_utils.AnchorGenerator((sizes,), ((0.5, 1.0, 2.0),)),
        rpn_post_nms_top_n_train=32,
        rpn_post_nms_top_n_test=16,
        box_batch_size_per_image=16,
        box_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 4, 2),
        box_head=faster_rcnn.TwoMLPHead(64 * 4 * 4, 128),
        box_predictor=faster_rcnn.FastRCNNPredictor(128, classes),
        mask_roi_pool=torchvision.ops.MultiScaleRoIAlign(["0"], 7, 2),
        mask_head=mask_rcnn.MaskRCNNHeads(64, (32,), 1),
        mask_predictor=mask_rcnn.MaskRCNNPredictor(32, 32, classes),
        **settings,
    )


def objects(batch: loop.Batch, at: int) -> Target:
    found = {"boxes": batch["boxes"][at], "labels": batch["box_labels"][at] + 1}
    return found | ({"masks": batch["instances"][at]} if WITH_MASKS else {})


def loss(model: nn.Module, batch: loop.Batch) -> torch.Tensor:
    """Crowds are no single objects, and are left out."""
    device = batch["image"].device
    targets = [
        {name: values[~crowd].to(device) for name, values in objects(batch, at).items()}
        for at, crowd in enumerate(batch["box_crowd"])
    ]
    return sum(model(list(batch["image"]), targets).values())


def evaluate(model: nn.Module, loader: Any) -> float:
    data, images = loader.dataset, []  # the truth and the detections of each
    for batch in loader:
        pairs = zip(batch["image"], batch["image_size"].tolist(), strict=True)
        unpadded = [image[:, :height, :width] for image, (height, width) in pairs]
        for at, (key, found) in enumerate(zip(batch["key"], model(unpadded), strict=True)):
            truth = data.to_coco(key, objects(batch, at), first_label=1)
            for each, crowd in zip(truth, batch["box_crowd"][at].tolist(), strict=True):
                each["iscrowd"] = int(crowd)
            sure = {
                name: values[found["scores"] >= args.threshold] for name, values in found.items()
            }
            images.append((truth, data.to_coco(key, sure, first_label=1)))
    if torch.distributed.is_initialized():
        parts: list[Any] = [None] * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(parts, images)
        images = [image for part in parts for image in part]
    kinds = ["bbox", "segm"] if WITH_MASKS else ["bbox"]
    scores = {kind: mean_precision(images, kind) for kind in kinds}
    print(json.dumps({"mAP": scores}))
    return scores[kinds[-1]]


def mean_precision(images: list[Any], kind: str) -> float:
    """Images and classes are numbered afresh, since those of several files may clash."""
    sides, numbers = [COCO(), COCO()], dict[Any, int]()
    for side, coco in enumerate(sides):
        found = [each | {"image_id": n} for n, image in enumerate(images) for each in image[side]]
        for number, each in enumerate(found, 1):
            width, height = each["bbox"][2:]
            area = rle.area(each["segmentation"]) if kind == "segm" else width * height
            category = numbers.setdefault(each["category_id"], len(numbers))
            each |= {"id": number, "area": area, "category_id": category}
        coco.dataset = {
            "images": [{"id": n, "width": 0, "height": 0} for n in range(len(images))],
            "categories": [{"id": number} for number in numbers.values()],
            "annotations": found,
        }
    with contextlib.redirect_stdout(io.StringIO()):
        for coco in sides:
            coco.createIndex()
        scoring = COCOeval(*sides, kind)
        scoring.evaluate()
        scoring.accumulate()
        scoring.summarize()
    return round(float(scoring.stats[0]), 4)


columns = ["key", "image", "boxes", "box_labels", "box_crowd"] + ["instances"] * WITH_MASKS
task = loop.Task(
    {"columns": columns, "scale": args.scale},
    network,
    loss,
    evaluate=evaluate,
    pad=32,
)
loop.fit(task, args)
