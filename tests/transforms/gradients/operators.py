"""Small foreign graphs: at least one for each rule, and for each attribute that it honours.

A row is the graph's text, which ends in `y`, and the shape of each float input. An integer or
float list stands for a constant, as in `Gather(x, [2, 0])`.
"""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    text: str
    shapes: dict
    opset: int = 21
    positive: bool = False


def row(text, x=(3, 4), *, opset=21, positive=False, **shapes):
    return Row(
        text if re.search(r"\by(, i)? =", text) else f"y = {text}",
        {"x": x, **shapes},
        opset,
        positive,
    )


IMAGE, CUBE = (2, 2, 5, 6), (2, 3, 4)
UNARY = """Abs Celu<alpha=2.0> Cos Dropout Elu<alpha=0.7> Erf Exp Gelu Gelu<approximate="tanh">
HardSigmoid<alpha=0.6,beta=0.3> Identity LeakyRelu LeakyRelu<alpha=-0.5> LeakyRelu<alpha=0.0>
LogSoftmax<axis=0> Mish Neg Relu Selu<alpha=1.2,gamma=0.8> Sigmoid Sin Softmax Softmax<axis=0>
Softplus Softsign Tanh ThresholdedRelu<alpha=0.1> Cast<to=11> Flatten<axis=0> Transpose
Trilu<upper=0> LpNormalization LpNormalization<p=1,axis=0>""".split()

ELEMENTWISE = [
    *(row(f"{op}(x)") for op in UNARY),
    *(row(f"{op}(x)", positive=True) for op in ("Log", "Reciprocal", "Sqrt")),
    *(row(f"{op}(x, b)", (3, 1, 4), b=(2, 1)) for op in "Add Sub Mul Max Min Mean Sum".split()),
    row("Mul(x, b)", (1, 4), b=(3, 1)),
    row("Add(x, b)", b=()),
    row("Max(x, b, c)", b=(4,), c=(3, 1)),
    row("Div(x, b)", b=(4,), positive=True),
    row("Pow(x, b)", b=(3, 1), positive=True),
    row("Pow(x, [3])"),
    row("PRelu(x, b)", CUBE, b=(3, 1)),
    row("c = Greater(x, b) y = Where(c, x, b)", b=(3, 1)),
    row("Clip(x, [-0.5], [0.5])"),
    row("Clip(x, [0.0], [0.5])"),
    row("Clip(x, , [0.5])"),
    row("z = Mul(x, [5.0]) y = HardSwish(z)"),
    row("z = Floor(x) y = Mul(x, z)"),
    row("z = Cast<to=11>(x) y = CastLike(z, b)", b=(1,)),
    row("Swish<alpha=1.5>(x)", opset=24),
]

PRODUCTS = [
    row("Gemm<alpha=0.5,beta=2.0>(x, b, c)", b=(4, 5), c=(3, 1)),
    row("Gemm<transA=1>(x, b)", b=(3, 5)),
    row("Gemm<transB=1>(x, b, c)", b=(5, 4), c=(5,)),
    row("Gemm<transA=1,transB=1>(x, b)", b=(5, 3)),
    *(
        row("MatMul(x, b)", x, b=b)
        for x in [(4,), (3, 4), (2, 1, 3, 4)]
        for b in [(4,), (4, 5), (3, 4, 2)]
    ),
    row('Einsum<equation="bij, bkj -> bik">(x, b)', CUBE, b=(2, 5, 4)),
    row('Einsum<equation="...ij->...ji">(x)', CUBE),
]

WINDOWS = [
    *(
        row(f"Conv{options}(x, w, b)", IMAGE, w=(4, 2, 2, 3), b=(4,))
        for options in [
            "",
            "<strides=[2,3],pads=[1,0,3,2]>",
            "<dilations=[3,2],kernel_shape=[2,3]>",
            '<auto_pad="SAME_UPPER">',
            '<auto_pad="SAME_LOWER">',
            '<auto_pad="SAME_LOWER",strides=[2,2]>',
            '<auto_pad="SAME_UPPER",strides=[3,4]>',
            '<auto_pad="VALID",strides=[2,2]>',
        ]
    ),
    row("Conv<group=2,strides=[2]>(x, w)", (2, 6, 7), w=(4, 3, 2)),
    row("Conv<group=2,pads=[1,0,1,2]>(x, w)", IMAGE, w=(2, 1, 3, 3)),
    row("Conv<pads=[2,1,0,1],dilations=[2,1]>(x, w)", (1, 8, 3, 3), w=(2, 8, 2, 3)),
    row('Conv<auto_pad="SAME_LOWER">(x, w)', (1, 8, 3, 3), w=(2, 8, 2, 3)),
    row('Conv<auto_pad="SAME_UPPER">(x, w)', (1, 8, 3, 3), w=(2, 8, 2, 3)),
    row("Conv(x, w)", (2, 1, 3, 4, 3), w=(2, 1, 2, 2, 3)),
    *(
        row(f"ConvTranspose{options}(x, w, b)", (2, 2, 3, 4), w=(2, 3, 3, 4), b=(3,))
        for options in [
            "",
            "<strides=[2,3],pads=[1,0,2,1],dilations=[2,1]>",
            "<strides=[2,3],output_padding=[1,2]>",
            "<strides=[2,3],output_shape=[6,10]>",
            "<strides=[2,3],output_shape=[8,14]>",
            '<strides=[2,3],auto_pad="SAME_UPPER">',
            '<strides=[2,3],auto_pad="SAME_LOWER">',
            '<strides=[2,3],auto_pad="SAME_UPPER",output_padding=[1,1],kernel_shape=[3,4]>',
            '<auto_pad="SAME_UPPER">',
        ]
    ),
    row("ConvTranspose<group=2>(x, w)", (2, 4, 3), w=(4, 3, 2)),
    *(
        row(f"{op}kernel_shape=[2,3]{options}>(x)", IMAGE)
        for op in ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,", "LpPool<p=3,"]
        for options in [
            "",
            ",strides=[2,3]",
            ",strides=[2,3],pads=[1,1,0,2]",
            ",strides=[2,2],ceil_mode=1",
            ",strides=[2,2],ceil_mode=1,pads=[0,1,0,1]",
            ",strides=[2,3],ceil_mode=1,pads=[1,1,1,2]",
            ",dilations=[2,2]",
            ',auto_pad="SAME_UPPER"',
            ',auto_pad="SAME_LOWER",strides=[2,2]',
        ]
    ),
    row("y, i = MaxPool<kernel_shape=[2,2],storage_order=1>(x)", IMAGE),
    row(
        "b = MaxPool<kernel_shape=[2,2],strides=[2,2],pads=[1,1,1,1],ceil_mode=1>(x) "
        "c = Conv<kernel_shape=[2,2],strides=[2,2],pads=[1,1,1,1]>(b, r) y = GlobalAveragePool(c)",
        (1, 1, 5, 5),
        r=(2, 1, 2, 2),
    ),
    row("GlobalAveragePool(x)", IMAGE),
    row("GlobalMaxPool(x)", IMAGE),
]

NORMALIZATION = [
    row(
        "BatchNormalization<epsilon=0.5>(x, a, b, m, v)",
        CUBE,
        positive=True,
        **dict.fromkeys("abmv", (3,)),
    ),
    row("InstanceNormalization<epsilon=0.5>(x, a, b)", CUBE, a=(3,), b=(3,)),
    row("GroupNormalization<num_groups=2,epsilon=0.5>(x, a, b)", (2, 4, 3), a=(4,), b=(4,)),
    row("LayerNormalization(x, a)", CUBE, a=(4,)),
    row("LayerNormalization<axis=1,epsilon=0.5>(x, a, b)", CUBE, a=(3, 4), b=(3, 4)),
    row("LRN<size=3,alpha=0.9,beta=0.6,bias=1.5>(x)", (2, 5, 2, 3)),
]

REDUCTIONS = [
    *(
        row(f"Reduce{kind}{how}", CUBE)
        for kind in "Sum Mean Max Min L1 L2 SumSquare LogSumExp".split()
        for how in ["(x)", "<keepdims=0>(x, [-1, 0])", "(x, [1])"]
    ),
    row("ReduceSum<noop_with_empty_axes=1>(x)"),
    row("CumSum<exclusive=1>(x, [1])"),
    row("CumSum<reverse=1>(x, [0])"),
]

MOVEMENT = [
    row("Reshape(x, [0, -1])", CUBE),
    row("z = Unsqueeze(x, [0, -1]) y = Squeeze(z, [0])"),
    row("Transpose<perm=[1,2,0]>(x)", CUBE),
    row("Expand(x, [2, 1, 5])", (3, 1)),
    row("s = Shape(b) y = Expand(x, s)", (3, 1), b=CUBE),
    row("Tile(x, [2, 3])"),
    row("Concat<axis=-1>(x, b, x)", b=(3, 2)),
    row("a, b, c = Split<axis=1>(x, [1, 2, 1]) y = Mul(a, b)"),
    row("a, b = Split<num_outputs=2>(x) y = Neg(b)"),
    row("Slice(x, [1, -3], [100, -1])"),
    row("Slice(x, [-100], [2], [-1])"),
    row("Slice(x, [100, 1], [0, -100], [1, 0], [-1, -1])"),
    row("Slice(x, [0, -1], [9, 0], [0, 1], [2, -2])"),
    row("n = Shape<end=1>(x) m = Neg(n) y = Slice(x, m, n, [1])"),
    row("z = Slice(x, [3], [1], [1]) y = Concat<axis=1>(x, z)"),
    row("Pad(x, [1, -1, 0, 2], [7.0])"),
    row("Pad(x, [1, 2], , [-1])"),
    *(row(f'Pad<mode="{mode}">(x, [1, 2, 2, 0])') for mode in ("reflect", "edge", "wrap")),
    row("Gather<axis=1>(x, [3, -1, 0])"),
    row("i = Reshape([2, 0, 2, -1], [2, 2]) y = GatherElements<axis=1>(x, i)"),
    row("i = Reshape([2, 0, 2], [3, 1]) y = GatherND<batch_dims=1>(x, i)"),
    row("z, i = TopK<axis=0,largest=0>(x, [2]) y = Neg(z)"),
    row("ReverseSequence(x, [1, 3, 2, 3])"),
    row("SpaceToDepth<blocksize=2>(x)", (2, 3, 2, 4)),
    row("DepthToSpace<blocksize=2>(x)", (2, 12, 2, 1)),
    row('DepthToSpace<blocksize=2,mode="CRD">(x)', (2, 12, 2, 1)),
    *(
        row(f"Resize<{options}>(x, , {target})", IMAGE)
        for target in ["[1.0, 1.0, 1.7, 0.6]", ", [2, 2, 3, 9]"]
        for options in [
            'nearest_mode="ceil"',
            'mode="linear"',
            'mode="linear",antialias=1',
            'mode="linear",coordinate_transformation_mode="align_corners"',
            'mode="cubic",cubic_coeff_a=-0.5,exclude_outside=1',
        ]
    ),
    row('Resize<mode="linear">(x, , [1.0, 1.0, 1.1, 1.1])', IMAGE),
    row('Resize<mode="linear",axes=[3,2]>(x, , [2.0, 1.1])', IMAGE),
    row('Resize<axes=[2,3],keep_aspect_ratio_policy="not_larger">(x, , , [9, 9])', IMAGE),
]


def cell(op, options="", rest="", directions=1, **shapes):
    """5 steps of 3 rows of 2 features, into 4 units. Every output takes part in `y`."""
    gates = {"LSTM": 4, "GRU": 3, "RNN": 1}[op]
    outputs = "all, last, cell" if op == "LSTM" else "all, last"
    return row(
        f"n = Cast<to=6>([5, 2, 0]) {outputs} = {op}<hidden_size=4{options}>(x, w, r{rest}) "
        f"y = Sum({outputs})",
        (5, 3, 2),
        w=(directions, 4 * gates, 2),
        r=(directions, 4 * gates, 4),
        **shapes,
    )


BOTH = ',direction="bidirectional"'
STEP = "step (float[?] s, float[?] t) => (float[?] next, float[?] out)"
LOOPS = [
    cell("LSTM"),
    cell("LSTM", BOTH, ", b, n, h, c, p", 2, b=(2, 32), h=(2, 3, 4), c=(2, 3, 4), p=(2, 12)),
    cell(
        "LSTM",
        ',activations=["HardSigmoid","Softsign","Affine"],'
        "activation_alpha=[0.1,0.7],activation_beta=[0.5,0.2]",
    ),
    cell("GRU", ',direction="reverse"', ", b, n", b=(1, 24)),
    cell("GRU", BOTH + ",linear_before_reset=1", ", b, , h", 2, b=(2, 24), h=(2, 3, 4)),
    cell("RNN", BOTH + ',activations=["Tanh","Sigmoid"]', ", b, n", 2, b=(2, 8)),
    row(
        "last, all = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], "
        f"scan_output_axes=[-1], body={STEP} {{ u = Mul(s, t) v = Add(u, b) next = Tanh(v) "
        "out = Mul(next, b) }>(h, x) z = Unsqueeze(last, [1]) y = Add(all, z)",
        h=(3,),
        b=(3,),
    ),
    row(
        f"last, y = Scan<num_scan_inputs=1, scan_output_directions=[1], body={STEP} {{ "
        "next, unused = Scan<num_scan_inputs=1, body=inner (float[?] p, float[?] q) => "
        "(float[?] m, float[?] o) { u = Mul(p, t) v = Add(u, q) m = Sin(v) o = Neg(m) }>(s, w) "
        "out = Mul(next, t) }>(r, x)",
        r=(4,),
        w=(2, 4),
    ),
]

OTHER_OPSETS = [
    row("Softmax(x)", CUBE, opset=11),
    row("LogSoftmax<axis=0>(x)", CUBE, opset=7),
    row("Clip<min=-0.5,max=0.5>(x)", opset=9),
    row("Slice<starts=[1],ends=[3],axes=[1]>(x)", opset=9),
    row("Pad<pads=[1,0,0,2],value=3.0>(x)", opset=10),
    row("z = Unsqueeze<axes=[1]>(x) y = ReduceMean<axes=[0],keepdims=0>(z)", opset=12),
    row("a, b = Split<axis=1>(x) y = Mul(a, b)", opset=11),
    row("a, b = Split<axis=1>(x) y = Mul(a, b)", opset=17),
    row("Dropout<ratio=0.5>(x)", opset=7),
    row("Upsample<scales=[1.0,1.0,2.0,3.0]>(x)", IMAGE, opset=7),
    row('Upsample<mode="linear">(x, [1.0, 1.0, 2.0, 1.5])', IMAGE, opset=9),
    row("Upsample(x, [1.0, 1.0, 3.0, 1.5])", IMAGE, opset=9),
    row('Resize<mode="linear">(x, [1.0, 1.0, 2.0, 0.7])', IMAGE, opset=10),
    row("Resize(x, [1.0, 1.0, 1.4, 0.7])", IMAGE, opset=10),
    row('Resize<mode="linear">(x, [1.0], [1.0, 1.0, 2.0, 0.7])', IMAGE, opset=11),
    row(
        "BatchNormalization<spatial=1>(x, a, b, m, v)",
        CUBE,
        opset=7,
        positive=True,
        **dict.fromkeys("abmv", (3,)),
    ),
    row("z = Conv(x, w) y = MaxPool<kernel_shape=[2,2]>(z)", IMAGE, w=(1, 2, 1, 1), opset=23),
    row("GlobalLpPool<p=3>(x)", IMAGE, opset=13),
]

ROWS = (
    ELEMENTWISE + PRODUCTS + WINDOWS + NORMALIZATION + REDUCTIONS + MOVEMENT + LOOPS + OTHER_OPSETS
)
