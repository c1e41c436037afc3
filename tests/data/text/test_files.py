import pytest

from echo_bench import InputError
from echo_bench.data.text.files import find_text_files
from tests.texts import load, write


def find(folder, *names):
    for name in names:
        write(folder / name, ["text"])
    files = find_text_files(folder)
    train, validation = (
        [str(file.relative_to(folder)) for file in split]
        for split in (files.train, files.validation)
    )
    return train, validation, " ".join(files.notes)


def test_strays_are_left_out_and_the_visible_ones_are_named(tmp_path):
    texts = ["B.TXT", "deep/é té.jsonl.gz", "x.warc.wet"]
    hidden = [".DS_Store", "._B.TXT", ".git/a.txt", "__MACOSX/B.TXT", "@eaDir/B.TXT"]
    strays = ["README.txt", "cover.png", "info.json", "x.warc.wet.gz"]
    note = "Files beside the text are not read: README.txt, cover.png, info.json and 1 more."
    assert find(tmp_path, *texts, *hidden, *strays) == (texts, [], note)


@pytest.mark.parametrize(
    ("train", "validation", "test"),
    [
        ("train.txt", "valid.txt", "test.txt"),
        ("corpus.txt", "dev.txt", "Test.txt"),
        ("Train/a test.txt", "Val/a.txt", "test/train.txt"),
        ("wiki.train.tokens", "wiki.valid.tokens", "wiki.test.tokens"),
        ("c4-train.00000-of-01024.json.gz", "c4-validation.00000-of-00008.json.gz", "test.jsonl"),
        ("training-monolingual/news.en-00001-of-00100", "val.txt", "heldout-mono/n-00000-of-00050"),
    ],
)
def test_splits_are_known_by_the_names_that_corpora_use(tmp_path, train, validation, test):
    note = f"Files of the test split are not read: {test}."
    assert find(tmp_path, train, validation, test) == ([train], [validation], note)


def test_a_word_in_an_ordinary_name_is_not_a_split(tmp_path):
    names = ["dev-diary.txt", "eval.txt", "nuclear_test_ban.txt"]
    assert find(tmp_path, *names) == (names, [], "")


def test_linked_folders_are_followed_but_not_round_a_loop(tmp_path):
    write(tmp_path / "elsewhere/a.txt", ["text"])
    (folder := tmp_path / "data").mkdir()
    (folder / "linked").symlink_to(tmp_path / "elsewhere")
    (folder / "loop").symlink_to(folder)
    assert find(folder)[0] == ["linked/a.txt"]


def test_a_path_without_training_text_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no text to train on"):
        find(tmp_path, "test.txt", "photo.jpg")
    with pytest.raises(InputError, match=r"no file or folder at .*missing"):
        load(tmp_path / "missing")
