"""The ceiling on samples a second, and the bound, for published architectures that are written out here in torch."""

import pytest

import ipuopts

torch = pytest.importorskip("torch")

import torch.nn.functional as F  # noqa: E402
from fit_models import ResNet  # noqa: E402
from torch import nn  # noqa: E402

from ipuopts.model import ops  # noqa: E402

PEAK = 175e12  # multiply-adds a second


class Block(nn.Module):
    """A transformer layer. With a `window`, tokens attend only in groups of that many, as in Swin."""

    def __init__(self, width, heads, window=None):
        super().__init__()
        self.heads, self.window = heads, window
        self.norm1, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.norm2, self.up, self.down = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        tokens = self.window or x.shape[1]
        qkv = self.qkv(self.norm1(x)).view(-1, tokens, 3, self.heads, x.shape[2] // self.heads)
        q, k, v = qkv.permute(2, 0, 3, 1, 4)
        x = x + self.out(((q @ k.transpose(2, 3)).softmax(3) @ v).transpose(1, 2).reshape(x.shape))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


def blocks(depth, width, heads, window=None):
    return nn.Sequential(*(Block(width, heads, window) for _ in range(depth)))


def loss_of(scores):
    scores = scores.flatten(0, -2)
    return F.cross_entropy(scores, torch.zeros(len(scores), dtype=torch.long))


class Bert(nn.Module):
    """With `masked` positions it pre-trains, and otherwise it answers questions."""

    def __init__(self, depth, width, masked=0):
        super().__init__()
        self.embedding = nn.Embedding(30522, width)
        self.encoder = nn.ModuleDict({"layer": blocks(depth, width, width // 64)})
        self.head, self.masked = nn.Linear(width, width if masked else 2), masked

    def forward(self, tokens):
        x = self.encoder.layer(self.embedding(tokens))
        return loss_of(self.head(x[:, : self.masked]) @ self.embedding.weight.t() if self.masked else self.head(x))


class Projection(nn.Linear):
    def forward(self, x):
        return ops.serializedMatMul(x, self.weight.t(), ops.MatMulSerializationMode.OutputChannels, 4)


class Gpt2(nn.Module):
    def __init__(self, depth, width):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(50272, width), nn.Embedding(1024, width)
        self.h, self.lm_head = blocks(depth, width, width // 64), Projection(width, 50272, bias=False)
        self.lm_head.weight = self.wte.weight

    def forward(self, tokens):
        return loss_of(self.lm_head(self.h(self.wte(tokens) + self.wpe(torch.arange(tokens.shape[1])))))


class Vit(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.layers, self.head = nn.Conv2d(3, 768, 16, 16), blocks(12, 768, 12), nn.Linear(768, 1000)

    def forward(self, images):
        x = self.patches(images).flatten(2).transpose(1, 2)
        return loss_of(self.head(self.layers(torch.cat([x[:, :1], x], 1))[:, 0]))


class SwinStage(nn.Module):
    def __init__(self, depth, width, is_last):
        super().__init__()
        self.blocks = blocks(depth, width, width // 32, window=49)
        self.merge = None if is_last else nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, x):
        x = self.blocks(x)
        return self.merge(x.reshape(len(x), -1, 4 * x.shape[2])) if self.merge else x


class Swin(nn.Module):
    def __init__(self, depths, width):
        super().__init__()
        self.patches = nn.Conv2d(3, width, 4, 4)
        self.layers = nn.Sequential(*(SwinStage(n, width << level, level == 3) for level, n in enumerate(depths)))
        self.head = nn.Linear(8 * width, 1000)

    def forward(self, images):
        return loss_of(self.head(self.layers(self.patches(images).flatten(2).transpose(1, 2)).mean(1)))


class ResNet50(ResNet):
    def forward(self, images):
        return loss_of(super().forward(images))


IMAGE = (3, 224, 224)
# The samples a second are from Graphcore's performance results, for PyTorch on a Bow Pod16 with SDK 3.0 to 3.3.
PUBLISHED = {
    "bert-large:squad": (lambda: Bert(24, 1024), (384,), 1009),
    "bert-base:128-pod16": (lambda: Bert(12, 768, masked=20), (128,), 15_911),
    "vit-b16:pretrain-lamb": (Vit, IMAGE, 7615),
    "vit-b16:imagenet": (Vit, IMAGE, 7319),
    "swin:tiny": (lambda: Swin((2, 2, 6, 2), 96), IMAGE, 3779),
    "swin:large": (lambda: Swin((2, 2, 18, 2), 192), IMAGE, 3279),
    "resnet50:pod16": (ResNet50, IMAGE, 37_061),
}


def bound_of(preset, make, shape):
    with torch.device("meta"):
        dtype = torch.float32 if shape == IMAGE else torch.long
        model, sample = make(), torch.zeros(ipuopts.load(preset).micro_batch_size, *shape, dtype=dtype)
    data = ipuopts.memory_bound(model, sample, preset).to_dict()
    assert data["traced"] and not any("no module" in line for line in data["warnings"]), data["warnings"]
    return data


@pytest.mark.parametrize("preset", PUBLISHED)
def test_a_published_job_is_not_ruled_out_and_stays_under_its_ceiling(preset):
    make, shape, measured = PUBLISHED[preset]
    data = bound_of(preset, make, shape)
    assert data["verdict"] == "not-ruled-out"
    assert 0.02 < measured / data["speed"]["samples_per_second"] < 1


@pytest.mark.parametrize(("preset", "depth", "width"), [("gpt2-small:pod16", 12, 768), ("gpt2-large:pod16", 36, 1280)])
def test_gpt2_with_its_serialised_projection_is_not_ruled_out(preset, depth, width):
    data = bound_of(preset, lambda: Gpt2(depth, width), (1024,))
    assert data["verdict"] == "not-ruled-out"
    assert data["ipus"][0]["activations"] >= 2 * (1024 * 50272 * 2)


def speed(layers, **config):
    """Each layer takes 64 multiply-adds for a sample, and as many for each of its two gradients."""
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(sum(layers))))
    config = {"layers_per_ipu": layers, "micro_batch_size": 2, **config}
    return ipuopts.memory_bound(model, torch.zeros(2, 8), config).to_dict()["speed"]


def test_the_ceiling_of_one_ipu_counts_each_gradient_and_each_replica():
    assert speed([4], mode="inference")["samples_per_second"] == pytest.approx(PEAK / (4 * 64))
    # The first layer's input has no gradient.
    assert speed([4], replicas=2) == pytest.approx(
        {"balance": 1, "utilisation": None, "samples_per_second": 2 * PEAK / (11 * 64)}
    )


def test_a_pipeline_goes_at_the_pace_of_each_cycles_busiest_ipu():
    # The cycles take 1, 3, 3, 3 and 3 layers' time.
    assert speed([1, 3], mode="inference", device_iterations=4) == pytest.approx(
        {"balance": 2 / 3, "utilisation": 4 / 5, "samples_per_second": 4 * PEAK / (13 * 64)}
    )
    # The first stage takes 3 forward and 5 backward, and the last 3 for both: 3, 3, 8, 5 and 5.
    assert speed([3, 1], gradient_accumulation=3)["samples_per_second"] == pytest.approx(3 * PEAK / (24 * 64))


def test_there_is_no_ceiling_without_a_split():
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    assert ipuopts.memory_bound(model, torch.zeros(2, 8), {"ipus_per_replica": 2}).to_dict()["speed"] is None
