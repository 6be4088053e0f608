"""Each peer's own Python environment. `python -m benchmarks.environments` installs them all."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

WORK = Path(".bench").resolve()
# Whether the peer sees this environment's packages too: torch alone is several gigabytes.
PEERS = {
    "daft": (["daft==0.7.26"], True),
    "dali": (["nvidia-dali-cuda120==2.4.0"], True),
    "ffcv": (["ffcv==1.0.2", "numba", "opencv-python-headless"], True),
    "litdata": (["litdata==0.2.76"], True),
    "streaming": (["mosaicml-streaming==0.13.0"], True),
    "spdl": (["spdl==0.8.0"], True),
    "video": (["torchcodec==0.17.0", "decord==0.6.0", "opencv-python-headless"], True),
    "scenedetect": (["scenedetect==0.7.3"], True),
    "img2dataset": (["img2dataset==1.47.0"], False),
}


def python(peer: str) -> str:
    return str(WORK / "envs" / peer / "bin" / "python")


def installed(peer: str) -> bool:
    return (WORK / "envs" / peer / "installed").exists()


def install(peer: str) -> None:
    packages, layered = PEERS[peer]
    home = WORK / "envs" / peer
    venv.create(home, clear=True)
    if layered:
        site = next(home.glob("lib/python*/site-packages"))
        (site / "project.pth").write_text(sysconfig.get_path("purelib"))
    pip = [sys.executable, "-m", "pip", "--python", python(peer)]
    subprocess.run([*pip, "install", "--quiet", *packages], check=True)
    (home / "installed").touch()


if __name__ == "__main__":
    for name in PEERS:
        try:
            if not installed(name):
                install(name)
        except subprocess.CalledProcessError:
            if name != "ffcv":
                raise
            print("FFCV is left out. It compiles against libopencv-dev and libturbojpeg0-dev.")
