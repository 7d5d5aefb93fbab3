import numpy as np
import pytest

from mendelax import InputError
from mendelax.plugins.network.instrument_map import read_map
from mendelax.plugins.network.moments import Names

NAMES = Names(("a", "b"), ("x", "y"), ())


@pytest.mark.parametrize("spelling", ["%d", "%.2f", "%.0e", "%.18e"])
def test_a_map_reads_the_same_however_its_numbers_are_written(tmp_path, spelling):
    np.savetxt(tmp_path / "map.csv", np.eye(2), spelling, ",")
    assert read_map(tmp_path / "map.csv", NAMES).tolist() == [[True, False], [False, True]]


@pytest.mark.parametrize("value", [0.1, 10, 1.05])
def test_other_numbers_are_refused(value):
    with pytest.raises(InputError, match="Write 0 or 1"):
        read_map(np.array([[value, 0], [0, 1]]), NAMES)
