"""With the real PyTorch, TensorFlow, Hugging Face datasets and Chromium."""

import json
import re
import subprocess
from collections import Counter
from importlib import import_module

import numpy as np
import pytest

from echo_bench import echo
from tests.running import BLOBS, finish, run, start
from tests.studies import simulate, store
from tests.test_docs import blocks

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("level", ["example", "batch"])
@pytest.mark.parametrize("drop_last", [False, True])
def test_a_dataloaders_tensors_stay_tensors_and_its_length_is_known(level, drop_last):
    torch = import_module("torch")
    rows = [(torch.full((2,), i, dtype=torch.bfloat16), i, f"n{i}") for i in range(21)]
    loader = torch.utils.data.DataLoader(rows, 4, shuffle=True, drop_last=drop_last)
    stream = echo(loader, 2.5, level=level, prefetch=1)
    for _ in range(2):
        expected, batches = len(stream), list(stream)
        assert len(batches) == expected
        for values, labels, names in batches:
            assert (values.dtype, labels.dtype) == (torch.bfloat16, torch.int64)
            assert values[:, 1].tolist() == labels.tolist() == [int(name[1:]) for name in names]


@pytest.mark.parametrize("level", ["example", "batch"])
def test_tf_data_is_echoed_as_a_data_set_and_as_an_iterator(level):
    dataset = import_module("tensorflow").data.Dataset.range(10).batch(4).map(lambda x: {"x": x})
    for source in (dataset, iter(dataset), dataset.as_numpy_iterator()):
        uses = Counter(
            np.concatenate([batch["x"] for batch in echo(source, 3, level=level)]).tolist()
        )
        assert uses == dict.fromkeys(range(10), 3)


@pytest.mark.parametrize("form", [None, "numpy", "torch"])
def test_hugging_face_rows_stay_whole(form):
    table = {
        "id": list(range(10)),
        "tokens": [[i] * 4 for i in range(10)],
        "text": list("abcdefghij"),
    }
    dataset = import_module("datasets").Dataset.from_dict(table).with_format(form)
    stream = echo(lambda: dataset.iter(4), 2)
    for batch in [*stream, *stream]:
        rows = zip(batch["id"], batch["tokens"], batch["text"], strict=True)
        assert all(list(tokens) == [i] * 4 and text == table["text"][i] for i, tokens, text in rows)
    assert stream.reads == 20


def test_a_hugging_face_stream_resumes():
    def new():
        dataset = import_module("datasets").Dataset.from_dict({"id": list(range(40))})
        return echo(dataset.to_iterable_dataset().batch(4), 2, buffer_size=8)

    stream, other = new(), new()
    for _ in range(5):
        next(stream)
    other.set_state(stream.get_state())
    assert list(other) == list(stream)


def test_the_manuals_volumes_are_cropped():
    exec(blocks("docs/own-loop.md", "python")[1], {})


def test_all_four_loaders_are_compared(tmp_path):
    command = ["profile", BLOBS, "--loaders", "--seconds", 0.02, "--out", tmp_path, "--json"]
    rows = finish(start(*command)).json["loaders"]
    assert len(set(Counter(row["loader"] for row in rows).values())) == 1
    assert {row["loader"] for row in rows} == {"echo-bench", "Grain", "PyTorch", "tf.data"}


PROBE = """<iframe src="index.html" style="width: %dpx"></iframe><script>
onload = () => {
  const page = frames[0].document, boxes = [...page.querySelectorAll(".answer")];
  document.body.textContent = JSON.stringify({
    images: [...page.images].map(image => image.naturalWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    rows: new Set(boxes.map(box => box.getBoundingClientRect().top)).size,
    bold: page.querySelectorAll("b").length,
  });
};
</script>"""


@pytest.mark.parametrize(("width", "rows"), [(1400, 1), (380, 2)])
def test_a_browser_shows_two_studies_side_by_side_or_stacked(tmp_path, width, rows):
    studies = [store(tmp_path / name, simulate(searches=2, trials=2)).path for name in "ab"]
    command = ["report", *studies, "--rename", "none=<b>bold</b>", "--out", tmp_path]
    assert run(*command, figures=True).code == 0
    (tmp_path / "probe.html").write_text(PROBE % width)
    browser = ["chromium", "--headless", "--no-sandbox", "--allow-file-access-from-files"]
    browser += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    browser += [f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    shown = subprocess.run(
        [*browser, (tmp_path / "probe.html").as_uri()], capture_output=True, timeout=120
    )
    seen = json.loads(re.search(rb"<body>(\{.*\})", shown.stdout)[1])
    assert len(seen["images"]) >= 8
    assert min(seen["images"]) > 0
    assert (seen["overflow"], seen["rows"], seen["bold"]) == (0, rows, 0)
