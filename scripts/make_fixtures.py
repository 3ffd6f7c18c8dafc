#!/usr/bin/env python3
"""Writes the small files that the readers are tested on, with the libraries that users write them with.

Image i of a set has the value 40·i + 16·row + 4·column + channel, so a reader that mixes up two
axes gives other pixels.

    scripts/make_fixtures.py crates/fedken-cli/tests/command/fixtures
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from scipy.io import savemat


def main(out: Path) -> None:
    image, row, column, channel = np.indices((4, 4, 4, 3))
    x, y = (40 * image + 16 * row + 4 * column + channel).astype(np.uint8), np.array([0, 1, 0, 1])
    np.savez(out / "plain.npz", x_train=x, y_train=y)
    np.savez_compressed(out / "floats.npz", X=(x / 255).astype(">f4"), y=y.astype(float).reshape(-1, 1))
    np.savez(out / "fortran.npz", x=np.asfortranarray(x), y=np.array(["0", "1", "0", "1"]))
    np.savez(out / "named.npz", x=x.astype(np.int16), y=1 - y, classes=np.array(["1", "0"]))
    np.savez(out / "standardized.npz", x=x / 100 - 1, y=y)
    np.savez(out / "one-hot.npz", x=x, y=np.eye(2)[y])
    np.savez(out / "pickled.npz", x=x, y=np.array([0, "1", None, 1], dtype=object))
    np.save(out / "images.npy", x)
    np.save(out / "labels.npy", y)
    savemat(
        out / "svhn.mat",
        {"X": x.transpose(1, 2, 3, 0), "y": np.array([[10], [1], [10], [1]], np.uint8)},
        do_compression=True,
    )

    upright = Image.new("RGB", (16, 16), (200, 40, 40))
    upright.paste((40, 40, 200), (0, 0, 16, 8))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.save(out / "upright.png")
    upright.rotate(90).save(out / "turned.jpg", quality=100, subsampling=0, exif=exif)
    upright.convert("CMYK").save(out / "cmyk.jpg", quality=100)

    rows, columns = np.indices((8, 8))
    levels = (36 * columns + rows // 2).astype(np.uint8)
    gray = Image.fromarray(levels)
    gray.convert("RGB").quantize(256).save(out / "palette.tif")
    gray.convert("LA").save(out / "gray-alpha.tif")
    Image.fromarray(levels.astype(np.float32) / 255).save(out / "float.tif")
    gray.convert("I").save(out / "integer.tif")
    gray.convert("YCbCr").save(out / "ycbcr.tif")

    random, kinds = np.random.default_rng(0), np.arange(90) % 3
    plant = pd.DataFrame(
        {
            "site": pd.Categorical(np.repeat(["east", "west"], 45)),
            "label": kinds,
            "size": np.where(np.arange(90) % 10 == 0, np.nan, random.normal(kinds, 0.4).round(3)),
            "heat": random.normal(-kinds, 0.7).astype(np.float32),
            "tool": random.choice(np.array(["drill", "saw", None]), 90),
            "wet": random.random(90) < 0.5,
        }
    )
    plant.to_csv(out / "plant.csv", index=False)
    plant.to_parquet(out / "plant.parquet", compression="zstd")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
