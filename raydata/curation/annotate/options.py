"""The options of `annotate` stand apart from its work, so that `--help` is quick."""

from dataclasses import dataclass
from typing import Any

from raydata.core.errors import UsageError, opt
from raydata.core.options import Options, option, positive_pair


@dataclass(frozen=True)
class AnnotateOptions(Options):
    """Columns to add, correct or drop."""

    stats: bool = option(False, "add sharpness, brightness, contrast and a perceptual hash")
    image_encoder: str | None = option(
        None, "add each picture's embedding by this Hugging Face model", str, metavar="NAME"
    )
    embedding_col: str | None = option(
        None, "the column for that embedding (default: image_embedding)", str, metavar="NAME"
    )
    text_encoder: str | None = option(
        None, "add each caption's output of this T5 encoder", str, metavar="NAME"
    )
    vae: str | None = option(
        None, "add each picture's latent by this diffusers AutoencoderKL", str, metavar="NAME"
    )
    size: Any = option(None, "pictures reach the VAE at about this area", object, metavar="N|WxH")
    where: str | None = option(
        None, "compute only the rows that match", object, metavar="EXPRESSION"
    )
    table: Any = option(None, "add or correct this table's columns, by key", object, metavar="FILE")
    key_col: str | None = option(None, "its column of keys (default: key)", str, metavar="NAME")
    replace: bool = option(False, "make columns that exist afresh")
    drop: Any = option(None, "remove these annotated columns", object, metavar="A,B")

    def _validate(self) -> None:
        needed = {
            "embedding_col": "image_encoder",
            "key_col": "table",
            "vae": "size",
            "size": "vae",
        }
        for name, needs in needed.items():
            if getattr(self, name) and getattr(self, needs) is None:
                raise UsageError(f"{opt(name)} goes with {opt(needs)}.")
        if self.size is not None:
            self._set("size", "{}x{}".format(*positive_pair("size", self.size, "x")))
        self._set("drop", [self.drop] if isinstance(self.drop, str) else list(self.drop or ()))

    def built_in(self) -> list[dict[str, Any]]:
        """Return the options of each built-in stage that is asked for."""
        groups = [["stats"], ["image_encoder", "embedding_col"], ["text_encoder"], ["vae", "size"]]
        chosen = [{n: getattr(self, n) for n in group if getattr(self, n)} for group in groups]
        return list(filter(None, chosen))
