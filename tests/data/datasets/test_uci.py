import numpy as np
import pytest
from support import public_file

from ppl_models import InputError
from ppl_models.data.datasets import uci
from ppl_models.data.tables.splits import uci_split


def test_a_set_is_fetched_once_and_checked(tmp_path, monkeypatch):
    source = tmp_path / "toy" / "data" / "data.txt"
    monkeypatch.setattr(uci, "SOURCE", tmp_path.as_uri())
    monkeypatch.setitem(uci.SETS, "toy", uci.Benchmark("toy", (2, 3), 21, 1))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with pytest.raises(InputError, match="PPL_DATA_DIR"):
        uci.uci_table("toy")
    source.parent.mkdir(parents=True)
    source.write_text("1 2\t3\n4  5 6\n\n")
    assert uci.uci_table("toy").to_numpy().tolist() == [[1, 2], [4, 5]]
    source.unlink()
    assert uci.uci_table("toy").shape == (2, 2)
    monkeypatch.setitem(uci.SETS, "toy", uci.Benchmark("toy", (2, 3), 22, 1))
    with pytest.raises(InputError, match="not the published"):
        uci.uci_table("toy")


@pytest.mark.parametrize("name", uci.SETS)
def test_the_splits_are_the_published_ones(name):
    published = np.load(public_file(f"uci/{name}_splits.npz"))["test"][2]
    assert set(uci_split(uci.uci_table(name), 2)[1].index) == set(published)
