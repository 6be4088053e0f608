"""Builds the JPEG kernel. Everything else about the package is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

kernel = Extension(
    "raydata.media._kernel",
    sources=sorted(glob("raydata/media/native/**/*.c", recursive=True)),
    depends=sorted(glob("raydata/media/native/**/*.h", recursive=True)),
    include_dirs=["raydata/media/native"],
    # Fused multiply-adds round differently, so CPUs that have them would write other bytes.
    extra_compile_args=["-std=gnu11", "-O3", "-ffp-contract=off", "-fvisibility=hidden"],
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    py_limited_api=True,
    optional=True,  # without a compiler, raydata installs and uses libjpeg-turbo
)

setup(ext_modules=[kernel], options={"bdist_wheel": {"py_limited_api": "cp311"}})
