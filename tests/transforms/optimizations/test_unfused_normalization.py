import onnx

import ndserve
from tests.support.checks import close
from tests.support.commands import run_command
from tests.support.encoders import write_encoder
from tests.support.graphs import optimized_operators
from tests.support.rewrites import rewrite


def test_declared_shapes_do_not_bring_the_slow_normalization(tmp_path):
    """torch's dynamo exporter declares the shape of each value."""
    encoder = write_encoder(tmp_path / "source")
    source = onnx.load(path := encoder.folder / "onnx/model.onnx")
    sums = {node.input[0] for node in source.graph.node if node.op_type == "LayerNormalization"}
    for name in (x for node in source.graph.node if node.output[0] in sums for x in node.input):
        if not name.startswith("Gather"):
            source.graph.value_info.add(name=name, type=source.graph.output[0].type)
    onnx.save(source, path)
    assert "SkipLayerNormalization" in optimized_operators(source)
    assert "SkipLayerNormalization" not in optimized_operators(rewrite(source))

    model = ndserve.load(encoder.folder, device="cpu")
    close(model.embed(["a cat"])[0], encoder.embed("a cat"))
    run_command("export", encoder.folder, "-o", int8 := tmp_path / "int8.onnx", "--precision=int8")
    for each in model, ndserve.load(int8, device="cpu"):
        assert each.metadata["optimizations"] == ["unfused-normalization"]
