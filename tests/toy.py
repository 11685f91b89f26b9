"""Toy photos and toy backbones, all made of the real libraries' parts."""

import io
import itertools
import json
import struct

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageCms, ImageDraw
from safetensors.torch import load_file, save_file

COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 190, 60),
    "blue": (50, 70, 220),
    "yellow": (220, 210, 50),
}
SHAPES = ("ball", "bar", "pole", "frame")
PAIRS = list(itertools.product(COLOURS, SHAPES))
UNSEEN = {
    ("red", "ball"): "val",
    ("green", "bar"): "val",
    ("blue", "pole"): "test",
    ("yellow", "frame"): "test",
}


def draw(colour, shape, rng):
    image = Image.new("RGB", (32, 32), (110, 110, 110))
    x, y = rng.integers(12, 21, 2).tolist()
    pen, paint = (
        ImageDraw.Draw(image),
        tuple((COLOURS[colour] + rng.integers(-80, 80, 3)).clip(0, 255).tolist()),
    )
    if shape == "ball":
        pen.ellipse((x - 7, y - 7, x + 7, y + 7), paint)
    elif shape == "frame":
        pen.rectangle((x - 11, y - 11, x + 11, y + 11), outline=paint, width=3)
    else:
        w, h = (12, 2) if shape == "bar" else (2, 12)
        pen.rectangle((x - w, y - h, x + w, y + h), paint)
    return Image.fromarray(
        (np.asarray(image) + rng.normal(0, 8, (32, 32, 3))).clip(0, 255).astype("uint8")
    )


def write_photos(folder, seed=0):
    (folder / "images").mkdir(parents=True)
    rng, lines = np.random.default_rng(seed), ["image,attribute,object,split"]
    for pair in PAIRS:
        splits = [UNSEEN[pair]] * 16 if pair in UNSEEN else ["train"] * 8 + ["val", "test"] * 4
        for split in splits:
            name = f"images/{len(lines):03}.png"
            draw(*pair, rng).save(folder / name)
            lines.append(",".join([name, *pair, split]))
    (folder / "labels.csv").write_text("\n".join(lines) + "\n")


def write_clip(folder, text=None, vision=None, steps=0, seed=0, words=False, **options):
    """An open_clip `local-dir:` checkpoint, trained for some steps on toy photos.

    It learns the prompts of pairs and, with `words`, those of single colours and shapes.
    """
    import open_clip

    config = {
        "embed_dim": 32,
        "vision_cfg": {
            "image_size": 32,
            "layers": 4,
            "width": 32,
            "head_width": 16,
            "patch_size": 8,
            **(vision or {}),
        },
        "text_cfg": {"context_length": 16, "width": 32, "heads": 2, "layers": 2, **(text or {})},
        **options,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    (folder / "open_clip_model.safetensors").unlink(missing_ok=True)
    torch.manual_seed(seed)
    name = f"local-dir:{folder}"
    model, _, preprocess = open_clip.create_model_and_transforms(name)
    if steps:
        rng = np.random.default_rng(1)
        images = torch.stack([preprocess(draw(*pair, rng)) for pair in PAIRS * 60])
        names = [*map(" ".join, PAIRS), *([*COLOURS, *SHAPES] if words else [])]
        texts = open_clip.get_tokenizer(name)([f"a photo of {each}" for each in names])
        optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
        for _ in range(steps):
            batch = torch.randint(len(images), (32,))
            cosines = model.encode_image(images[batch], True) @ model.encode_text(texts, True).T
            optimizer.zero_grad()
            pair, logits = batch % len(PAIRS), model.logit_scale.exp() * cosines
            loss = F.cross_entropy(logits[:, :16], pair)
            if words:
                loss += F.cross_entropy(logits[:, 16:20], pair // 4)
                loss += F.cross_entropy(logits[:, 20:], pair % 4)
            loss.backward()
            optimizer.step()
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return name


def write_lasting_clip(folder):
    """Its weights are a formula, and so the same in every release."""
    name, path = write_clip(folder), folder / "open_clip_model.safetensors"
    weights = load_file(path)
    for key, weight in weights.items():
        if weight.ndim > 1 or "embedding" in key:
            values = np.random.RandomState(weight.numel()).normal(0, 0.2, weight.shape)
            weights[key] = torch.tensor(values, dtype=torch.float32)
        else:
            weights[key] = weight.abs().round()
    save_file(weights, path)
    return name


def save_wide(picture, path):
    """With the primaries of Display P3, as a phone saves it. A viewer shows the same colours."""
    primaries = (0.515, 0.241, -0.001), (0.292, 0.692, 0.042), (0.157, 0.067, 0.784)
    usual = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))
    profile = bytearray(usual.tobytes())
    for tag, xyz in zip((b"rXYZ", b"gXYZ", b"bXYZ"), primaries, strict=True):
        [start] = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(value * 2**16) for value in xyz))
    wide = ImageCms.profileToProfile(picture.convert("RGB"), usual, io.BytesIO(profile))
    if picture.has_transparency_data:
        wide.putalpha(picture.getchannel("A"))
    wide.save(path, icc_profile=bytes(profile))
    return path


def clip_tokenizer(words):
    """A tokenizer with one token for each word. Training one gives other tokens in every run."""
    import transformers as hf
    from tokenizers.pre_tokenizers import ByteLevel

    merges = sorted({(w[i], w[i + 1 :] + "</w>") for w in words for i in range(len(w) - 1)})
    letters = [letter + end for letter in sorted(ByteLevel.alphabet()) for end in ("", "</w>")]
    tokens = ["<|startoftext|>", "<|endoftext|>", *letters, *map("".join, merges)]
    return hf.CLIPTokenizer(vocab={token: i for i, token in enumerate(tokens)}, merges=merges)


def write_dual_encoder(folder, kind):
    """A random CLIP, SigLIP or SigLIP 2 in transformers' format, with its own kind of tokenizer."""
    import sentencepiece
    import tokenizers
    import transformers as hf

    folder.mkdir(parents=True, exist_ok=True)
    words = ["a", "photo", "of", "the", "and", *COLOURS, *SHAPES]
    corpus = [*words, *(f" {word}" for word in [*words, *"bcdefghijklmnopqrstuvwxyz07-èûé"])]
    processor = hf.SiglipImageProcessor(size={"height": 32, "width": 32})
    if kind == "siglip":
        model = io.BytesIO()
        marks = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(corpus),
            model_writer=model,
            model_type="bpe",
            vocab_size=999,
            hard_vocab_limit=False,
            minloglevel=2,
            **marks,
        )
        (folder / "spiece.model").write_bytes(model.getvalue())
        tokenizer = hf.SiglipTokenizer(str(folder / "spiece.model"))
    elif kind == "siglip2":  # the same architecture, with Gemma's tokenizer
        tokenizer = hf.GemmaTokenizer(padding_side="right").train_new_from_iterator(
            corpus, 999, show_progress=False
        )
        end = [("<eos>", tokenizer.eos_token_id)]
        tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            "$A <eos>", special_tokens=end
        )
    else:
        tokenizer = clip_tokenizer(words)
        processor = hf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    size = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2}
    marks = {f"{m}_token_id": getattr(tokenizer, f"{m}_token_id") for m in ("bos", "eos", "pad")}
    text = {"vocab_size": len(tokenizer), "max_position_embeddings": 48, "num_hidden_layers": 2}
    towers = {
        "text_config": size | marks | text,
        "vision_config": size | {"image_size": 32, "patch_size": 8, "num_hidden_layers": 4},
    }
    torch.manual_seed(0)
    if kind == "clip":
        model = hf.CLIPModel(hf.CLIPConfig(**towers, projection_dim=16))
    else:
        model = hf.SiglipModel(hf.SiglipConfig(**towers))
        model.logit_scale.data.fill_(3)
        model.logit_bias.data.fill_(-7)
    for part in (model, tokenizer, processor):
        part.save_pretrained(folder)
    return f"transformers:{folder}"


def write_towers(folder, kind="dinov2"):
    """Hugging Face towers, whose weights are a formula and so the same in every release."""
    import transformers as hf

    size = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 4}
    small = {**size, "intermediate_size": 32, "image_size": 32, "patch_size": 8}
    image = {
        "dinov2": lambda: hf.Dinov2Model(hf.Dinov2Config(**size, image_size=32, patch_size=8)),
        "vit": lambda: hf.ViTModel(
            hf.ViTConfig(**size, intermediate_size=32, image_size=32, patch_size=8),
            add_pooling_layer=False,
        ),
        "resnet": lambda: hf.ResNetModel(
            hf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])
        ),
        "swin": lambda: hf.SwinModel(
            hf.SwinConfig(
                image_size=32, embed_dim=8, depths=[1, 1], num_heads=[2, 2], window_size=4
            )
        ),
        "siglip": lambda: hf.SiglipVisionModel(hf.SiglipVisionConfig(**small)),
        "mae": lambda: hf.ViTMAEModel(hf.ViTMAEConfig(**small)),
        "dinov3": lambda: hf.DINOv3ViTModel(hf.DINOv3ViTConfig(**small, num_register_tokens=3)),
        "yolos": lambda: hf.YolosModel(hf.YolosConfig(**small | {"image_size": [32, 32]})),
    }[kind]()
    words = [
        "[PAD]",
        "[UNK]",
        "[CLS]",
        "[SEP]",
        "[MASK]",
        "a",
        "photo",
        "of",
        "the",
        "and",
        *COLOURS,
        *SHAPES,
    ]
    text = hf.BertModel(
        hf.BertConfig(
            **size, intermediate_size=32, vocab_size=len(words), max_position_embeddings=16
        )
    )
    for model in (image, text):
        for weight in model.parameters():
            if weight.ndim > 1:
                values = np.random.RandomState(weight.numel()).normal(0, 0.2, weight.shape)
                weight.data = torch.tensor(values, dtype=torch.float32)
            elif kind == "siglip":  # which starts some biases at random
                weight.data = weight.data.abs().round()
    image.save_pretrained(folder / "image")
    hf.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder / "image")
    text.save_pretrained(folder / "text")
    hf.BertTokenizer(vocab={word: i for i, word in enumerate(words)}).save_pretrained(
        folder / "text"
    )
    return f"towers:{folder / 'image'}+{folder / 'text'}"


TIMM = {"timm_model_name": "test_vit", "timm_pool": "token", "image_size": 160}
BACKBONES = {
    "clip": write_clip,
    "QuickGELU": lambda f: write_clip(f, quick_gelu=True),
    "not causal": lambda f: write_clip(f, text={"no_causal_mask": True, "pool_type": "last"}),
    "other blocks": lambda f: write_clip(f, text={"qk_norm": True}, vision={"qk_norm": True}),
    "timm": lambda f: write_clip(f, vision=TIMM),
    "transformers' CLIP": lambda f: write_dual_encoder(f, "clip"),
    "SigLIP": lambda f: write_dual_encoder(f, "siglip"),
    "SigLIP 2": lambda f: write_dual_encoder(f, "siglip2"),
    "dinov2": write_towers,
    "vit": lambda f: write_towers(f, "vit"),
}


COLUMNS = {"image": "id", "attribute": "colour", "group": "sku", "tags": ["Tone", "batch"]}


def write_catalogue(photos, folder):
    """A shop's table, with two shots a product. The photos show the tone, and not the batch."""
    import pandas as pd

    folder.mkdir(parents=True)
    (folder / "images").symlink_to(photos / "images")
    table = pd.read_csv(photos / "labels.csv")
    tone = table.attribute.isin(["red", "yellow"]).map({True: "warm", False: "cool"})
    batch = np.random.default_rng(0).choice(["=A", "B"], 128, p=[0.7, 0.3]).repeat(2)
    columns = {"id": table.image.str[7:10], "colour": table.attribute, "object": table.object}
    columns |= {"sku": [f"P{i // 2}" for i in table.index], "batch": batch}
    table = pd.DataFrame(columns | {"Tone": tone.mask(table.index % 5 == 0)})
    table.to_csv(folder / "products.csv", index=False)
    return table
