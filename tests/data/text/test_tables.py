import pytest

from echo_bench import InputError
from echo_bench.data.text.documents import DocumentReader

NUMBERED = "".join(f"{n}\tSentence {'abcdef'[n]} is here.\n" for n in range(6))


def read(folder, name, content, field="text"):
    (folder / name).write_text(content)
    return [text for text, _ in DocumentReader(text_field=field)(folder / name)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id,text\n1,"Yes, it is."\n2,"A ""b"" c"\n'),
        ("a.csv", '\ufeffReviews\r\n\r\nText;id\r\nYes, it is.;1\r\n;\r\n"A ""b"" c";2\r\n'),
        ("a.csv", 'text\n"Yes, it is."\n"A ""b"" c"\n'),
        ("a.tsv", 'id\ttext\n1\tYes, it is.\n2\tA "b" c\n'),
        ("a.txt", 'id,text\n1,"Yes, it is."\n2,"A ""b"" c"\n'),
        ("a.txt", '{"id": 1, "text": "Yes, it is."}\n{"text": "A \\"b\\" c"}\n'),
    ],
)
def test_only_the_text_is_read(tmp_path, name, content):
    assert read(tmp_path, name, content) == ["Yes, it is.", 'A "b" c']


def test_a_cell_may_hold_several_lines(tmp_path):
    assert read(tmp_path, "a.csv", 'id,text\n1,"a\n\nb"\n2,c\n') == ["a\n\nb", "c"]


def test_quotes_in_a_file_with_tabs_may_be_text(tmp_path):
    assert read(tmp_path, "a.tsv", 'id\ttext\n1\t"No," I said.\n') == ['"No," I said.']


@pytest.mark.parametrize("name", ["a.tsv", "a.txt"])
def test_a_table_without_the_column_stops_until_the_option_settles_it(tmp_path, name):
    with pytest.raises(InputError, match=r"table with no column called 'text'.*text_field"):
        read(tmp_path, name, NUMBERED)
    assert read(tmp_path, name, NUMBERED, "2") == [f"Sentence {x} is here." for x in "abcdef"]
    assert read(tmp_path, name, NUMBERED, "whole_line") == NUMBERED.splitlines()


@pytest.mark.parametrize("content", ["id,review\n" + "1,Yes, it is.\n2,No\n" * 3, "1\t你好\n" * 5])
def test_ids_give_a_table_away_whatever_its_text(tmp_path, content):
    with pytest.raises(InputError, match="is a table"):
        read(tmp_path, "a.txt", content)


@pytest.mark.parametrize("row", ["2,Yes, it is.", '2,"Never closed'])
def test_a_broken_row_is_named(tmp_path, row):
    with pytest.raises(InputError, match="line 3, is not a row"):
        read(tmp_path, "a.csv", f"id,text\n1,Fine\n{row}\n")


@pytest.mark.parametrize(
    "line", ["Well, it rained in {}.", "In {}, it rained.", "It cost {},000 pounds.", "{{ {} }}"]
)
def test_prose_with_commas_is_no_table(tmp_path, line):
    lines = [line.format(n) for n in range(10)]
    assert read(tmp_path, "a.txt", "\n".join(lines)) == lines
