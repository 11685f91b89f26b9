"""What makes the towers faster or smaller, and must change no result."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F
import toy
from samples import CPU, SOME_PAIRS, WORDS, close, some_pixels
from torch import nn

from czsl.backbones import acceleration, loading, rewrites
from czsl.compute import cpu_kernels, runtime
from czsl.config.params import Adapters, Compute
from czsl.features.encoder import run_tower
from czsl.features.text_features import PromptEncoder
from czsl.model import adapters
from czsl.model.model import Model
from czsl.model.prompts import SoftPrompts
from czsl.training import loop
from czsl.training.acceleration import accelerate_towers, fast_kernels

HALF = runtime.local(Compute(device="cpu", precision="bfloat16"))


def gradients(project, method, micro_batches=1, **compute):
    run = runtime.local(Compute(**{"device": "cpu", "precision": "float32", **compute}))
    model, (inputs, labels) = project.model(method, run)
    for bottlenecks in model.adapters:
        for bottleneck in bottlenecks:
            torch.nn.init.normal_(bottleneck.up.weight, std=0.1)
    accelerate_towers(model, len(labels), model.settings.train)
    parts = [
        (inputs.rows(i), labels[i])
        for i in torch.arange(len(labels), device=run.device).tensor_split(micro_batches)
    ]
    step, _ = loop.make_step(model, 0.01, 0)
    step(parts)
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


NO_RANDOMNESS = {
    "tuning": "adapters",
    "prompts.dropout": 0,
    "adapters.dropout": 0,
    "dpjl.visual_decomposition": "attention",
}


def test_checkpointing_changes_nothing_even_with_dropout(project):
    project.set({"tuning": "adapters"})
    close(gradients(project, "dpjl", checkpointing=True), gradients(project, "dpjl"))


def test_checkpointing_holds_a_bounded_number_of_padded_tokens(tmp_path):
    tower = loading.load(toy.write_dual_encoder(tmp_path, "siglip")).text
    run = runtime.local(Compute(device="cpu", precision="float32", checkpointing=True))
    pairs, sizes = SOME_PAIRS.repeat(50, 1), []
    expected = SoftPrompts(tower, WORDS, CPU, ("pairs",), 0)(pairs)
    soft = SoftPrompts(tower, WORDS, run, ("pairs",), 0)
    tower.embedding.register_forward_hook(lambda _m, ids, _out: sizes.append(ids[0].numel()))
    close(soft(pairs), expected)
    assert sum(sizes) == 200 * 48 and max(sizes) <= 4096


@pytest.fixture(scope="module")
def plain_gradients(prepared, tmp_path_factory):
    """Return DPJL's gradients from one whole batch in float32, with no dropout."""
    project = prepared.copy(tmp_path_factory.mktemp("gradients") / "project")
    return gradients(project.set(NO_RANDOMNESS), "dpjl")


def test_micro_batches_add_up_to_the_batch(project, plain_gradients):
    close(gradients(project.set(NO_RANDOMNESS), "dpjl", micro_batches=5), plain_gradients)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_16_bits_are_close_to_float32(project, plain_gradients, precision):
    half = gradients(project.set(NO_RANDOMNESS), "dpjl", precision=precision)
    assert torch.cosine_similarity(half, plain_gradients, dim=0) > 0.99
    assert not torch.equal(half, plain_gradients)


def test_float16_keeps_gradients_that_it_cannot_hold(project, plain_gradients, monkeypatch):
    losses = Model.losses
    monkeypatch.setattr(Model, "losses", lambda *a: {k: 1e-7 * v for k, v in losses(*a).items()})
    half = gradients(project.set(NO_RANDOMNESS), "dpjl", precision="float16")
    assert (1e7 * half - plain_gradients).norm() < 0.05 * plain_gradients.norm()


@pytest.mark.parametrize(("method", "tokens"), [("dpjl", 1), ("fusion", 17), ("troika", 17)])
def test_the_last_block_trains_on_the_tokens_that_are_read(project, method, tokens):
    model, batch = project.set(NO_RANDOMNESS).including(method).model(method)
    lengths = []
    model.towers.image.blocks[-1].register_forward_hook(lambda *a: lengths.append(a[2].shape[1]))

    def outcome():
        torch.manual_seed(0)
        loss = sum(model.train().losses(*batch).values())
        return loss, *torch.autograd.grad(loss, list(model.adapters.parameters()))

    expected = outcome()
    accelerate_towers(model, 12, model.settings.train)
    close(outcome(), expected)
    model.eval().encode(batch[0])
    assert lengths == [17, tokens, 17]


def test_a_users_method_keeps_torchs_own_kernels(project, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    model, _ = project.model("cofad")
    assert isinstance(fast_kernels(model), cpu_kernels.FastKernels)
    model.method.__class__ = type(
        "Mine", (type(model.method),), {"__module__": "czsl.methods.mine"}
    )
    assert not isinstance(fast_kernels(model), cpu_kernels.FastKernels)


def test_prompts_keep_away_from_cudnn(tiny_clip, monkeypatch):
    attend, enabled = F.scaled_dot_product_attention, []

    def spy(*args, **options):
        enabled.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*args, **options)

    soft = SoftPrompts(loading.load(tiny_clip).text, WORDS, CPU, ("pairs",), 0)
    monkeypatch.setattr(F, "scaled_dot_product_attention", spy)
    soft(SOME_PAIRS)
    assert enabled and not any(enabled) and torch.backends.cuda.cudnn_sdp_enabled()


def test_casting_weights_once_equals_autocast(backbone):
    run, pixels = (
        runtime.local(Compute(device="cpu", precision="bfloat16")),
        some_pixels(backbone.image),
    )
    with run.autocast():
        expected = (
            backbone.image(pixels),
            PromptEncoder(backbone.text, run).pairs(WORDS, SOME_PAIRS),
        )
        acceleration.cast_weights(backbone.image, run.dtype)
        if backbone.text.shares_prefixes:
            acceleration.cast_weights(backbone.text, run.dtype)
        found = backbone.image(pixels), PromptEncoder(backbone.text, run).pairs(WORDS, SOME_PAIRS)
    torch.testing.assert_close(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_compiled_against_eager(architecture, kind):
    """On a GPU if there is one."""
    project = architecture(kind).set({**NO_RANDOMNESS, "adapters.blocks": 2})
    torch._dynamo.reset()
    torch._dynamo.utils.counters.clear()
    compiled = gradients(project, "dpjl", device="auto", compile="always", checkpointing=True)
    # Frozen and adapted image blocks are two graphs, and the text side adds its own.
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 2
    assert not torch._dynamo.utils.counters["graph_break"]
    eager = gradients(project, "dpjl", device="auto")
    torch.testing.assert_close(compiled, eager, atol=1e-4, rtol=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_all_speed_ups_together(architecture, kind, tmp_path):
    """In the GPU's own precision, with the compiled text side inside a CUDA graph."""
    changes = {
        **NO_RANDOMNESS,
        "tuning": "prompts",
        "dpjl.train.lr": 1e-4,
        "dpjl.train.batch_size": 16,
    }
    eager = architecture(kind).set(
        {**changes, "compute.device": "cuda", "compute.precision": "auto"}
    )
    fast = eager.copy(tmp_path / "fast").set(
        {"compute.compile": "always", "compute.cuda_graphs": True}
    )
    torch._dynamo.reset()
    assert fast.losses("dpjl") == pytest.approx(eager.losses("dpjl"), rel=0.05, abs=0.02)
    eager.set({"tuning": "adapters", "adapters.blocks": 2})
    found, expected = (
        gradients(eager, "dpjl", device="cuda", precision="auto", compile=mode)
        for mode in ("always", "never")
    )
    assert torch.cosine_similarity(found, expected, dim=0) > 0.99


def test_a_smaller_batch_is_not_compiled(tiny_clip, monkeypatch):
    tower, sizes = loading.load(tiny_clip).image, []
    monkeypatch.setattr(
        torch, "compile", lambda f, **_: lambda x, **k: sizes.append(len(x)) or f(x, **k)
    )
    acceleration.compile_blocks(tower)
    for count in (4, 3, 4):
        tower(some_pixels(tower, count))
    assert sizes == [4] * 2 * len(tower.blocks)


def perturbed(backbone, seed=0):
    """A new model's biases are 0 and its gains 1, which would hide a mistake with either."""
    torch.manual_seed(seed)
    for parameter in dict.fromkeys([*backbone.image.parameters(), *backbone.text.parameters()]):
        parameter.data = parameter + 0.1 * torch.randn_like(parameter)
    return backbone


def outputs(backbone, pixels, run=CPU):
    with run.autocast():
        image = backbone.image(pixels).joined()
    return image, PromptEncoder(backbone.text, run).pairs(WORDS, SOME_PAIRS)


def placed(backbone, run):
    acceleration.move_to_device(backbone.image, run)
    acceleration.move_to_device(backbone.text, run)
    return backbone


def test_rewritten_towers_give_the_same_features_and_gradients(backbone):
    pixels = some_pixels(perturbed(backbone).image).float().requires_grad_()

    def outcome():
        with torch.no_grad():
            features = outputs(backbone, pixels)
        return *features, *torch.autograd.grad(backbone.image(pixels).joined().sin().sum(), pixels)

    expected = outcome()
    for _ in range(2):  # placing again must not fold again
        placed(backbone, CPU)
        close(outcome(), expected)


@pytest.mark.parametrize(
    ("kind", "run", "image", "text"),
    [
        ("QuickGELU", CPU, [nn.SiLU], [nn.SiLU]),
        ("transformers' CLIP", HALF, *[[nn.SiLU, rewrites.HalfPrecisionNorm]] * 2),
        ("SigLIP", CPU, [rewrites.SigmoidGELU, rewrites.OneQuery], [rewrites.SigmoidGELU]),
        ("SigLIP", HALF, [rewrites.HalfPrecisionNorm], []),
        ("clip", CPU, [], []),
    ],
)
def test_each_rewrite_applies_where_it_should(kind, run, image, text, tmp_path):
    backbone = placed(loading.load(toy.BACKBONES[kind](tmp_path)), run)
    known = {nn.SiLU, rewrites.HalfPrecisionNorm, rewrites.SigmoidGELU, rewrites.OneQuery}
    assert known.intersection(map(type, backbone.image.modules())) == set(image)
    assert known.intersection(map(type, backbone.text.blocks.modules())) == set(text)


def test_placed_towers_in_bfloat16_are_about_as_exact_as_under_plain_autocast(backbone_name):
    """Over several draws of the weights, since one draw's rounding is much a matter of luck."""
    errors = []
    for seed in range(5):
        backbone = perturbed(loading.load(backbone_name), seed)
        pixels = some_pixels(backbone.image, 8)
        exact, plain = outputs(backbone, pixels), outputs(backbone, pixels, HALF)
        found = outputs(placed(backbone, HALF), pixels, HALF)
        errors.append(
            [[(x - y).norm() for x, y in zip(own, exact, strict=True)] for own in (plain, found)]
        )
    before, after = torch.tensor(errors).norm(dim=0)
    assert (after < 1.4 * before).all()


def run_only_once(block):
    """Make a block repeat its first output, for a test that always gives it the same input."""
    forward = block.forward
    outputs = []

    def repeat(*args, **options):
        if not outputs:
            outputs.append(forward(*args, **options))
        return outputs[0]

    block.forward = repeat


def test_a_small_output_of_an_adapter_reaches_the_embedding_in_bfloat16(backbone_name):
    """Rounding is noise that averages out. A sum that is rounded away leaves nothing."""
    shifts = []
    for run in (CPU, HALF):
        torch.manual_seed(0)
        tower = placed(loading.load(backbone_name), run).image
        pixels = some_pixels(tower, 16 if tower.size > 32 else 128)
        [(_, last)] = adapters.insert(tower, Adapters(blocks=1, scale=1), "toy").eval()
        for block in tower.blocks[:-1]:  # they come before the adapter
            run_only_once(block)
        streams = []
        tower.blocks[-1].register_forward_hook(lambda _b, _i, x, seen=streams: seen.append(x))
        with torch.no_grad(), run.autocast():
            before = tower(pixels)["output"]
        after = []
        for _ in range(24):  # one bias may round alike in every image
            with torch.no_grad(), run.autocast():
                last.up.bias.normal_(0, 2**-12 * streams[0].float().abs().median())
                after.append(tower(pixels)["output"])
        shifts.append((torch.stack(after) - before).flatten())
        assert streams[0].dtype == torch.float32
    exact, half = shifts
    assert half @ exact / (exact @ exact) == pytest.approx(1, abs=0.3)


def test_operations_are_counted(tiny_clip):
    width, tokens = 32, 17
    products = 4 * tokens * 12 * width**2 + 16 * 192 * width + width**2
    attention = 4 * 2 * tokens**2 * width  # which torch counts on a GPU alone
    counted = acceleration.flops_per_image(loading.load(tiny_clip).image, CPU)
    assert counted in (2 * products, 2 * (products + attention))


def test_auto_compiles_by_the_work(project, monkeypatch):
    model, _ = project.set({"tuning": "adapters", "dpjl.train.epochs": 20}).model("dpjl")
    model.runtime = dataclasses.replace(CPU, compute=Compute(compile="auto", precision="float32"))
    for on_gpu, flops, images, expected in [
        (True, 162e9, 22_998, True),  # the papers' UT-Zappos run on ViT-L/14
        (True, 162e9, 1_000, False),
        (True, 9e9, 30_338, False),  # more than 500,000 images in all, but on ViT-B/32
        (False, 162e9, 22_998, False),
    ]:
        compiled = []
        monkeypatch.setattr(runtime.Runtime, "on_gpu", on_gpu)
        monkeypatch.setattr(acceleration, "flops_per_image", lambda *_, flops=flops: flops)
        monkeypatch.setattr(acceleration, "compile_blocks", compiled.append)
        accelerate_towers(model, images, model.settings.train)
        towers = [model.towers.image, model.text_tower] if expected else []
        assert compiled == towers, (on_gpu, flops, images)


def test_threads_with_images_of_their_own_give_the_same_features(backbone):
    pixels, threads = some_pixels(backbone.image, 6), torch.get_num_threads()
    expected, counts = backbone.image(pixels), []
    backbone.image.register_forward_hook(lambda _t, _i, parts: counts.append(parts.count))
    torch.set_num_threads(3)
    try:
        close(run_tower(backbone.image, pixels, CPU), expected)
        assert counts == [2, 2, 2] and torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(threads)
