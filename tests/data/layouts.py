"""Clean data in every layout that the manual shows, and what a study gets of it.

`python -m tests.data.layouts` stores the observation of each layout that has no pin yet.
"""

import gzip
import hashlib
import itertools
import json
import tempfile
import zipfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

import echo_bench
from echo_bench.data.detection import load_detection
from echo_bench.data.graphs.load import load_graphs
from echo_bench.data.images import load_images
from echo_bench.data.mri.load import load_mri
from echo_bench.data.speech.load import speech_data
from echo_bench.data.splits import Reading, as_split
from echo_bench.data.tables.criteo import load_criteo
from echo_bench.data.tables.load import load_table
from echo_bench.data.text import text_data
from echo_bench.data.translation.load import translation_data
from tests import algoperf_files, record_files, texts
from tests.data import test_released_data as first
from tests.data.test_released_data import CLASSES, LABELS, LINES, PIXELS, SIDE, picture, write

PINS = Path(__file__).parents[1] / "stored/984cac0/layouts.json"
PARTS = {"train": range(28), "val": range(28, 36), "test": range(36, 40)}
SPLIT_OF = {row: split for split, rows in PARTS.items() for row in rows}
RANDOM = np.random.RandomState(3)
TABLE = pd.DataFrame(
    {
        "age": RANDOM.randint(18, 90, 200),
        "income": np.where(RANDOM.rand(200) < 0.1, np.nan, RANDOM.rand(200).round(5) * 9000),
        "town": RANDOM.choice(["Köln", "Ulm, Donau", "none", "Bonn"], 200),
        "name": [f"person {n}" for n in range(200)],
        "bought": RANDOM.choice(["no", "yes"], 200),
    }
)
MOLECULES = pd.DataFrame(
    {"smiles": [f"{'C' * (1 + n // 2)}{'ON'[n % 2]}" for n in range(40)], "toxic": LABELS % 2}
)
PAIRS = [(f'"Ich zähle {n}", sagt er.', f"I count to {n}, he says.") for n in range(60)]
SOUNDS = RANDOM.randint(-9000, 9000, (40, 4000)).astype(np.int16)
# What depends on floating-point sums, and so on the processor.
_ROUNDED = ("kspace", "source", "source_length", "target_length", "tokens_length")


def files(root, contents):
    for name, content in contents.items():
        write(root / name, content)


def photos(pattern, tables=None):
    """A layout of the 40 pictures. A table has a header, and a pattern for its rows."""

    def fields(i):
        shares = f"{LABELS[i]} {(2 + i % 4) / 8} 0.5 0.25 0.5"
        return {"i": i, "split": SPLIT_OF[i], "name": CLASSES[LABELS[i]], "box": shares}

    def build(root):
        contents = {pattern.format(**fields(i)): picture(i) for i in range(40)}
        for (name, (header, row)), i in itertools.product((tables or {}).items(), range(40)):
            name = name.format(**fields(i))
            contents[name] = contents.get(name, header) + row.format(**fields(i))
        files(root, contents)

    return build


VOC = (
    "",
    "<annotation><size><width>8</width><height>8</height></size><object><name>{name}</name><bndbox>"
    "<xmin>1</xmin><ymin>2</ymin><xmax>5</xmax><ymax>7</ymax></bndbox></object></annotation>",
)
YOLO = ("", "{box}\n")
YAML = (f"train: images/train\nval: images/val\nnames: {CLASSES}", "")


def npy(root):
    for split, rows in PARTS.items():
        np.save(root / f"x_{split}.npy", PIXELS[rows])
        np.save(root / f"y_{split}.npy", LABELS[rows])


def archives(root):
    for split in ("train", "val"):
        np.savez(root / split, images=PIXELS[PARTS[split]] / 255, labels=LABELS[PARTS[split]])


def records(suffix, text=False, given=True):
    def build(root):
        rows = [{"image": picture(i), "label": int(LABELS[i])} for i in range(40)]
        rows = [{"text": line} for line in LINES] if text else rows
        record_files.write_split(root, suffix, rows[: -10 if given else None])
        if given:
            record_files.write_split(root, suffix, rows[-10:], 1, "validation")
        write(root / "classes.txt", "\n".join(CLASSES))

    return build


def tables(table, suffix, **rows):
    def build(root):
        for name, part in rows.items():
            save = table[part].to_parquet if suffix == "parquet" else table[part].to_csv
            save(root / f"{name}.{suffix}", index=False)

    return build


def clips(pattern, transcripts=None):
    def build(root):
        contents = {}
        for i, samples in enumerate(SOUNDS):
            fields = {"i": i, "split": SPLIT_OF[i], "text": LINES[i][:8].strip(), "digit": i % 4}
            (file := root / pattern.format(**fields, take=i // 4)).parent.mkdir(
                parents=True, exist_ok=True
            )
            soundfile.write(file, samples, 8000)
            for name, (header, row) in (transcripts or {}).items():
                name = name.format(**fields)
                contents[name] = contents.get(name, header) + row.format(**fields)
        files(root, contents)

    return build


def lines(row, pairs=PAIRS):
    return "".join(row.format(*pair) + "\n" for pair in pairs)


def zipped(root):
    with zipfile.ZipFile(root / "deu-eng.zip", "w") as archive:
        archive.writestr("deu.txt", lines("{1}\t{0}\tCC-BY"))
        archive.writestr("_about.txt", "From Tatoeba.")


def volumes(count, slices):
    def build(root):
        for n in range(count):
            np.save(root / f"{n}.npy", np.random.RandomState(n).randint(99, size=(slices, 16, 16)))

    return build


def writing(**contents):
    return partial(files, contents={name.replace("_", "."): x for name, x in contents.items()})


def own(make):
    return lambda root: None, lambda path: echo_bench.Data(*make())


images = partial(load_images, default_tfds_name=None, train_size=SIDE, eval_size=SIDE)
cropped = partial(images, eval_size=4, eval_crop=0.5)
undecoded = partial(images, keep_decoded=False)
boxes = partial(load_detection, default_tfds_name=None, train_size=SIDE, eval_size=SIDE)
tokens = text_data(None, vocabulary_size=320, sequence_length=16, validation_characters=1000)
speech = speech_data(sample_rate=8000, seconds=1, vocabulary_size=40, bins=8)
pairs = translation_data(40, 60, validation_sentences=100)
mri = partial(load_mri, size=16)
WHOLE, HEAD, TAIL = slice(None), slice(-30), slice(-30, None)
EXAMPLES = [{"x": x, "label": y} for x, y in zip(PIXELS, LABELS, strict=True)]
LABELLED = {"a.csv": ("image,label\n", "{i}.bmp,{name}\n")}

LAYOUTS = {
    **first.CASES,
    "class folders, cropped for validation": (first.class_folders, cropped),
    "splits inside classes": (photos("{name}/{split}/{i}.bmp"), images),
    "wrapped splits": (photos("all/{split}_set/{split}_set/{name}/{i}.bmp"), images),
    "table of images": (photos("photos/{i}.bmp", LABELLED), images),
    "table of images with splits": (
        photos("{i}.bmp", {"a.csv": ("image,label,split\n", "{i}.bmp,{name},{split}\n")}),
        images,
    ),
    "tables of images": (
        photos("{split}/{i}.bmp", {"{split}/metadata.csv": ("id,breed\n", "{i},{name}\n")}),
        undecoded,
    ),
    "table beside class folders": (photos("{name}/{i}.bmp", LABELLED), images),
    "NPY": (npy, images),
    "NPZ for each split": (archives, cropped),
    "TFDS images in blocks": (first.tfds_images, partial(undecoded, record_order="blocks")),
    "TFDS images by index": (first.tfds_images, undecoded),
    "TFDS text in blocks": (first.tfds_text, partial(tokens, record_order="blocks")),
    **{f"images as {x}": (records(x), undecoded) for x in record_files.SUFFIXES},
    **{f"text as {x}": (records(x, text=True), tokens) for x in record_files.SUFFIXES},
    "image records in memory": (records("tar", given=False), cropped),
    "image records without validation": (records("tfrecord", given=False), undecoded),
    "text records without validation": (records("parquet", text=True, given=False), tokens),
    "VOC": (photos("JPEGImages/{i}.bmp", {"Annotations/{i}.xml": VOC}), boxes),
    "VOC with lists": (
        photos(
            "JPEGImages/{i}.bmp",
            {"Annotations/{i}.xml": VOC, "ImageSets/Main/{split}.txt": ("", "{i}\n")},
        ),
        boxes,
    ),
    "YOLO": (photos("{i}.bmp", {"{i}.txt": YOLO}), boxes),
    "YOLO with YAML": (
        photos("images/{split}/{i}.bmp", {"labels/{split}/{i}.txt": YOLO, "data.yaml": YAML}),
        boxes,
    ),
    "text in a table": (tables(pd.DataFrame({"id": 1, "text": LINES}), "csv", a=WHOLE), tokens),
    "WET": (writing(a_wet_gz=gzip.compress(texts.wet(LINES, gzip=False))), tokens),
    "table": (tables(TABLE, "csv", a=WHOLE), load_table),
    "table with one number": (tables(TABLE.drop(columns="age"), "csv", a=WHOLE), load_table),
    "table without a header": (writing(a_data=TABLE.to_csv(header=False, index=False)), load_table),
    "tables": (tables(TABLE, "parquet", train=HEAD, val=TAIL), load_table),
    "Criteo": (algoperf_files.write_criteo, lambda path: load_criteo(path, 999, 3)),
    "molecules": (tables(MOLECULES, "csv", a=WHOLE), load_graphs),
    "molecules with splits": (tables(MOLECULES, "csv", train=HEAD, valid=TAIL), load_graphs),
    "OGB": (algoperf_files.write_ogb, load_graphs),
    "OGB in TFDS": (algoperf_files.write_ogb_tfds, load_graphs),
    "clips with text files": (clips("{i}.wav", {"{i}.txt": ("", "{text}")}), speech),
    "clips with a table": (
        clips("{split}/{i}.wav", {"metadata.csv": ("file_name,text\n", "{i}.wav,{text}\n")}),
        speech,
    ),
    "LibriSpeech": (
        clips(
            "{split}-clean/{i}/7/{i}-7-0.flac",
            {"{split}-clean/{i}/7/{i}-7.trans.txt": ("", "{i}-7-0 {text}\n")},
        ),
        speech,
    ),
    "spoken digits": (clips("{digit}_theo_{take}.wav"), speech),
    "aligned files": (
        writing(
            train_de=lines("{0}", PAIRS[:50]),
            train_en=lines("{1}", PAIRS[:50]),
            dev_de=lines("{0}", PAIRS[50:]),
            dev_en=lines("{1}", PAIRS[50:]),
        ),
        pairs,
    ),
    "pairs with tabs": (writing(a_tsv=lines("{0}\t{1}")), pairs),
    "pairs in a table": (tables(pd.DataFrame(PAIRS, columns=["de", "en"]), "csv", a=WHOLE), pairs),
    "Tatoeba": (zipped, lambda path: pairs(f"{path}/deu-eng.zip")),
    "fastMRI": (partial(algoperf_files.write_fastmri, slices=2, rows=30, size=16), mri),
    "volumes": (volumes(12, 3), mri),
    "one volume": (volumes(1, 40), partial(mri, keep_decoded=False)),
    "own arrays": own(lambda: [(PIXELS, LABELS)]),
    "own examples": own(lambda: [EXAMPLES]),
    "own batches": own(lambda: [lambda: [(PIXELS[:30], LABELS[:30])], (PIXELS[30:], LABELS[30:])]),
}


def _digest(chunks, left_out):
    chunks = list(chunks)
    names = sorted(set(chunks[0]) - set(left_out))
    joined = (np.concatenate([chunk[name] for chunk in chunks])[:100] for name in names)
    return hashlib.sha256(b"".join(x.tobytes() for x in joined)).hexdigest()[:12]


def observe(name, root):
    """The fingerprint, the sizes and the classes, the order of training, and the other splits."""
    build, load = LAYOUTS[name]
    build(root)
    workload = echo_bench.Workload(data=lambda path: load(path), model=lambda data: None, budget=1)
    data = workload.load_data(str(root), {})
    rounded = set(_ROUNDED) & set(data.train.sample)
    left_out = {*rounded, *(x.removesuffix("_length") for x in rounded)}
    parts = (data.train.fingerprint(), data.validation.fingerprint(), data.fingerprint)
    test = data.test is not None and as_split(data.test)
    with closing(data.train.stream(Reading(7, 1))) as stream:
        chunks = list(itertools.islice(stream, 100))
    decoded = [data.info["decode"](x["source"][0]) for x in chunks if "source" in x]
    return {
        "fingerprint": None if rounded else "-".join(filter(None, parts)),
        "sizes": [data.train.size, data.validation.size],
        "classes": list(data.classes),
        "train": _digest(chunks, left_out),
        "validation": _digest(data.validation.one_pass(8), left_out),
        "test": test and _digest(test.one_pass(8), left_out),
        "texts": _digest(
            [{"": np.array([*decoded, *sorted(data.info.get("references", ()))])}], ()
        ),
    }


if __name__ == "__main__":
    pins = json.loads(PINS.read_text()) if PINS.exists() else {}
    for name in [x for x in LAYOUTS if x not in pins]:
        with tempfile.TemporaryDirectory() as scratch:
            pins[name] = observe(name, Path(scratch))
    rows = (f"{json.dumps(name)}: {json.dumps(pin)}" for name, pin in pins.items())
    PINS.write_text("{\n" + ",\n".join(rows) + "\n}\n")
