"""Train a torchvision classifier on image shards with Ray Train. The score is accuracy."""

import loop
import torchvision

parser = loop.parser(__doc__, size=224)
parser.add_argument("--model", default="resnet18")
parser.add_argument("--least-crop", type=float, default=0.08, help="share of the area")
args = parser.parse_args()

task = loop.classification(
    "image",
    reading={"columns": ["image", "label"], "scale": (args.least_crop, 1)},
    model=lambda data: torchvision.models.get_model(args.model, num_classes=len(data.classes)),
)
loop.fit(task, args)
