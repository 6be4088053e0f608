"""The image and text encoders give what their models' makers would."""

import dataclasses
import json
import logging
import os
import string

import numpy as np
import pytest
import torch
from support.annotating import annotate, build, captioned, column, rows
from support.pictures import opened, photo, put

import raydata
from raydata import RaydataError
from raydata.cli.main import main
from raydata.store.folder import DatasetFolder

library = pytest.importorskip("transformers")


@pytest.fixture
def root(tmp_path):
    return captioned(tmp_path / "in")


@pytest.fixture
def out(root, tmp_path):
    return build(root, tmp_path / "out")


def stored_pictures(out):
    return [opened(row["image"]).convert("RGB") for row in rows(out, decode=False).values()]


def test_image_embeddings_are_those_of_transformers(dinov2, tmp_path):
    put(tmp_path / "in/a.png", photo(90, 60))
    put(tmp_path / "in/b.png", photo(40, 3, seed=1))
    out = build(tmp_path / "in", tmp_path / "out", fit="none", encode="png")
    assert main(["annotate", str(out), "--image-encoder", dinov2, "--workers", "0"]) == 0
    inputs = library.AutoImageProcessor.from_pretrained(dinov2)(
        stored_pictures(out), return_tensors="pt"
    )
    with torch.inference_mode():
        expected = library.AutoModel.from_pretrained(dinov2)(**inputs).pooler_output
    ours = torch.stack(list(column(out, "image_embedding").values()))
    assert ours.shape == (2, 384) and torch.allclose(ours, expected, atol=1e-4)


TINY = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def test_a_clip_model_scores_captions_and_a_correction_scores_only_its_row(out, tmp_path, caplog):
    letters = [chr(c) + end for c in range(97, 123) for end in ("", "</w>")]
    vocabulary = {word: n for n, word in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    text = {**TINY, "vocab_size": 54, "bos_token_id": 52, "eos_token_id": 53}
    vision = {**TINY, "image_size": 32, "patch_size": 8}
    config = library.CLIPConfig(text_config=text, vision_config=vision, projection_dim=8)
    model, tokenizer = library.CLIPModel(config).eval(), library.CLIPTokenizer(vocabulary, [])
    processor = library.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    for part in (model, tokenizer, processor):
        part.save_pretrained(name := str(tmp_path / "clip"))

    assert annotate(out, image_encoder=name)["computed"] == {"image_embedding": 8, "clip_score": 8}
    table = put(tmp_path / "t.json", json.dumps([{"key": "cat/0001.jpg", "caption": "fox " * 99}]))
    result = annotate(out, image_encoder=name, table=table)
    assert result["computed"] == {"image_embedding": 0, "clip_score": 1}
    assert "saw only 77 tokens: 1, such as cat/0001.jpg" in caplog.text
    captions = list(column(out, "caption").values())
    tokens = tokenizer(captions, padding=True, truncation=True, max_length=77, return_tensors="pt")
    with torch.inference_mode():
        logits = model(**tokens, **processor(stored_pictures(out), return_tensors="pt"))[0]
        expected = logits.diagonal() / model.logit_scale.exp()
    assert np.allclose(list(column(out, "clip_score").values()), expected, atol=1e-5)

    library.CLIPModel(config).save_pretrained(name)
    with pytest.raises(RaydataError, match="image_embedding was made by"):
        annotate(out, image_encoder=name)


def test_a_classifier_gives_its_class_token_and_no_untrained_pooler(root, tmp_path):
    out, name = build(root, tmp_path / "out", mode="L"), str(tmp_path / "vit")
    model = library.ViTForImageClassification(library.ViTConfig(**TINY, image_size=32)).eval()
    processor = library.ViTImageProcessor(size=32)
    for part in (model, processor):
        part.save_pretrained(name)
    annotate(out, image_encoder=name, embedding_col="vit")
    assert annotate(out, image_encoder=name, embedding_col="vit")["computed"] == {"vit": 0}
    with torch.inference_mode():
        states = model.vit(**processor(stored_pictures(out), return_tensors="pt"))[0]
    assert torch.allclose(torch.stack(list(column(out, "vit").values())), states[:, 0], atol=1e-5)


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def embeddings(out):
    return torch.stack(list(column(out, "image_embedding").values()))


def as_released(out, name):
    """Record the column as 76313e1 did, which knew of no correction. Its values stay."""
    manifest = (folder := DatasetFolder.at(out)).finished()
    made = manifest.annotations[name]
    manifest.annotations[name] = dataclasses.replace(made, made_by=made.made_by.split("-")[0])
    folder.write_json("__raydata/manifest.json", manifest.to_json())


def test_a_model_with_no_class_token_gives_the_mean_and_no_column_is_mixed(
    root, out, tmp_path, caplog
):
    model = library.IJepaModel(library.IJepaConfig(**TINY, image_size=32, patch_size=8)).eval()
    name = saved(tmp_path / "ijepa", model, processor := library.ViTImageProcessor(size=32))

    @torch.inference_mode()
    def states():
        return model(**processor(stored_pictures(out), return_tensors="pt")).last_hidden_state

    annotate(out, image_encoder=name)
    assert torch.allclose(embeddings(out), states().mean(1), atol=1e-5) and not caplog.text
    as_released(out, "image_embedding")
    assert annotate(out, image_encoder=name)["computed"] == {"image_embedding": 0}
    assert "first patch" in caplog.text and "--replace" in caplog.text
    put(root / "eel/0.jpg", photo(seed=9))
    assert annotate(build(root, out, append=True), image_encoder=name)["computed"] == {
        "image_embedding": 1
    }
    assert torch.allclose(embeddings(out)[-1], states()[-1, 0], atol=1e-5)
    annotate(out, image_encoder=name, replace=True)
    assert torch.allclose(embeddings(out), states().mean(1), atol=1e-5)


def test_siglip_2_scores_captions_in_lower_case(root, tmp_path, caplog):
    words = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "▁", *string.ascii_letters]
    tokenizer = library.GemmaTokenizer(
        {word: n for n, word in enumerate(words)}, [], padding_side="right"
    )
    text = {**TINY, "vocab_size": len(words), "bos_token_id": 2, "eos_token_id": 1}
    vision = {**TINY, "image_size": 32, "patch_size": 8}
    model = library.SiglipModel(library.SiglipConfig(text_config=text, vision_config=vision)).eval()
    processor = library.SiglipImageProcessor(size={"height": 32, "width": 32})
    name = saved(tmp_path / "siglip", model, tokenizer, processor)
    put(root / "cat/0000.txt", "A Cat")
    out = build(root, tmp_path / "out")

    @torch.inference_mode()
    def score(caption):
        tokens = tokenizer([caption], padding="max_length", max_length=64, return_tensors="pt")
        both = model(**tokens, **processor(stored_pictures(out)[0], return_tensors="pt"))
        return pytest.approx(float(both.text_embeds[0] @ both.image_embeds[0]), abs=1e-6)

    annotate(out, image_encoder=name)
    assert column(out, "clip_score")["cat/0000.jpg"] == score("a cat") != score("A Cat")
    as_released(out, "clip_score")
    table = put(tmp_path / "t.csv", "key,caption\ncat/0000.jpg,A DOG")
    assert annotate(out, image_encoder=name, table=table)["computed"]["clip_score"] == 1
    assert column(out, "clip_score")["cat/0000.jpg"] == score("A DOG")
    assert "captions with capitals" in caplog.text


def test_a_timm_model_gives_its_own_pooled_features(root, tmp_path):
    timm = pytest.importorskip("timm")
    model = timm.create_model("test_resnet").eval()
    timm.models._hub.save_for_hf(model, tmp_path / "timm", safe_serialization=True)
    annotate(out := build(root, tmp_path / "out", mode="L"), image_encoder=str(tmp_path / "timm"))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.inference_mode():
        features = model.forward_features(torch.stack(list(map(transform, stored_pictures(out)))))
        assert torch.allclose(embeddings(out), model.forward_head(features, True), atol=1e-5)


def test_cut_and_missing_captions_are_counted_in_a_build(t5, root, tmp_path):
    put(root / "cat/0000.txt", "a cat " * 200), put(root / "cat/0001.txt", "elephant " * 100)
    (root / "dog/0000.txt").unlink()
    done = raydata.build(raydata.ImageFolder(root), tmp_path / "out", text_encoder=t5, workers=0)
    assert {entry["kind"]: entry["keys"] for entry in done["ledger"]}.items() >= {
        "captions_cut": ["cat/0000.jpg"],
        "captions_missing": ["dog/0000.jpg"],
    }.items()


def test_text_embeddings_are_a_builds_and_follow_corrected_captions(t5, root, tmp_path):
    built = build(root, tmp_path / "built", text_encoder=t5)
    table = put(tmp_path / "t.csv", "key,caption\ncat/0000.jpg,a dog")
    stored = column(built, "text_embedding")
    assert "before they were corrected" in annotate(built, table=table)["warnings"][0]
    assert not annotate(built, text_encoder=t5, replace=True)["warnings"]
    stored["cat/0000.jpg"] = stored["dog/0000.jpg"]
    for key, embedding in column(built, "text_embedding").items():
        assert np.allclose(embedding, stored[key], atol=1e-5)


def test_encoders_and_dedup_are_quiet_and_leave_the_processs_settings(t5, out, tmp_path, capfd):
    import faiss
    from huggingface_hub.utils import are_progress_bars_disabled

    def settings():
        return (
            dict(os.environ),
            logging.getLogger("transformers").level,
            library.logging.is_progress_bar_enabled(),
            library.logging.set_tqdm_hook(None),
            are_progress_bars_disabled(),
            (torch.get_num_threads(), faiss.omp_get_max_threads()),
            (torch.get_default_dtype(), torch.is_grad_enabled()),
            torch.get_rng_state().tolist(),
        )

    config = library.ViTConfig(**TINY, image_size=32)
    for part in (library.ViTForImageClassification(config), library.ViTImageProcessor(size=32)):
        part.save_pretrained(name := str(tmp_path / "vit"))
    before, _ = settings(), capfd.readouterr()
    annotate(out, image_encoder=name, text_encoder=t5)
    raydata.dedup(out, embeddings=True)
    assert settings() == before and "weights" not in capfd.readouterr().err
    assert before[1] < logging.ERROR and before[2]
