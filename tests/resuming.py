"""Saves a stream after every batch and epoch, and checks that a new one goes on as it does."""

import pickle

EPOCHS = 3


def run(stream, as_plain, numbered, save=lambda seen: None):
    seen = []
    save(seen)
    for epoch in range(stream.epoch, EPOCHS):
        if numbered:
            stream.set_epoch(epoch)
        for batch in stream:
            seen.append((epoch, as_plain(batch), stream.fresh_examples, stream.reads))
            save(seen)
        save(seen)
    return seen


def check_resumes(make, as_plain, numbered=False, stored=lambda x: pickle.loads(pickle.dumps(x))):
    stream, states = make(), []
    whole = run(
        stream,
        as_plain,
        numbered,
        lambda seen: states.append((len(seen), stored(stream.state_dict()))),
    )
    assert whole == run(make(), as_plain, numbered)
    assert {x[0] for x in whole} == set(range(EPOCHS))
    for done, state in states:
        (restored := make()).load_state_dict(state)
        assert run(restored, as_plain, numbered) == whole[done:], f"after {done} batches"
    return whole
