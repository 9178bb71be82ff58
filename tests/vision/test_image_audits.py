"""An image audit measures the model as its owner serves it."""

import sys

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from torch import nn

import sparring
from sparring import UsageError
from sparring_vision import VisionSettings
from sparring_vision.audited_model import open_audited_model

NAMES = ["cat", "dog", "owl"]
SQUARE = {"height": 16, "width": 16}
EDGE = {"shortest_edge": 18}
PROCESSORS = {
    "no resizing": lambda: transformers.ViTImageProcessor(do_resize=False),
    "nearest, no rescaling": lambda: transformers.ViTImageProcessor(size=SQUARE, resample=0, do_rescale=False),
    "a share is cropped": lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 16}, crop_pct=0.8),
    "the crop pads": lambda: transformers.CLIPImageProcessor(size={"shortest_edge": 12}, crop_size=SQUARE),
    "flipped channels": lambda: transformers.MobileViTImageProcessor(size=EDGE, crop_size=SQUARE),
    "normalised twice": lambda: transformers.EfficientNetImageProcessor(size=SQUARE, rescale_offset=True),
}
SIZES = {"small": [(9, 11)], "large": [(40, 31)], "mixed": [(9, 11), (40, 31), (16, 16), (300, 90)]}


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def photos(folder, sizes, count=12, seed=0):
    """Files in several formats and modes, in one class's folder. Returns them as a user's code opens them."""
    generator = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    opened = []
    for number in range(count):
        image = Image.fromarray(generator.integers(256, size=(5, 5, 4), dtype=np.uint8))
        mode, suffix = [("RGB", "png"), ("RGB", "jpg"), ("RGBA", "png"), ("L", "png"), ("P", "gif")][number % 5]
        path = folder / f"{number}.{suffix}"
        image.resize(sizes[number % len(sizes)]).convert("RGB" if mode == "P" else mode).convert(mode).save(path)
        opened.append(transformers.image_utils.load_image(str(path)))
    return opened


def saved_checkpoint(processor, **more):
    config = transformers.ResNetConfig(
        embedding_size=4, hidden_sizes=[4], depths=[1], id2label=dict(enumerate(NAMES)), **more
    )
    model = transformers.ResNetForImageClassification(config).eval()
    model.save_pretrained("model")
    processor.save_pretrained("model")
    return model


@torch.no_grad()
def audited_logits(model, **flags):
    settings = VisionSettings(model=model, data="images", **flags)
    audited = open_audited_model(settings, {}, torch.device("cpu"), print)
    batch = audited.test.batch(torch.arange(len(audited.test)))
    return audited.adapter(batch), batch


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("kind", PROCESSORS)
def test_each_images_logits_are_those_behind_the_models_own_processor(kind, sizes, tmp_path):
    processor = PROCESSORS[kind]()
    model = saved_checkpoint(processor)
    images = photos(tmp_path / "images/cat", SIZES[sizes])
    if (kind, sizes) == ("no resizing", "mixed"):
        with pytest.raises(UsageError, match="an audit needs one size"):
            audited_logits("model")
        return
    logits, batch = audited_logits("model")
    expected = torch.cat([model(**processor(image, return_tensors="pt")).logits for image in images])
    torch.testing.assert_close(logits, expected, rtol=1e-4, atol=1e-5)
    attacked_as_they_are = sizes == "small" or kind == "no resizing"
    assert batch.inputs["x"].shape[2:] == (SIZES[sizes][0][::-1] if attacked_as_they_are else (16, 16))


def test_a_change_to_a_small_image_reaches_the_network_as_it_would_through_the_processor(tmp_path):
    processor = PROCESSORS["a share is cropped"]()
    saved_checkpoint(processor)
    photos(tmp_path / "images/cat", SIZES["small"])
    audited = open_audited_model(VisionSettings(model="model", data="images"), {}, torch.device("cpu"), print)
    batch = audited.test.batch(torch.arange(4))
    moved = (batch.inputs["x"] + 16 / 255 * torch.randn_like(batch.inputs["x"]).sign()).clamp(0, 1)
    seen = []
    audited.adapter.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    audited.adapter(batch, moved - batch.inputs["x"])
    files = [Image.fromarray((255 * each).round().byte().permute(1, 2, 0).numpy()) for each in moved]
    expected = processor(files, do_normalize=False, do_rescale=False, return_tensors="pt")["pixel_values"]
    assert (255 * seen[0] - expected).abs().mean() < 0.6  # Grey levels: the rounding to 8 bits.


@pytest.mark.parametrize(("sizes", "crop_mode"), [("small", "center"), ("mixed", "squash"), ("large", "border")])
def test_each_images_logits_are_those_behind_timms_own_transforms(sizes, crop_mode, tmp_path, monkeypatch):
    card = {"input_size": (3, 32, 32), "crop_mode": crop_mode, "interpolation": "lanczos", "label_names": NAMES}
    network = timm.create_model("test_resnet", num_classes=3, zero_init_last=False).eval()
    network.pretrained_cfg |= card
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained: network)
    images = photos(tmp_path / "images/cat", SIZES[sizes])
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    expected = network(torch.stack([transform(image) for image in images]))
    torch.testing.assert_close(audited_logits("test_resnet")[0], expected, rtol=1e-4, atol=1e-6)


def test_a_timm_model_in_a_transformers_folder(tmp_path):
    card = timm.get_pretrained_cfg("test_resnet").to_dict(remove_source=True) | {"input_size": (3, 32, 32)}
    config = transformers.TimmWrapperConfig(
        architecture="test_resnet", pretrained_cfg=card, label_names=NAMES, num_labels=3
    )
    model = transformers.AutoModelForImageClassification.from_config(config).eval()
    model.save_pretrained("model")
    images = photos(tmp_path / "images/cat", SIZES["mixed"])
    expected = model(**transformers.AutoImageProcessor.from_pretrained("model")(images)).logits
    torch.testing.assert_close(audited_logits("model")[0], expected, rtol=1e-4, atol=1e-6)


def test_a_grey_checkpoint_gets_grey_images(tmp_path):
    processor = transformers.ViTImageProcessor(size=SQUARE, image_mean=[0.1], image_std=[0.3])
    model = saved_checkpoint(processor, num_channels=1)
    images = [image.convert("L") for image in photos(tmp_path / "images/cat", SIZES["small"], count=4)]
    expected = model(**processor(images, return_tensors="pt")).logits
    torch.testing.assert_close(audited_logits("model")[0], expected, rtol=1e-4, atol=1e-5)


def test_a_multi_label_head_is_read_by_one_labels_sigmoid(tmp_path):
    processor = PROCESSORS["a share is cropped"]()
    model = saved_checkpoint(processor, problem_type="multi_label_classification")
    dogs = photos(tmp_path / "images/dog", SIZES["small"])
    others = photos(tmp_path / "images/other", SIZES["small"], seed=1)
    logits = model(**processor(dogs + others, return_tensors="pt")).logits[:, 1].detach()
    threshold = float(logits.sort().values[11:13].mean().sigmoid())
    flagged = logits.sigmoid() > threshold

    flags = {"model": "model", "data": "images", "attack": "fgsm", "curve": False, "eps": 0.2, "out": "audit"}
    with pytest.raises(UsageError, match=r"multi-label model.*--attacked-class"):
        sparring.audit(VisionSettings(**flags))
    found = sparring.audit(VisionSettings(attacked_class="dog", threshold=threshold, **flags)).metrics
    assert found["detection"]["caught"] == int(flagged[:12].sum())
    assert found["detection"]["false_positives"] == int(flagged[12:].sum())
    assert found["detection"]["still_caught"] < found["detection"]["caught"]
    unharmed_negatives = 12 - found["detection"]["false_positives"]
    assert found["robust_accuracy"] == pytest.approx((found["detection"]["still_caught"] + unharmed_negatives) / 24)


def as_function(network, monkeypatch):
    monkeypatch.setitem(sys.modules, "users_code", type(sys)("users_code"))
    sys.modules["users_code"].build = lambda: network
    return "users_code:build"


def test_proofs_for_one_label_of_a_linear_multi_label_head_are_its_closed_form(tmp_path, monkeypatch):
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 4 * 4, 3))
    network.config = transformers.ResNetConfig(
        id2label=dict(enumerate(NAMES)), problem_type="multi_label_classification"
    )
    images = photos(tmp_path / "images/dog", [(4, 4)], count=3)
    photos(tmp_path / "images/other", [(4, 4)], count=1)
    pixels = torch.stack([torch.tensor(np.array(image)).permute(2, 0, 1) / 255 for image in images])
    with torch.no_grad():
        lowest = (pixels - 0.01 * network[1].weight[1].view(3, 4, 4).sign()).clamp(0, 1)
        network[1].bias[1] -= network(lowest)[:, 1].sort().values[:2].mean()  # Two of the three stay above 0.
    flags = {"data": "images", "attack": "fgsm", "curve": False, "eps": 0.01, "certify": True, "out": "audit"}
    found = sparring.audit(
        VisionSettings(model=as_function(network, monkeypatch), attacked_class="dog", **flags)
    ).metrics
    assert found["detection"]["still_caught"] == 2
    assert found["certified_accuracy"] == found["robust_accuracy"]


def test_no_proof_is_tried_through_a_processor_that_enlarges(tmp_path):
    saved_checkpoint(transformers.ViTImageProcessor(size=SQUARE))
    photos(tmp_path / "images/cat", SIZES["small"], count=4)
    with pytest.raises(UsageError, match=r"enlarges them.*--image-size 16"):
        audited_logits("model", certify=True)
    assert audited_logits("model", certify=True, image_size=16)[1].inputs.keys() == {"x"}


@pytest.mark.parametrize("side", [8, 230])
def test_a_network_of_one_channel_gets_grey_images_of_its_own_size(side, tmp_path, monkeypatch):
    network = nn.Sequential(nn.Flatten(), nn.Linear(side * side, 2))
    network.classes = ["cat", "dog"]
    (tmp_path / "images/cat").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(256, size=(4, side, side), dtype=np.uint8)
    for number, each in enumerate(pixels):
        Image.fromarray(each).save(f"images/cat/{number}.png")
    expected = network(torch.from_numpy(pixels) / 255)
    torch.testing.assert_close(audited_logits(as_function(network, monkeypatch))[0], expected)


def test_a_network_of_one_channel_is_trained_on_a_folder(tmp_path):
    for seed, name in enumerate(NAMES[:2]):
        photos(tmp_path / "images" / name, [(8, 8)], seed=seed)
    network = nn.Sequential(nn.Conv2d(1, 2, 8), nn.Flatten())
    settings = VisionSettings(data="images", epochs=1, steps=1, eps=0.0, attack="fgsm", curve=False, out="run")
    assert sparring.load(sparring.train(settings, model=network).folder, model=network).shape == (1, 8, 8)


def test_numbered_folders_in_another_order_than_the_networks_stop_the_audit(tmp_path, monkeypatch):
    order = sorted(range(12), key=str)  # As torchvision's ImageFolder numbers them.
    for label in range(12):
        (tmp_path / f"images/{label}").mkdir(parents=True)
        for copy in range(6):
            pixels = np.zeros(16, np.uint8)
            pixels[label] = 240 + copy
            Image.fromarray(pixels.reshape(4, 4)).save(f"images/{label}/{copy}.png")
    network = nn.Sequential(nn.Flatten(), nn.Linear(16, 12, bias=False))
    network[1].weight.data = 5 * torch.eye(16)[order]
    settings = VisionSettings(model=as_function(network, monkeypatch), data="images", attack="fgsm", curve=False)
    with pytest.raises(UsageError, match="--classes"):
        sparring.audit(settings)
    mapping = {str(label): str(output) for output, label in enumerate(order)}
    assert sparring.audit(settings, classes=mapping).metrics["clean_accuracy"] == 1


def test_a_network_in_half_precision_is_not_certified(tmp_path, monkeypatch):
    photos(tmp_path / "images/0", [(4, 4)])
    name = as_function(nn.Sequential(nn.Flatten(), nn.Linear(48, 2)).bfloat16(), monkeypatch)
    with pytest.raises(UsageError, match=r"is in torch\.bfloat16"):
        sparring.audit(VisionSettings(model=name, data="images", certify=True))
