"""Lists the names of Keras's own classes and functions, to recognise them without importing Keras.

An .h5 file and an older config give only a class's name, without its module.
"""

from __future__ import annotations

import re

_LAYERS = r"""
    (Separable|Depthwise)?(Conv|Convolution)[123]D(Transpose)?
    | ConvLSTM[123]D | LocallyConnected[12]D
    | (Global|Adaptive)?(Average|Avg|Max)Pool(ing)?[123]D | (Cropping|UpSampling|ZeroPadding)[123]D
    | (Sync)?BatchNormalization(V[12])? | (Group|Layer|RMS|Spectral|Unit)?Normalization
    | (Alpha|Gaussian)?Dropout | SpatialDropout[123]D | GaussianNoise | ActivityRegularization
    | (CuDNN)?(GRU|LSTM|SimpleRNN)(Cell)? | RNN | StackedRNNCells | Bidirectional | TimeDistributed
    | (Additive|MultiHead|Group(ed)?Query)?Attention | (Einsum|Ternary)?Dense | DenseFeatures
    | (Reversible)?Embedding | Activation | ELU | (Leaky|P|Thresholded)?ReLU | Softmax
    | Add | Average | Concatenate | Dot | Maximum | Minimum | Multiply | Subtract
    | InputLayer | Layer | Flatten | Identity | Masking | Permute | RepeatVector | Reshape
    | CategoryEncoding | Discretization | HashedCrossing | Hashing | (Integer|String)Lookup
    | TextVectorization | (Mel|STFT)Spectrogram | CenterCrop | Rescaling | Resizing | AutoContrast
    | AugMix | CutMix | MixUp | Mosaic | RandAugment | Solarization | MaxNumBoundingBoxes
    | (ContrastLimitedAdaptiveHistogram)?Equalization
    | Random(Brightness|Color(Degeneration|Jitter)|Contrast|Crop|ElasticTransform|Erasing|Flip|Hue
        |FourierFeatures|GaussianBlur|Grayscale|Height|Invert|Perspective|Posterization|Rotation
        |Saturation|Sharpness|Shear|Translation|Width|Zoom)
    | Pipeline | AddLoss | AddMetric
"""
_KERAS_1 = r"""
    Merge | Highway | (Maxout|TimeDistributed)Dense | AtrousConvolution[12]D | Deconvolution[23]D
    | SReLU | ParametricSoftplus
"""
_PARTS = r"""
    Constant | (Glorot|He|Lecun|Random)(Normal|Uniform) | TruncatedNormal | VarianceScaling | Ones
    | Zeros | (Identity|Orthogonal|STFT)(Initializer)? | L1 | L2 | L1L2 | OrthogonalRegularizer
    | MaxNorm | MinMaxNorm | NonNeg | RadialConstraint | UnitNorm
    | (AWQ|Float|GPTQ|Int4|Quantized(Float8)?)?DTypePolicy(Map)?
"""
_PLAIN = r"""
    Functional | Sequential | Model | TensorShape | TypeSpec | Policy | \w*QuantizationConfig
    | AbsMaxQuantizer | __(keras_tensor|tuple|slice|ellipsis|numpy|tensor|bytes|typespec)__
"""

CLASSES = re.compile("|".join((_LAYERS, _KERAS_1, _PARTS)), re.VERBOSE)
# Models, and the records in which a config keeps plain values.
PLAIN = re.compile(_PLAIN, re.VERBOSE)
# Every class in these is Keras's own, in whichever version.
MODULES = re.compile(
    r"(tf_)?keras(\.src)?(\.legacy)?\.(layers|initializers|regularizers|constraints|dtype_policies"
    r"|ops)(\.\w+)*"
)
ACTIVATIONS = re.compile(
    r"(c|g|r|s|leaky_r)?elu | relu6 | glu | (hard_)?(silu|swish|tanh)"
    r"| (hard_|log_|sparse_)?sigmoid"
    r"| (hard|soft|tanh)_shrink | (log_)?softmax(_v2)? | softplus | softsign | sparse_plus"
    r"| sparsemax | squareplus | threshold | mish | linear | exponential",
    re.VERBOSE,
)
# Other functions of Keras and TensorFlow that people pass as an activation.
ELEMENTWISE = re.compile(r"abs|absolute|cos|erf|exp|identity|log|log1p|sign|sin|sqrt|square")
# Keras 2 stores `x + y` and `tf.concat(...)` as a layer that names a TensorFlow function.
HARMLESS_CALLS = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg|signal|image|__operators__)\.\w+|cast|concat|stack|unstack"
    r"|split|reshape|transpose|squeeze|expand_dims|shape|tile|pad|gather|gather_nd|where|identity"
    r"|zeros|ones|zeros_like|ones_like|fill|range|clip_by_value|one_hot|slice|strided_slice|einsum"
    r"|convert_to_tensor|broadcast_to|stop_gradient|reverse|repeat|roll|tensordot|norm)"
)
