import pytest

from mendelax.runtime.parser import build_parser


@pytest.mark.parametrize("option", ["prevalence", "case-fraction"])
def test_a_share_given_once_for_each_file_is_kept_for_each(option):
    def parsed(*values):
        words = [word for value in values for word in (f"--{option}", value)]
        options = build_parser().parse_args(["ldsc", "a", "b", "--ld-scores", "c", *words])
        return getattr(options, option.replace("-", "_"))

    assert parsed("0.01", "0.2") == parsed("0.01,0.2") == [0.01, 0.2]
    assert parsed("NA", "0.2") == [None, 0.2]
