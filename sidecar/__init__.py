"""A proxy that delivers the reasoning effort a client asks for to the model's chat template."""

__version__ = "0.1.0"
