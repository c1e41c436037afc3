import json

import pytest

from echo_bench import InputError
from echo_bench.data.detection.boxes import Annotation, Entry
from echo_bench.data.detection.coco import MAX_JSON_BYTES, read_coco
from tests.coco_files import document, write_json

ENTRY = Entry("é.png", (64, 32), [Annotation("dog", (8, 4, 16, 12), 192, False)])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_unicode_encodings_read_alike(encoding, tmp_path):
    text = json.dumps(document(["é.png"]), indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (tmp_path / "a.json").write_bytes(text.encode(encoding))
    assert read_coco(tmp_path / "a.json")[1] == [ENTRY]


@pytest.mark.parametrize(
    "change",
    [
        {"image_id": "0", "category_id": 17.0},
        {"bbox": ["8", "4.0", 16, 12]},
        {"bbox": [24, 16, -16, -12]},
        {"iscrowd": False, "area": 0},
        {"iscrowd": None, "area": None, "segmentation": [[1, 2, 3, 4, 5, 6]]},
    ],
)
def test_other_spellings_of_an_annotation_read_alike(change, tmp_path):
    content = document(["é.png"])
    content["annotations"][0].update(change)
    assert read_coco(write_json(tmp_path / "a.json", content))[1] == [ENTRY]


def test_categories_come_in_order_of_id_across_gaps(tmp_path):
    content = document(["a.png"])
    content["categories"] = [{"id": 100}, {"id": 17, "name": "dog"}, {"id": 9, "name": "ox"}]
    assert read_coco(write_json(tmp_path / "a.json", content))[0] == ["ox", "dog", "100"]


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("annotations", {"image_id": 5}, r"annotations\[1\] .* image_id 5, which is not among"),
        ("annotations", {"category_id": 4}, "category_id 4, which is not among"),
        ("annotations", {"bbox": [1, 2, 3]}, r"bbox \[1, 2, 3\], not four numbers"),
        ("annotations", {"bbox": [1, 2, 3, float("inf")]}, "not four numbers"),
        ("annotations", {"bbox": None}, "bbox None"),
        ("annotations", {"iscrowd": "maybe"}, "iscrowd 'maybe'"),
        ("images", {"id": 0}, "Two images .* have the id 0"),
        ("images", {"file_name": None}, "id 10 .* has no `file_name`"),
        ("images", {"width": "wide"}, "b.png .* has the size 'wide' x 32"),
        ("categories", {"id": None}, r"categories\[1\] .* has no `id`"),
    ],
)
def test_a_mistake_is_refused_with_its_place(part, change, message, tmp_path):
    content = document(["a.png", "b.png"])
    content[part] = [content[part][0], {**content[part][1], **change}]
    with pytest.raises(InputError, match=message):
        read_coco(write_json(tmp_path / "a.json", content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not valid JSON"),
        (b'{"images": [\n{"id": 1,}]}', "not valid JSON .*line 2"),
        (b"[" * 100_000, "not valid JSON"),
        ('{"images": ["é"]}'.encode("cp1252"), "not valid JSON in UTF-8"),
        (b'[{"image_id": 1, "score": 0.5}]', "no list called 'images'"),
        (b'{"images": [], "annotations": [], "categories": []}', "lists no images"),
    ],
    ids=["empty", "comma", "deep", "cp1252", "results", "no images"],
)
def test_a_file_that_is_not_coco_json_is_refused_by_name(content, message, tmp_path):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(InputError, match=rf"a\.json .*{message}"):
        read_coco(tmp_path / "a.json")


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "a.json").open("wb") as file:
        file.truncate(MAX_JSON_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 2 GB"):
        read_coco(tmp_path / "a.json")
