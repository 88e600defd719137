import pytest

from tubelib.datasets import ROOT, list_datasets, load_dataset


def test_iris_has_fishers_means():
    means = load_dataset("iris").groupby("species")["sepal_length"].mean()
    assert means.tolist() == pytest.approx([5.006, 5.936, 6.588])


@pytest.mark.parametrize("name", list_datasets())
def test_every_data_set_loads_and_is_credited(name):
    assert len(load_dataset(name)) > 1
    assert f"{name}.csv" in (ROOT / "data" / "SOURCES.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["gate", "published/johansen_johnstone_table1", None])
def test_an_unknown_name_gets_the_choices(name):
    with pytest.raises(ValueError, match=f"{name!r} is not known.*'gait'"):
        load_dataset(name)
