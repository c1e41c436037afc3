import bz2
import codecs
import gzip
import json
import lzma

import pytest

from echo_bench import InputError, text_files
from echo_bench.data.text.documents import DocumentReader

LINES = ["The café opened.", "A “second” line", "Third"]
TEXT = "\n".join(LINES) + "\n"
RECORDS = "".join(json.dumps({"url": "u", "text": line}) + "\n" for line in LINES)


@pytest.fixture
def read(tmp_path):
    def read(content, name="my text.txt", **options):
        (tmp_path / name).write_bytes(content)
        return [text for text, _ in DocumentReader(**options)(tmp_path / name)]

    return read


SAVED = {
    "plain": str.encode,
    "no last newline": lambda text: text.strip().encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "joined marks": lambda text: b"".join(x.encode("utf-8-sig") for x in text.splitlines(True)),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \t\n\n")).encode(),
    "Ctrl-Z": lambda text: text.encode() + b"\x1a",
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig")),
    "bzip2": lambda text: bz2.compress(text.encode(), 3),
    "xz": lambda text: lzma.compress(text.encode()),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them_read_like_clean_ones(read, save):
    assert read(save(TEXT)) == LINES
    assert read(save(RECORDS), "RECORDS.JSONL.GZ") == LINES


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("déjà vu", "cp1252"),
        ("Привет, мир", "utf-16-le"),
        ("日本語", "shift_jis"),
        ("日本語", "iso2022_jp"),
    ],
)
def test_another_encoding_is_refused_by_name_until_it_is_named(read, text, encoding):
    content = f"{text}\n".encode(encoding)
    with pytest.raises(InputError, match=r"my text\.txt, line 1, .*not UTF-8.*--set encoding="):
        read(content)
    assert read(content, encoding=encoding) == [text]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_file_of_only_a_byte_order_mark_is_empty(read, encoding):
    assert read("".encode(encoding)) == []


def test_the_refusal_gives_the_line_of_the_first_bad_byte(read):
    with pytest.raises(InputError, match="line 5001,"):
        read(b"fine\n" * 5000 + "é".encode("cp1252"))


def test_naming_an_encoding_does_not_garble_utf8_files(read):
    assert read(TEXT.encode(), encoding="cp1252") == LINES


@pytest.mark.parametrize("encoding", ["latin-99", "hex"])
def test_an_unknown_encoding_is_refused(read, encoding):
    with pytest.raises(InputError, match=f"Unknown encoding '{encoding}'"):
        read(b"a", encoding=encoding)


def test_a_line_past_the_limit_is_refused_without_reading_the_rest(read, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_LINE_CHARACTERS", 1000)
    assert read(b"a" * 1000 + b"\r\n") == ["a" * 1000]
    # Reading this line to its end would meet the damage instead.
    cut_short = gzip.compress(b"ok\n" + b"a" * 10**7)[:-100]
    with pytest.raises(InputError, match="line 2, is over the limit of 1,000 characters"):
        read(cut_short)


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_download_that_was_cut_short_is_named(read, compress):
    with pytest.raises(InputError, match=r"Cannot read .*my text\.txt"):
        read(compress(TEXT.encode() * 100)[:-12])


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ('{"text": "cut', "is not a JSON record"),
        ('{"body": "b"}', r"only \['body'\].*text_field=NAME"),
        ('{"text": null}', "field 'text'; it has null"),
        ('["a", "b"]', r'it has \["a", "b"\]'),
        ('{"text": "\\ud83d"}', "ud83d"),
    ],
)
def test_a_bad_record_is_refused_with_its_line(read, record, cause):
    with pytest.raises(InputError, match=rf"a\.jsonl, line 4, .*{cause}"):
        read((RECORDS + record).encode(), "a.jsonl")


def test_a_record_may_be_a_string_or_keep_its_text_in_another_field(read):
    assert read(b'{"body": "a\\nb"}\n"c"', "a.ndjson", text_field="body") == ["a\nb", "c"]
