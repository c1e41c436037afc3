import pytest

from tests.record_files import found_in, write

pytestmark = pytest.mark.peers


def test_what_tensorflow_writes_is_read_and_is_what_the_tests_write(tmp_path):
    import tensorflow as tf

    features = {
        "image": tf.train.Feature(bytes_list=tf.train.BytesList(value=[b"\0\xff"])),
        "boxes": tf.train.Feature(float_list=tf.train.FloatList(value=[0.5, 2])),
        "label": tf.train.Feature(int64_list=tf.train.Int64List(value=[-1])),
    }
    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord")) as writer:
        writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
    read = found_in(tmp_path).splits["train"].head(2)
    assert read == [{"image": b"\0\xff", "boxes": [0.5, 2], "label": -1}]
    ours = write(tmp_path / "b.tfrecord", [{"label": 3}, {"label": 4}])
    assert len(list(tf.data.TFRecordDataset(str(ours)))) == 2
