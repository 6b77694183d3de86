"""Draws speed ratios as an SVG chart: a bar for each workload, on a logarithmic axis."""

import math
from html import escape
from typing import NamedTuple

WIN, LOSS = "#14508c", "#c8641e"
LEFT, WIDTH, TOP, ROW = 275, 430, 74, 19

JOBS = {
    "mlp_tiny": "Training a tiny network",
    "mlp_mnist": "Training a perceptron on small images",
    "cnn": "Training a convolutional network",
    "transformer": "Training a small transformer",
    "pinn": "Gradient of a physics-informed loss",
    "pinn_jacobian": "Jacobian of a network's residuals",
    "dp_sgd": "Clipped gradients of single samples",
    "infer_one": "One sample through a tiny network",
    "resnet18": "One image through ResNet-18",
    "decode": "Generating text with a transformer",
    "scalar_chain": "Gradient of 1,000 scalar ops",
    "armijo": "Descent with a line search",
    "trust_region": "A trust-region Newton method",
    "gradcheck": "Checking a gradient",
    "rollout": "Gradient of a simulation",
    "custom_rollout": "A simulation with a custom op",
    "sum_squares": "Summing 17 million squares",
    "sum_except_dim": "Summing images by channel",
    "fit_3": "Fitting a curve with 3 parameters",
    "fit_8": "Fitting a curve with 8 parameters",
    "fit_dense": "A large dense fit",
    "fit_sparse": "A large sparse fit",
    "pixel_fits": "16,384 small fits at once",
    "lbfgs_2": "L-BFGS in 2 variables",
    "lbfgs_100": "L-BFGS in 100 variables",
    "lbfgs_10000": "L-BFGS in 10,000 variables",
    "ode_gradient": "Gradient of a differential equation",
    "neural_ode": "Gradient of a neural differential equation",
    "bratu": "Solving a sparse nonlinear system",
    "collocation": "Optimal control with constraints",
}
# By the start of a peer's name.
LIBRARIES = {
    "adept": "Adept",
    "ceres": "Ceres",
    "cppad": "CppAD",
    "diffrax": "Diffrax",
    "eigen": "Eigen by hand",
    "ipopt": "IPOPT",
    "jax": "JAX",
    "liblbfgs": "libLBFGS",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "optimistix": "Optimistix",
    "scipy": "SciPy",
    "torch": "PyTorch",
}


class Gain(NamedTuple):
    """The fastest peer's time over reel's."""

    ratio: float
    peer: str


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, color: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{color}"/>'


def bars(gains: dict[str, Gain]) -> str:
    """A bar starts at 1, which is a tie, so a loss points to the left."""
    ratios = [1.0, *(gain.ratio for gain in gains.values())]
    low, high, bottom = min(ratios) / 1.1, 1.3 * max(ratios), TOP + ROW * len(gains)

    def x_of(ratio: float) -> float:
        return LEFT + WIDTH * math.log(ratio / low) / math.log(high / low)

    width, height = LEFT + WIDTH + 90, bottom + 24
    title = "How many times faster reel is than the fastest other library"
    parts = [
        box(0, 0, width, height, "white"),
        text(width / 2, 20, title, "middle"),
        text(width / 2, 36, "on one CPU thread, with compile and {.fixed = true}", "middle"),
        text(x_of(1) - 6, TOP - 12, "← reel is slower", "end"),
        text(x_of(1) + 6, TOP - 12, "reel is faster →"),
    ]
    for tick in (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50):
        if low <= tick <= high:
            parts.append(
                box(x_of(tick), TOP - 4, 1, bottom - TOP, "#888" if tick == 1 else "#e6e6e6")
            )
            parts.append(text(x_of(tick), bottom + 12, f"{tick}×", "middle"))
    for row, workload in enumerate(sorted(gains, key=gains.__getitem__, reverse=True)):
        top, (ratio, peer) = TOP + ROW * row, gains[workload]
        start, end = sorted([x_of(1), x_of(ratio)])
        library = LIBRARIES.get(peer.split("-")[0], peer)
        parts.append(text(LEFT - 8, top + 11, JOBS.get(workload, workload), "end"))
        parts.append(box(start, top, end - start, 13, WIN if ratio >= 1 else LOSS))
        parts.append(text(end + 4, top + 11, f"{ratio:.{1 if ratio >= 1 else 2}f}× {library}"))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="12">\n' + "\n".join(parts) + "\n</svg>\n"
    )
