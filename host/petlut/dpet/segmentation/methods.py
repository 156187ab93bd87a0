"""The segmentation methods' names. Importing this costs nothing."""

from petlut.support.errors import InputError

DEFAULT = "deblur"
METHODS = {
    DEFAULT: "curves read from the sharpened image, and labels fitted through the scanner's blur",
    "rwsl-km": "random walker with self-learning and kinetic priors",
    "rw": "plain random walker",
    "kmn-km": "k-means with kinetic modelling",
    "mrf-km": "k-means with kinetic modelling and a Markov random field",
}


def choose_method(method: str | None) -> str:
    name = (method or DEFAULT).lower()
    if name not in METHODS:
        raise InputError(f"There is no method {method!r}. Choose from {', '.join(METHODS)}.")
    return name
