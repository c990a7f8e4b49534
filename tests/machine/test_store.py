import random

from mirtool.machine.store import Store, pack


def test_every_record_is_read_back_and_nothing_else():
    generator = random.Random(1)
    keys = sorted({"".join(generator.choices("ab/_$1", k=generator.randint(1, 7))) for _ in range(6000)})
    records = {key: [key, "tab\tand\nnewline"] for key in keys[::2]}
    store = Store(pack(records))
    for key in ["", "~", *keys]:
        assert store.get(key) == records.get(key)
    for prefix in ["", "a", "b/", "$1_", "zz"]:
        assert list(store.keys_under(prefix)) == [key[len(prefix) :] for key in records if key.startswith(prefix)]
