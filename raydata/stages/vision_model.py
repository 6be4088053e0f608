"""A vision model from Hugging Face turns pictures, and perhaps texts, into vectors."""

import functools
import re
from typing import Any

import numpy as np
from PIL import Image

from raydata.core.errors import UsageError
from raydata.core.fingerprint import fingerprint
from raydata.stages.hub import loading

# A model has a class token if it has a weight of such a name.
_CLASS_TOKEN = re.compile("cls_?(token|emb|register)|class_(token|embedding)")


class VisionModel:
    """A model brings its own preprocessing, and by default runs on this process's GPU."""

    def __init__(self, name: str, device: str | None = None) -> None:
        import torch

        self.name = name
        self.device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        with loading(f"the image encoder {name}") as library:
            self.processor = library.AutoImageProcessor.from_pretrained(name)
            config = library.AutoConfig.from_pretrained(name)
            if config.model_type == "timm_wrapper" and config.model_args:
                config.model_args.pop("num_classes", None)  # transformers gives its own
            model, loaded = library.AutoModel.from_pretrained(
                name, config=config, dtype=torch.float32, output_loading_info=True
            )
        # transformers fills these with random numbers. A classifier's checkpoint has no pooler.
        self._untrained = set(loaded["missing_keys"])
        if lacking := sorted(key for key in self._untrained if not key.startswith("pooler.")):
            raise UsageError(f"{name} lacks some of its model's weights, such as {lacking[0]}.")
        if hasattr(model.config, "mask_ratio"):  # an MAE hides random patches even in evaluation
            model.config.mask_ratio = 0.0
        self.model = model.to(self.device).eval()
        self.reads_text = all(hasattr(model, f"get_{of}_features") for of in ("image", "text"))
        self._has_class_token = any(map(_CLASS_TOKEN.search, model.state_dict()))
        self._is_siglip = model.config.model_type.startswith("siglip")

    def digest(self) -> str:
        """Return a digest of the weights and the preprocessing, wherever they came from."""
        weights = {n: w for n, w in self.model.state_dict().items() if n not in self._untrained}
        return fingerprint([sorted(weights.items()), self.processor.to_json_string()])

    def preprocess(self, pictures: list[np.ndarray]) -> Any:
        import torch

        # Grey is repeated and alpha is left out, as Pillow's conversion to RGB does.
        planes = [torch.tensor(picture).permute(2, 0, 1)[:3] for picture in pictures]
        rgb = [each.expand(3, -1, -1).contiguous() for each in planes]
        if self.model.config.model_type == "timm_wrapper":  # whose transforms are Pillow's
            return self.processor([Image.fromarray(each.permute(1, 2, 0).numpy()) for each in rgb])
        return self.processor(rgb, return_tensors="pt", input_data_format="channels_first")

    def embed(self, inputs: Any, first_token: bool = False) -> np.ndarray:
        """Return the model's own pooling, or else its class token, or else the mean of its output.

        With `first_token`, that is taken for a class token whether or not it is one.
        """
        pooled, states = self._outputs(inputs)
        if pooled is None and states.ndim == 3:
            pooled = states[:, 0] if first_token or self._has_class_token else states.mean(1)
        elif pooled is None:
            pooled = states.mean((2, 3))
        return pooled.flatten(1).float().cpu().numpy()

    def averages_tokens(self, inputs: Any) -> bool:
        pooled, states = self._outputs(inputs)
        return pooled is None and states.ndim == 3 and not self._has_class_token

    def _outputs(self, inputs: Any) -> tuple[Any, Any]:
        import torch

        forward = self.model.get_image_features if self.reads_text else self.model
        with torch.inference_mode(), torch.random.fork_rng(devices=[]):  # an MAE shuffles patches
            output = forward(**inputs.to(self.device))
        pooled = None if self._untrained else getattr(output, "pooler_output", None)
        return pooled, output.last_hidden_state if pooled is None else None

    def embed_texts(self, texts: list[str]) -> np.ndarray:
        import torch

        # SigLIP pools its last position, and was trained with every text padded that far.
        padding = "max_length" if self._is_siglip else True
        inputs = self.tokenizer(
            texts,
            padding=padding,
            truncation=True,
            max_length=self.most_tokens,
            return_tensors="pt",
        )
        with torch.inference_mode():
            output = self.model.get_text_features(**inputs.to(self.device))
            return output.pooler_output.float().cpu().numpy()

    @property
    def most_tokens(self) -> int:
        positions = self.model.config.text_config.max_position_embeddings
        return min(self.tokenizer.model_max_length, positions)

    @property
    def needs_lower_case(self) -> bool:
        """SigLIP was trained on lower case, and the second one's tokenizer may not see to that."""
        return self._is_siglip and self.tokenizer.tokenize("A") != self.tokenizer.tokenize("a")

    @functools.cached_property
    def tokenizer(self) -> Any:
        with loading(f"the tokenizer of {self.name}") as library:
            return library.AutoTokenizer.from_pretrained(self.name)
