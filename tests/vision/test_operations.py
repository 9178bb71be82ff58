"""Each operation against torchvision's result for one image, or against its definition."""

import math

import pytest
import torch
from torchvision.transforms.v2 import functional as tv

from sparring import Batch, UsageError
from sparring_vision import IDBH, UniformPolicy, VisionSettings
from sparring_vision.augment import geometry, space
from sparring_vision.augment.baselines import fixed_augmenter


def affine(image, **changes):
    return tv.affine(image, **{"angle": 0.0, "translate": [0, 0], "scale": 1.0, "shear": [0.0, 0.0]} | changes)


REFERENCE = {
    "identity": lambda image, m: image,
    "autocontrast": lambda image, m: tv.autocontrast(image),
    "equalize": lambda image, m: tv.equalize(image),
    "posterize": lambda image, m: tv.posterize((image * 255).round().byte(), m) / 255,
    "solarize": lambda image, m: torch.where(image >= m / 256, tv.invert(image), image),
    "rotate": tv.rotate,
    "shear x": lambda image, m: affine(image, shear=[math.degrees(math.atan(m)), 0.0]),
    "shear y": lambda image, m: affine(image, shear=[0.0, math.degrees(math.atan(m))]),
    "translate x": lambda image, m: affine(image, translate=[m, 0]),
    "translate y": lambda image, m: affine(image, translate=[0, m]),
    "color": tv.adjust_saturation,
    "contrast": tv.adjust_contrast,
    "brightness": tv.adjust_brightness,
    "sharpness": tv.adjust_sharpness,
}
SIGNED = ("rotate", "shear", "translate")


def only(images, **chosen):
    return space.apply(
        images, {head: torch.zeros(len(images), dtype=torch.long) + chosen.get(head, 0) for head in space.HEADS}
    )


def test_the_space_is_the_papers():
    assert list(space.HEADS.values()) == [2, 16, 108, 11] and len(space.MAGNITUDES) == 14
    assert space.MAGNITUDES["color"] == pytest.approx([0.28, 0.46, 0.64, 0.82, 1.0, 1.18, 1.36, 1.54, 1.72, 1.9])


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 33, 48)])
@pytest.mark.parametrize("as_bytes", [False, True])
def test_all_108_options_in_one_batch_match_torchvision(shape, as_bytes):
    pixels = torch.randint(20, 230, (108, *shape), dtype=torch.uint8)
    result = only(pixels if as_bytes else pixels / 255, color=torch.arange(108))
    signs = set()
    for image, ours, (kind, size) in zip(
        pixels / 255, result / 255 if as_bytes else result, space.OPTIONS, strict=True
    ):
        signed, tolerance = kind.startswith(SIGNED), 0.51 / 255 if as_bytes else 1e-5
        wrong = {
            s: ((ours - REFERENCE[kind](image, s * size)).abs() > tolerance).float().mean()
            for s in (1, -1)[: 1 + signed]
        }
        # A source exactly between two pixels may be rounded either way, for a whole line of a shear.
        assert min(wrong.values()) <= (0.07 if kind.startswith("shear") else 0.002 * signed), (kind, size)
        signs.add(min(wrong, key=wrong.get))
    assert signs == {1, -1}


def test_flip():
    images = torch.rand(2, 3, 9, 7)
    assert torch.equal(only(images, flip=torch.tensor([0, 1])), torch.stack([images[0], tv.horizontal_flip(images[1])]))


@pytest.mark.parametrize("strength", [1, 7, 15])
def test_cropshift_pastes_a_window_of_the_right_size_anywhere(strength):
    image = torch.arange(1.0, 32 * 40 + 1).view(1, 1, 32, 40)
    seen = []
    for result in only(image.expand(400, -1, -1, -1), crop=strength)[:, 0]:
        (top, left), (bottom, right) = result.nonzero()[[0, -1]].tolist()
        height, width = bottom - top + 1, right - left + 1
        row, column = divmod(int(result[top, left]) - 1, 40)
        assert (32 - height) + (40 - width) == strength and result.count_nonzero() == height * width
        assert torch.equal(
            result[top : bottom + 1, left : right + 1], image[0, 0, row : row + height, column : column + width]
        )
        seen.append((40 - width, top == row and left == column))
    assert {cut for cut, _ in seen} == set(range(strength + 1)) and {still for _, still in seen} == {True, False}


@pytest.mark.parametrize("option", [1, 5, 10])
def test_erasing_blanks_one_rectangle_of_the_right_area(option):
    blank = only(torch.ones(300, 1, 64, 64), erase=option)[:, 0] == 0
    heights, widths = blank.any(2).sum(1), blank.any(1).sum(1)
    assert torch.equal(blank.sum((1, 2)), heights * widths)
    assert (heights * widths / 64**2 / (0.05 * option) - 1).abs().max() < 0.1
    aspects = (heights / widths).log()
    assert aspects.abs().max() < math.log(3.7) and aspects.mean().abs() < 0.12 and aspects.std() > 0.3


def test_flip_crop_is_a_window_of_the_padded_image():
    image = torch.rand(3, 8, 8)
    windows = [tv.crop(tv.pad(image.flip(2), [2]), top, left, 8, 8) for top in range(5) for left in range(5)]
    results = geometry.flip_crop(image.expand(300, -1, -1, -1), torch.ones(300, dtype=torch.bool), 2)
    matches = (results[:, None] == torch.stack(windows)).flatten(2).all(2)
    assert matches.any(1).all() and matches.any(0).all()


def test_cutout_is_a_square_clipped_at_the_border():
    areas = (geometry.cutout(torch.ones(3000, 1, 8, 8), 4) == 0).sum((1, 2, 3))
    assert set(areas.tolist()) == {a * b for a in (2, 3, 4) for b in (2, 3, 4)}


@pytest.mark.parametrize("name", ["flip-crop", "cutout", "autoaugment", "trivialaugment", "idbh", "uniform"])
def test_each_image_has_its_own_draw(name):
    images = torch.rand(1, 3, 32, 32).repeat(32, 1, 1, 1)
    augmenter = fixed_augmenter(VisionSettings(data="cifar10", augment=name), 10)
    for transform in augmenter.transforms:
        result = transform(images)
        assert len(result.flatten(1).unique(dim=0)) > 12 and result.min() >= 0 and result.max() <= 1
    assert (images == images[0]).all()


def test_cutmix_labels_follow_the_area():
    augmenter, labels, shares = (
        fixed_augmenter(VisionSettings(data="svhn", augment="cutmix"), 6),
        torch.arange(6),
        set(),
    )
    for _ in range(20):
        mixed = augmenter(Batch({"x": labels.float().view(6, 1, 1, 1).repeat(1, 3, 16, 16)}, labels))
        areas = (mixed.inputs["x"].flatten(1)[:, :, None] == labels).float().mean(1)
        torch.testing.assert_close(mixed.mixture, areas)
        assert (areas.gather(1, mixed.labels[:, None]) >= 0.5).all()
        shares.add(areas.diagonal().min().item())
    assert len(shares) > 10


@pytest.mark.parametrize("policy", [UniformPolicy(), IDBH(), IDBH(digits=True, strong=False)])
@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 5, 70), (3, 96, 96)])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.float64])
def test_any_size_and_dtype(policy, shape, dtype):
    images = torch.randint(1, 256, (40, *shape))
    images = images.byte() if dtype == torch.uint8 else (images / 255).to(dtype)
    before, result = images.clone(), policy(images)
    assert (result.shape, result.dtype) == (images.shape, dtype) and torch.equal(images, before)
    assert (
        result.min() >= 0 and result.max() <= (255 if dtype == torch.uint8 else 1) and (result > 0).float().mean() > 0.3
    )


def test_the_uniform_policy_draws_a_kind_and_then_a_strength():
    drawn = space.draw(space.uniform_logits("color", torch.device("cpu")).expand(28_000, -1))
    assert (space.option_kinds(drawn.device)[drawn].bincount() / 2000 - 1).abs().max() < 0.1 and len(
        drawn.unique()
    ) == 108
    with pytest.raises(UsageError, match="1 or 3 channels"):
        UniformPolicy()(torch.rand(2, 32, 32, 3))
