"""This package turns torchvision's and timm's steps into programs for the kernel, and runs them."""
