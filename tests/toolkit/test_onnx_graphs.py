"""`load_onnx` gives ONNX Runtime's scores, and the gradients of the module that was exported."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import nn

from sparring import UsageError, evaluate, load_onnx
from sparring.onnx_graphs.served import with_gradients
from sparring.runtime.onnx import OnnxModel

SHAPE = (4, 7, 6)


def saved(path, nodes, constants=None, *, shape=SHAPE, batch="examples", version=20):
    """A graph from `x` to `y`."""
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [batch, *shape])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", version)], ir_version=10), path)
    return path


def weights(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def case(operator, *constants, version=20, **attributes):
    """One node, whose first input is x. A constant of None is left out."""
    named = {f"c{place}": value for place, value in enumerate(constants)}
    inputs = ["" if value is None else name for name, value in named.items()]
    given = {name: value for name, value in named.items() if value is not None}
    node = helper.make_node(operator, ["x", *inputs], ["y"], **attributes)
    return pytest.param(node, given, version, id=f"{operator}-{version}-{'-'.join(attributes)}")


FILTERS = weights(2, 4, 3, 2)
SINGLE_NODES = [
    case("Conv", FILTERS, weights(2), pads=[1, 0, 2, 1], strides=[2, 1]),
    case("Conv", FILTERS, auto_pad="SAME_UPPER", strides=[2, 3]),
    case("Conv", FILTERS, auto_pad="SAME_LOWER"),
    case("Conv", weights(4, 2, 2, 2), group=2, dilations=[2, 1], pads=[1, 1, 1, 1]),
    case("MaxPool", kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    case("MaxPool", kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    case("AveragePool", kernel_shape=[3, 3], strides=[2, 2], auto_pad="SAME_UPPER"),
    case("AveragePool", kernel_shape=[3, 2], pads=[1, 0, 0, 1], count_include_pad=1),
    case("AveragePool", kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
    case("GlobalAveragePool"),
    case("GlobalMaxPool"),
    case("BatchNormalization", weights(4), weights(4) / 2, -weights(4), 1 + weights(4) ** 2, epsilon=0.1),
    case("InstanceNormalization", weights(4), -weights(4)),
    case("GroupNormalization", weights(4), -weights(4), num_groups=2, version=21),
    case("LayerNormalization", weights(7, 6), axis=2),
    case("LRN", size=3, alpha=0.3),
    case("Softmax", axis=2, version=11),
    case("Softmax", axis=2),
    case("LogSoftmax", version=11),
    case("Clip", min=-0.5, max=0.3, version=10),
    case("Clip", None, np.float32(0.3)),
    case("HardSigmoid", alpha=0.4),
    case("PRelu", weights(4, 1, 1)),
    case("Gelu", approximate="tanh"),
    *(case(name) for name in ("Elu", "Selu", "LeakyRelu", "HardSwish", "Mish", "Softplus", "Erf", "Round", "Dropout")),
    case("ReduceMean", axes=[2, -1], keepdims=0, version=13),
    case("ReduceMean", [2, -1]),
    case("ReduceSum", noop_with_empty_axes=1),
    case("ReduceL2", [1]),
    case("Pad", pads=[0, 0, 1, 2, 0, 0, 0, 3], value=0.5, version=10),
    case("Pad", [1, 2], None, [-1], mode="reflect"),
    case("Pad", [0, 1, 0, 0, 0, 2, 0, 0]),
    case("Slice", starts=[1], ends=[-1], axes=[2], version=9),
    case("Slice", [-1, 1], [-100, 100], [3, 1], [-2, 2]),
    case("Gather", [[0, -1], [2, 2]], axis=-2),
    case("Gather", np.int64(-1), axis=1),
    case("Reshape", [0, -1, 3]),
    case("Unsqueeze", [-1, 1]),
    case("Transpose", perm=[0, 3, 1, 2]),
    case("Tile", [1, 1, 2, 1]),
    case("Resize", None, np.float32([1, 1, 2, 0.5]), mode="linear"),
    case("Resize", None, np.float32([1, 1, 2, 3]), coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
]


@pytest.mark.parametrize(("node", "constants", "version"), SINGLE_NODES)
def test_each_operator_gives_what_onnx_runtime_does(tmp_path, node, constants, version):
    path = saved(tmp_path / "model.onnx", [node], constants, version=version)
    x = 2 * torch.randn(5, *SHAPE)
    (expected,) = onnxruntime.InferenceSession(path).run(None, {"x": x.numpy()})
    torch.testing.assert_close(load_onnx(path)(x), torch.from_numpy(expected), atol=1e-4, rtol=1e-4)


def test_an_operator_that_is_lacking_is_named(tmp_path):
    path = saved(tmp_path / "model.onnx", [helper.make_node("Softsign", ["x"], ["y"])])
    with pytest.raises(UsageError, match="uses the operator Softsign"):
        load_onnx(path)


def test_a_form_that_torch_computes_otherwise_is_refused(tmp_path):
    node = helper.make_node(
        "Resize", ["x", "", "by"], ["y"], mode="linear", coordinate_transformation_mode="asymmetric"
    )
    path = saved(tmp_path / "model.onnx", [node], {"by": np.float32([1, 1, 2, 2])})
    with pytest.raises(UsageError, match="differ from ONNX Runtime's"):
        load_onnx(path)


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("examples", [1, 4, 5])
def test_a_file_for_one_size_of_batch_takes_any(tmp_path, batch, examples):
    """The bias is reshaped too, and has as many values as one of the batches has examples."""
    nodes = [
        helper.make_node("Identity", ["stored"], ["copied"]),
        helper.make_node("Reshape", ["copied", "as_row"], ["bias"]),
        helper.make_node("Reshape", ["x", "as_rows"], ["rows"]),
        helper.make_node("Add", ["rows", "bias"], ["y"]),
    ]
    constants = {"stored": weights(4), "as_row": [1, 4], "as_rows": [batch, 4]}
    model = load_onnx(saved(tmp_path / "model.onnx", nodes, constants, shape=(2, 2), batch=batch))
    x = torch.randn(examples, 2, 2)
    assert torch.equal(model(x), x.flatten(1) + torch.from_numpy(weights(4)))


def test_a_file_for_one_example_that_averages_over_every_axis_does_not_mix_examples(tmp_path):
    nodes = [helper.make_node("ReduceMean", ["x"], ["mean"]), helper.make_node("Sub", ["x", "mean"], ["y"])]
    model = load_onnx(saved(tmp_path / "model.onnx", nodes, shape=(3,), batch=1))
    x = torch.randn(6, 3)
    torch.testing.assert_close(model(x), x - x.mean(1, keepdim=True))


def test_a_transformer_as_torch_exports_it_has_its_own_gradients(tmp_path):
    timm = pytest.importorskip("timm")
    original = timm.models.VisionTransformer(8, 4, num_classes=3, embed_dim=8, depth=1, num_heads=2).eval()
    torch.onnx.export(original, (torch.rand(1, 3, 8, 8),), tmp_path / "model.onnx", verbose=False)
    x = torch.rand(3, 3, 8, 8, requires_grad=True)
    found, expected = (
        torch.autograd.grad(model(x).square().sum(), x)[0] for model in (load_onnx(tmp_path / "model.onnx"), original)
    )
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)


@pytest.fixture
def confident(tmp_path):
    """A network with max pooling whose probabilities round to 0 and 1: as a file, and as a module of logits."""
    module = nn.Sequential(nn.Conv2d(1, 3, 2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(12, 2))
    with torch.no_grad():
        module[-1].bias -= module(torch.rand(200, 1, 5, 5)).median(0).values
        module[-1].weight *= 1e4
        module[-1].bias *= 1e4
    nodes = [
        helper.make_node("Conv", ["x", "0.weight", "0.bias"], ["maps"]),
        helper.make_node("Relu", ["maps"], ["active"]),
        helper.make_node("MaxPool", ["active"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Reshape", ["pooled", "row"], ["flat"]),
        helper.make_node("Gemm", ["flat", "4.weight", "4.bias"], ["logits"], transB=1),
        helper.make_node("Softmax", ["logits"], ["y"]),
    ]
    constants = {name: each.numpy() for name, each in module.state_dict().items()} | {"row": [1, 12]}
    return saved(tmp_path / "model.onnx", nodes, constants, shape=(1, 5, 5), batch=1), module


@pytest.mark.parametrize("opened", [load_onnx, lambda path: with_gradients(OnnxModel(path))], ids=["graph", "served"])
def test_a_file_is_broken_and_proved_where_its_module_is(confident, opened):
    path, module = confident
    x = torch.rand(20, 1, 5, 5)
    y = module(x).argmax(1)
    found, expected = (evaluate(each, x, y, eps=0.03, bounds=(0, 1), certify=True) for each in (opened(path), module))
    assert torch.equal(found.robust, expected.robust)
    assert torch.equal(found.certified, expected.certified)
    assert 0 < found.certified.sum() < len(x)


def test_a_graph_that_is_not_the_served_file_proves_nothing(confident):
    path, _ = confident
    network = with_gradients(OnnxModel(path))
    getattr(network.graph, network.graph.buffer_names["4.bias"]).add_(torch.tensor([0.0, 1e5]))
    with pytest.raises(UsageError, match="do not give its own answers"):
        evaluate(network, torch.rand(20, 1, 5, 5), torch.ones(20, dtype=torch.long), eps=0.03, certify=True)


@pytest.mark.parametrize("batch", [1, "examples"])
@pytest.mark.parametrize(
    ("outputs", "ending"), [(1, ["Sigmoid", "Squeeze"]), (2, ["Softmax", "Flatten"]), (2, ["Squeeze", "Softmax"])]
)
def test_a_change_of_shape_at_the_end_hides_neither_the_logits_nor_the_batch(tmp_path, outputs, ending, batch):
    """The second class is given where the first element is above a half, and the probabilities round to 0 and 1."""
    nodes = [
        helper.make_node("Gemm", ["x", "weight", "bias"], ["logits"], transB=1),
        helper.make_node(ending[0], ["logits"], ["between"]),
        helper.make_node(ending[1], ["between"], ["y"]),
    ]
    constants = {"weight": np.float32([[0, 0], [1e4, 0]])[-outputs:], "bias": np.float32([0, -5e3])[-outputs:]}
    network = with_gradients(OnnxModel(saved(tmp_path / "model.onnx", nodes, constants, shape=(2,), batch=batch)))
    x = torch.tensor([[0.1, 0.5], [0.45, 0.5], [0.55, 0.5], [0.9, 0.5]])
    result = evaluate(network, x, torch.tensor([0, 0, 1, 1]), eps=0.1, certify=True)
    assert result.robust.tolist() == result.certified.tolist() == [True, False, False, True]


def test_the_logits_are_told_from_an_embedding_that_comes_first(tmp_path):
    nodes = [helper.make_node("Relu", ["x"], ["y"]), helper.make_node("Neg", ["y"], ["logits"])]
    model = onnx.load(saved(tmp_path / "model.onnx", nodes, shape=(2,)))
    model.graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, None))
    onnx.save(model, tmp_path / "model.onnx")
    assert load_onnx(tmp_path / "model.onnx")(torch.ones(1, 2)).tolist() == [[-1, -1]]
