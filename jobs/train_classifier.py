"""Train a torchvision classifier on image shards with Ray Train. The score is accuracy."""

import loop
import torch
import torchvision
from torchvision.transforms import v2

POLICIES = {"trivial": v2.TrivialAugmentWide, "rand": v2.RandAugment}

parser = loop.parser(__doc__, size=224)
parser.add_argument("--model", default="resnet18")
parser.add_argument("--least-crop", type=float, default=0.08, help="share of the area")
parser.add_argument("--policy", choices=[*POLICIES, "none"], help="default: trivial")
args = parser.parse_args()

recipe = None  # a crop and a flip, which is all that --decode gpu can do
if policy := POLICIES.get(args.policy or ("none" if args.decode == "gpu" else "trivial")):
    steps = [
        v2.RandomResizedCrop(args.size, (args.least_crop, 1)),
        v2.RandomHorizontalFlip(),
        policy(interpolation=v2.InterpolationMode.BILINEAR),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
        v2.RandomErasing(0.1),
    ]
    recipe = v2.Compose(steps)

task = loop.classification(
    "image",
    reading={"columns": ["image", "label"], "scale": (args.least_crop, 1)},
    recipe=recipe,
    model=lambda data: torchvision.models.get_model(args.model, num_classes=len(data.classes)),
)
loop.fit(task, args)
