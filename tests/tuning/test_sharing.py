import pytest

from tests import texts
from tests.running import finish, sets, start

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("bucket", ["s3"], indirect=True)]


def test_a_second_machine_neither_learns_the_vocabulary_nor_compiles_again(bucket, tmp_path):
    command = ["sweep", "text", "--arms", "none", "--trials", 2, "--searches", 1]
    command += ["--data", texts.write(tmp_path / "a.txt", texts.sentences(300))]
    command += [*sets(budget=64, vocabulary_size=400), "--out", f"{bucket.url}/study"]
    # Without its trainer, SentencePiece can only load a vocabulary.
    (tmp_path / "sitecustomize.py").write_text(
        "import sentencepiece\nsentencepiece.SentencePieceTrainer = None"
    )

    def worker(number, **variables):
        own = {"ECHO_BENCH_CACHE": str(tmp_path / str(number)), "JAX_COMPILATION_CACHE_DIR": ""}
        done = finish(start(*command, "--shard", f"{number}/2", **own, **variables))
        assert done.code == 0, done.stderr
        return done.stderr, [name for name in bucket.names() if "/compiled/" in name]

    _, compiled = worker(0)
    log, compiled_later = worker(1, PYTHONPATH=str(tmp_path), JAX_LOG_COMPILES="1")
    assert compiled == compiled_later != []
    assert "Persistent compilation cache hit for 'jit_call'" in log
